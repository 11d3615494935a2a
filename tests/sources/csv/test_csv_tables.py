import bz2
import csv
import datetime as dt
import gzip
import io
import lzma
import pickle
import random
import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.source_samples import collected, fields_of, split_rows
from support.text_files import shrink_blocks

import joinshuffle as js
from joinshuffle.sources import open_table

CLEAN = "zip,city,amount\n01067,Köln,1.5\n10115,Berlin,2\n"
EXPECTED = {"zip": ["01067", "10115"], "city": ["Köln", "Berlin"], "amount": [1.5, 2.0]}
DAY, EVENING = dt.date(2024, 1, 31), dt.datetime(2024, 1, 31, 18, 5)


@pytest.fixture
def table_of(tmp_path):
    def table_of(content, name="t.csv", partitions=None, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(tmp_path / name, csv=options or None, partitions=partitions)

    return table_of


@pytest.fixture
def small_blocks(monkeypatch):
    shrink_blocks(monkeypatch)


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", ").replace("Köln", '"Köln"'),
        CLEAN.replace("\n", ",\n").replace("amount,", "amount"),
        CLEAN.replace("\n", "\n\n   \n,\n"),
        "# Exported: 2024-01-01\n# Source: shop\n" + CLEAN.replace(",", ";"),
        "Sales\n\n" + CLEAN.replace(",", "\t"),
        "Sales\n,,\n" + CLEAN,
        ",,\n" + CLEAN,
        "Sales,,\n,,\nAuthor,Ana,\n,,\n" + CLEAN,
        "Sales\n" + CLEAN,
        "Sales,,\n,,\n" + CLEAN,
        "Sales, by city\nExported,2024-01-01\n\n" + CLEAN,
    ],
)
def test_one_table_in_many_forms(table_of, text):
    assert collected(table_of(text)).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["9007199254740993", "", "NA", " -1 "], [2**53 + 1, None, None, -1]),
        (["9223372036854775808", "1"], [Decimal(2**63), Decimal(1)]),
        (["9" * 40, "1"], None),
        (["007", "7"], None),
        (["+4915112345678"], None),
        (["0x1F"], None),
        (["NA", "DE"], None),
        ([" padded "], None),
        (["1.5", "1,5"], None),
        (["1", "true"], None),
        (["TRUE", "false"], [True, False]),
        (["1,234.5", "(2.5)", "3.5-", "\u22124", "1e3", ".5"], [1234.5, -2.5, -3.5, -4.0, 1000.0, 0.5]),
        (["1.234", "1.234,5", "1\u00a0000"], [1234.0, 1234.5, 1000.0]),
        (["1,234,567", "1"], [1234567, 1]),
        *(([text], [DAY]) for text in ("2024-01-31", "31/01/2024", "1/31/24", "31.1.2024", "Jan 31, 2024")),
        *(([text], [EVENING]) for text in ("2024-01-31T18:05", "1/31/2024 6:05 PM", "31 Jan 2024 18:05:00")),
        (["31/01/2024 18:05", "01/02/2024"], [EVENING, dt.datetime(2024, 2, 1)]),
        (["2024-01-31 19:05:00+01:00"], [EVENING.replace(tzinfo=dt.UTC)]),
        (["18:05:00"], [EVENING.time()]),
        (["31/01/2024", "30/02/2024"], None),
    ],
    ids=str,
)
def test_values(table_of, texts, expected):
    values = collected(table_of("k;x\n" + "".join(f"k;{text}\n" for text in texts)))["x"].to_pylist()
    assert values == (expected or texts)
    assert list(map(type, values)) == list(map(type, expected or texts))


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        (
            "k,x\na,\nb,01/02/2024\n",
            "line 3: '01/02/2024'.*date_format",
            {"date_format": "%m/%d/%Y"},
            [None, DAY.replace(day=2)],
        ),
        ("k;x\na;1\nb;1.234\n", "line 3: '1.234'.*decimal", {"decimal": ","}, [1, 1234]),
        ('k,x\n"a\nb",1\nc,"1,234"\n', "line 4: '1,234'.*decimal", {"decimal": ","}, [1, 1.234]),
        ("x\n0.5\n9007199254740993\n", "line 3.*types", {"types": {"X": "decimal(20, 1)"}}, [0.5, 2**53 + 1]),
        ("k,x\na,1\nb,2\n2 rows\n\n", "line 4: '2 rows'.*skip_footer", {"skip_footer": 1}, [1, 2]),
        ("k,x\na,1\nTotal,1\n", "line 3: 'Total'.*skip_footer", {"skip_footer": 0}, [1, 1]),
        ("x\n1,5\n2,5\n", "line 2: '1,5'.*delimiter", {"delimiter": ";"}, [1.5, 2.5]),
        ("Title\nk,x\na,b\n", "line 2: 'k,x'.*skip_rows", {"skip_rows": 1}, ["b"]),
        ("k\tx\na\t1\nTotal\t1\n\t\n\t\n", 'line 3.*"skip_footer": 3', {"skip_footer": 3}, [1]),
        ("x\nKöln\n".encode("cp1252"), "encoding", {"encoding": "cp1252"}, ["Köln"]),
        ("x\nKöln\n".encode("utf-16"), "encoding", {"encoding": "utf-16"}, ["Köln"]),
        ("x\nBonn\n".encode("utf-16-le"), "encoding", {"encoding": "utf-16-le"}, ["Bonn"]),
    ],
)
def test_a_refusal_names_the_option_that_settles_it(table_of, text, message, options, expected):
    with pytest.raises(js.Error, match=message):
        table_of(text)
    assert collected(table_of(text, **options))["x"].to_pylist() == expected


