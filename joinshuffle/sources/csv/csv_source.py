"""Decide whether a request is for CSV files, and open them as a table."""

from joinshuffle.sources.csv.csv_format import CsvFormat
from joinshuffle.sources.csv.csv_options import CsvOptions
from joinshuffle.sources.files.formats import CSV, PARQUET
from joinshuffle.sources.source_kind import OpenRequest, SourceKind
from joinshuffle.sources.text.text_table import TextTable


def _takes(request: OpenRequest) -> bool:
    formats = request.formats.keys()
    if request.csv is None:
        return formats == {CSV}
    # With `csv`, the user says what misnamed files hold. Beside files named as CSV, a file named as JSON is a stray.
    # A file with no known suffix counts as Parquet.
    return CSV not in formats or formats <= {CSV, PARQUET}


def _open(request: OpenRequest) -> TextTable:
    assert request.listing
    options = CsvOptions.checked({} if request.csv is None else request.csv)
    return TextTable(request.listing, request.files, CsvFormat(options), request.partitions, request.client)


CSV_FILES = SourceKind(_takes, _open, CSV)
