"""This kind of source opens files of JSON lines."""

from joinshuffle.sources.files.formats import JSON
from joinshuffle.sources.json.json_format import JsonFormat
from joinshuffle.sources.source_kind import OpenRequest, SourceKind
from joinshuffle.sources.text.text_table import TextTable


def _takes(request: OpenRequest) -> bool:
    return request.csv is None and request.formats.keys() == {JSON}


def _open(request: OpenRequest) -> TextTable:
    assert request.listing
    return TextTable(request.listing, request.files, JsonFormat(), request.partitions, request.client)


JSON_FILES = SourceKind(_takes, _open, JSON)