def test_other_columns_settle_an_ambiguous_one(table_of):
    row = collected(table_of("a;b;c;d\n1.234;0,5;01/02/2024;31/01/2024\n")).to_pylist()
    assert row == [{"a": 1234, "b": 0.5, "c": dt.date(2024, 2, 1), "d": DAY}]
    assert collected(table_of("a,b\n1.234,x\n"))["a"].to_pylist() == [1.234]


def test_options(table_of):
    options = {"types": {"column1": "integer", "column3": "date"}, "date_format": "%Y%m%d", "null_values": ["-"]}
    table = table_of("007, a ,20240131\n-,-,-\n", header=False, trim=True, **options)
    assert list(collected(table).to_pydict().values()) == [[7, None], ["a", None], [DAY, None]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\nx,y\nx,y,z\n", {}, "line 3: 'x,y,z' has 3 fields"),
        ("a,b\nx,y,z\nx,y,z\nx,y,z\n", {}, "line 2"),
        ("a,b\n" + "x,y\n" * 500 + "x\n", {}, "line 502"),
        ('a,b\nx,y\nx,"y\nx,y\n', {}, "line 3: a quote is never closed"),
        ("a,b\nx,y,z\nx,1,2\nx,3,4\n", {}, "line 2"),
        ("a;b\nx;y\nx\n", {}, "line 3"),
        ("\n \n", {}, "empty"),
        ("a\n1\nx\n2\n", {"types": {"a": "integer"}}, "line 3: 'x' in column a"),
        ("a\n1\n", {"types": {"b": "text"}}, "names b"),
        ("a\n1\n", {"types": {"a": "blob"}}, "cannot be a blob"),
        ("a\n1\n", {"sep": ";"}, "unknown csv option 'sep'.*delimiter"),
        ("a\n1\n", {"encoding": "nope"}, "encoding must be"),
    ],
)
def test_refusals(table_of, small_blocks, text, options, message):
    with pytest.raises(js.Error, match=message):
        table_of(text, **options)


@pytest.mark.parametrize(
    ("name", "pack", "options"),
    [
        ("t.csv", str.encode, {}),
        ("t.csv", lambda text: text.encode("utf-16"), {"encoding": "utf-16"}),
        ("t.csv", lambda text: f"{text}the\nend\n".encode(), {"skip_footer": 2}),
        ("t.CSV.gz", lambda text: gzip.compress(text.encode()), {}),
        ("t.csv.bz2", lambda text: bz2.compress(text.encode()), {}),
        ("t.csv.xz", lambda text: lzma.compress(text.encode()), {}),
        ("t.csv.zst", lambda text: pa.compress(text.encode(), "zstd", asbytes=True), {}),
        ("t.csv.lz4", lambda text: pa.compress(text.encode(), "lz4", asbytes=True), {}),
        ("t.gzip", lambda text: gzip.compress(text.encode()), {}),
        ("t.zip", zipped, {}),
    ],
)
def test_splits_are_right_under_quoted_line_breaks(table_of, small_blocks, name, pack, options):
    pick = random.Random(0)
    texts = ["".join(pick.choices(['"', "\n", "\r\n", ",", "é", "1,x\n"], k=pick.randint(1, 9))) for _ in range(200)]
    csv.writer(buffer := io.StringIO()).writerows((number, text, "NAIL") for number, text in enumerate(texts))
    table = table_of(pack("\ufeffn,s,size\r\n" + buffer.getvalue().replace("NAIL", '5"')), name, 7, **options)
    result = collected(table, splits=pickle.loads(pickle.dumps(table.splits(7))))
    assert result.to_pydict() == {"n": list(range(200)), "s": texts, "size": ['5"'] * 200}
    assert split_rows(table) == pytest.approx([200 / 7] * 7, abs=3)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("zst", "zstd"), ("lz4", "lz4")])
