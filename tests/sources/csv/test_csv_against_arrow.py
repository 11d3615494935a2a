"""A rectangular CSV file has the header and the rows that pyarrow finds in it."""

import csv
import io
import random

import pyarrow as pa
import pyarrow.csv
import pytest
from support.source_samples import collected
from support.text_files import shrink_blocks

from joinshuffle.sources import open_table

WORDS = ["name", "Name", "city", "Köln", "Sales by city", "kg", "column2", "name_1", "# note", "NA"]
LABELS = ["Total", "sum", "Grand total:", "Summe"]
NUMBERS = ["2020", "2021", "7", "1.5", "007", "0"]
DATES = ["2024-01-31", "2024-02-01 18:05:00", "31/01/2024"]
DIVIDED = ["a;b", "1;2", "x|y|z", "p\tq", "a,b", "1,5", "one\ntwo", "one\r\n\r\ntwo;2", '5" nail', '"', ";", "|"]
KINDS = [WORDS, NUMBERS, DATES, DIVIDED, [""], ["", " ", *WORDS, *LABELS, *NUMBERS, *DIVIDED]]


def random_rows(pick):
    width = pick.choice([1, 1, 2, 2, 3, 5])
    kinds = pick.choices(KINDS, k=width)
    names = pick.choice([WORDS, [*WORDS, *NUMBERS, *DATES], ["", "", "name"], [""], [*WORDS, *DIVIDED]])
    header = pick.choices(names if width > 1 else ["", *WORDS, *NUMBERS, *DATES], k=width)
    odd_rows = [
        header,
        [""] * width,
        pick.choices(WORDS, k=width),
        [pick.choice(WORDS), *[""] * (width - 1)],
        [pick.choice(LABELS), *["-1"] * (width - 1)],  # No column adds up to this.
    ]
    count = pick.choice([0, 1, 2, 3, 5, 40])
    return [header] + [
        pick.choice(odd_rows) if pick.random() < 0.25 else list(map(pick.choice, kinds)) for _ in range(count)
    ]


def has_spreadsheet_title(rows):
    """A spreadsheet saves a title and an empty row as a rectangle too, so these files are not plain."""
    filled = [{at for at, cell in enumerate(row) if cell.strip()} for row in rows]
    at = filled.index(max(filled, key=lambda columns: max(columns, default=-1)))
    return at > 0 and not filled[at - 1] and all(columns <= filled[at] for columns in filled[at:])


def read_by_arrow(path, delimiter):
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    names = pyarrow.csv.read_csv(path, parse_options=parsing).column_names
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
    )
    return pyarrow.csv.read_csv(path, parse_options=parsing, convert_options=as_text)


@pytest.mark.parametrize("seed", range(4))
def test_random_rectangular_files(tmp_path, monkeypatch, seed):
    if seed % 2:
        shrink_blocks(monkeypatch)
    pick = random.Random(seed)
    for number in range(100):
        while has_spreadsheet_title(rows := random_rows(pick)):
            pass
        delimiter, suffix = pick.choice([(",", "csv"), (",", "csv"), ("\t", "tsv")])
        quoting, ending = pick.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), pick.choice(["\n", "\r\n"])
        csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(rows)
        (path := tmp_path / f"{number}.{suffix}").write_bytes(text.getvalue().encode())
        expected = read_by_arrow(path, delimiter)

        guessed = open_table(path)
        names = guessed.schema.names
        assert (len(set(names)), guessed.rows) == (expected.num_columns, expected.num_rows), text.getvalue()
        for at, (name, written) in enumerate(zip(names, expected.column_names, strict=True)):
            if written and written.lower() not in map(str.lower, expected.column_names[:at]):
                assert name == written, text.getvalue()
        result = collected(open_table(path, csv={"types": dict.fromkeys(names, "text")}, partitions=2))
        assert [c.to_pylist() for c in result.columns] == [c.to_pylist() for c in expected.columns], text.getvalue()