def test_a_truncated_archive_is_named(table_of, suffix, codec):
    with pytest.raises(js.Error, match=rf"cannot read .*t\.csv\.{suffix}"):
        table_of(pa.compress(CLEAN.encode(), codec, asbytes=True)[:-12], f"t.csv.{suffix}")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "holds JSON") for name in ("t.gz", "t.txt", "t.csv")),
        ("t.tar.gz", "an archive"),
        ("t.xlsx", "a spreadsheet"),
        ("t.avro.gz", "Avro"),
    ],
)
def test_other_formats_are_refused(table_of, name, message):
    lines = b'{"id":0,"v":1}\n{"id":1,"v":2}\n'
    with pytest.raises(js.Error, match=message):
        table_of(gzip.compress(lines) if name.endswith(".gz") else lines, name)


def test_csv_options_overrule_a_name_but_not_for_a_stray_file(table_of, tmp_path):
    assert collected(table_of(CLEAN, "t.xls", header=True)).to_pydict() == EXPECTED
    table_of(CLEAN)
    with pytest.raises(js.Error, match=r"t\.xls is named as a spreadsheet"):
        open_table(tmp_path, csv={"header": True})


@pytest.mark.parametrize("name", ["t.parquet.gz", "t.gz.parquet", "t.parquet.gzip", "t.PARQUET.zst", "t.json.parquet"])
def test_parquet_may_be_named_after_its_codec(tmp_path, name):
    pq.write_table(pa.table(EXPECTED), tmp_path / name, compression="gzip")
    assert collected(open_table(tmp_path / name)).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("name,\nana,paris\n", {}, {"name": ["ana"], "column2": ["paris"]}),
        ("name;\nana;x\nbo;1\ncy;2\n", {}, {"name": ["ana", "bo", "cy"], "column2": ["x", "1", "2"]}),
        ("name,\n,\nana,paris\n", {}, {"name": [None, "ana"], "column2": [None, "paris"]}),
        (",a\n0,x\n", {}, {"column1": [0], "a": ["x"]}),
        ("a,\nx,\n", {}, {"a": ["x"], "column2": [None]}),
        (
            "a,a,A,a_1,,column5\n1,2,3,4,5,6\n",
            {},
            {"a": [1], "a_2": [2], "A_3": [3], "a_1": [4], "column5_1": [5], "column5": [6]},
        ),
        ("country,2020\nchad,1.5\n", {}, {"country": ["chad"], "2020": [1.5]}),
        ("Title\n\ncountry;2020\nchad;1\n", {}, {"country": ["chad"], "2020": [1]}),
        ("Staff,,\n,,\na,b,c\nx,y,z\n", {}, {"a": ["x"], "b": ["y"], "c": ["z"]}),
        ("Staff,\n,\na,b\nx,y\n", {"skip_rows": 1}, {"a": ["x"], "b": ["y"]}),
        (
            "Staff,,\n,,\na,b,c\n",
            {"skip_rows": 0},
            {"Staff": [None, "a"], "column2": [None, "b"], "column3": [None, "c"]},
        ),
        (",Sales,\n,,\n,a,b\n,x,1\n,y,2\n", {}, {"column1": [None, None], "a": ["x", "y"], "b": [1, 2]}),
        ("x,y\nkg,m\n1,2\n", {"header": 2}, {"x": [1], "y": [2]}),
        ("Title\n\na,b,\nx,y,z\n", {}, {"a": ["x"], "b": ["y"], "column3": ["z"]}),
        ("Title\n\n,2020\nx,1\n", {}, {"column1": ["x"], "2020": [1]}),
        ("x\na|b\nc|d\n", {}, {"x": ["a|b", "c|d"]}),
        ("x\n\na;b\nc\nd;e\n", {}, {"x": ["a;b", "c", "d;e"]}),
    ],
)
def test_headers(table_of, text, options, expected):
    assert collected(table_of(text, **options)).to_pydict() == expected


def test_the_name_settles_which_of_two_delimiters_divides(table_of):
    text = "city, state\tn\nAustin, TX\t5\n"
    assert collected(table_of(text, "t.tsv")).to_pydict() == {"city, state": ["Austin, TX"], "n": [5]}


@pytest.mark.parametrize(
    ("rows", "are_totals"),
    [
        ("a;4;\nb;9;\nsum;13;", True),
        ("a;4;1\nb;9;2\nGrand Total:;13;1,5", True),
        ("a;1.000,5;x\nb;2,25;y\nSumme;1.002,75;", True),
        ("a;$1,000.50;\nb;($0.25);\nTotal;$1,000.25;", True),
        ("a;33.33;NA\nb;33.33;1\nc;33.33;2\nTOTAL;100.00;3", True),
        ("1;a;4\n;Subtotal;4\n2;b;9\n;Subtotal;9\n;Total;13", True),
        ("a;1;2\n" * 100 + "Total;100;200", True),
        ("a;4;\nb;9;\nsum;2;", False),
        ("a;4;1\nb;9;2\nsum;5;3", False),
        ("a;4000;\nb;9000;\nTotal;13001;", False),
        ("a;2020;\nb;1.5;\nTotal;2020;", False),
        ("a;4;\nb;9;\nc;13;", False),
        ("a;x;y\nTotal;oil;gas", False),
        ("Total;1;2", False),
    ],
)
def test_a_last_row_stops_the_reading_only_if_it_has_the_totals(table_of, small_blocks, rows, are_totals):
    text, count = f"k;x;y\n{rows}\n", rows.count("\n") + 1
    if are_totals:
        with pytest.raises(js.Error, match=f"line {count + 1}: .* is a row of totals"):
            table_of(text)
    else:
        assert table_of(text).rows == count


def test_a_late_value_decides_the_type(table_of, small_blocks):
    table = table_of("a,b,c,d\n" + "7,7,7,01/02/2024\n" * 40 + "x9,0.5,07,31/01/2024\n")
    assert collected(table).to_pylist()[0] == {"a": "7", "b": 7.0, "c": "7", "d": dt.date(2024, 2, 1)}


def test_a_large_file_is_sampled_and_read_in_bounded_memory(table_of):
    before = pa.total_allocated_bytes()
    table = table_of("n,s\n" + "".join(f"{n % 50},{'x' * 200}\n" for n in range(200_000)), partitions=1)
    held = pa.total_allocated_bytes()
    assert held - before < 10 << 20
    assert (table.rows, table.distinct("n"), table.sample(["n"]).rows) == (200_000, 50, 1 << 15)
    for _ in table.splits(1)[0].read(fields_of(table), []):
        assert pa.total_allocated_bytes() - held < 24 << 20


def test_a_folder_and_its_changes(tmp_path):
    for name, text in {
        "y=1/a.csv": "k,a\n1,x\n",
        "y=2/b.tsv": "b\tK\nz\t0.5\n",
        "y=2/c.csv": "",
        "_SUCCESS": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    table = open_table(tmp_path)
    assert collected(table).to_pydict() == {"k": [1, 0.5], "a": ["x", None], "y": [1, 2], "b": [None, "z"]}
    assert table.refreshed() is table
    (tmp_path / "y=1/a.csv").write_text("k\nnew\nrows\n")
    with pytest.raises(js.Error, match=r"a\.csv changed"):
        collected(table)
    assert collected(table.refreshed())["k"].to_pylist() == ["new", "rows", "0.5"]


def test_formatted_dates_reach_from_the_year_1_to_9999(table_of):
    table = table_of("day,at\n31/01/2024,31/12/9999 18:05\n31/12/9999,31/01/2024 18:05\n01/01/0001,31/01/2024\n")
    assert collected(table).to_pydict() == {
        "day": [DAY, dt.date.max, dt.date.min],
        "at": [dt.datetime(9999, 12, 31, 18, 5), EVENING, dt.datetime(2024, 1, 31)],
    }
