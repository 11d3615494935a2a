"""`joinshuffle sql`. Most tests call `main` here, since a new process takes seconds to start."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import deltalake
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.object_store import KEY, SECRET, serving

import joinshuffle as js
from joinshuffle.api.frame import Frame
from joinshuffle.cli import destination, export
from joinshuffle.cli.main import main

PROGRAM = Path(sys.executable).with_name("joinshuffle")
JOIN = "SELECT b.v FROM t a JOIN t b ON a.k + 1 = b.k"


@pytest.fixture
def sql(client, tmp_path, monkeypatch, capsysbinary):
    """Runs the command with a table `t`, and gives its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    write({"k": [1, 2], "v": ["a", "b"]})

    def run(*arguments, terminal=False):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        status = main(["sql", *arguments, "--table", "t=t.parquet", "--scheduler", client.scheduler.address])
        return status, *(stream.decode() for stream in capsysbinary.readouterr())

    return run


def write(columns):
    pq.write_table(pa.table(columns), "t.parquet")


def test_the_query_is_an_argument_a_file_or_standard_input(sql, monkeypatch):
    Path("query.sql").write_text(f"\ufeff{JOIN};\n")
    for arguments in ([JOIN], ["--file", "query.sql"], ["-"], []):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(JOIN.encode())))
        assert sql(*arguments) == (0, "v\nb\n", "")


def test_csv_keeps_text(sql):
    texts = ["a,b", 'say "hi"', "one\ntwo", "one\r\ntwo\r", " padded ", "=1+1", "\x1b[31m", "Köln", "NULL", "007"]
    write({"k": range(len(texts)), 'odd,"name': texts})
    output = sql("SELECT * FROM t ORDER BY k")[1]
    assert [row[1] for row in csv.reader(io.StringIO(output, newline=""))] == ['odd,"name', *texts]


@pytest.mark.parametrize(
    ("values", "fields"),
    [
        (pa.array(["", None]), ['""', ""]),
        (pa.array(["x", None]).dictionary_encode(), ["x", ""]),
        (pa.array([2**64 - 1, None], pa.uint64()), [str(2**64 - 1), ""]),
        (
            pa.array([Decimal("1E-10"), Decimal(10**27)], pa.decimal128(38, 10)),
            ["0.0000000001", f"{10**27}.{'0' * 10}"],
        ),
        (pa.array([0.1 + 0.2, float("nan")]), ["0.30000000000000004", "nan"]),
        (pa.array([1, None], pa.timestamp("ns", "UTC")), ["1970-01-01 00:00:00.000000001+00", ""]),
        (pa.array([b"\xff", None]), ["\\xFF", ""]),
        (pa.array([[1, None], None]), ['"[1, null]"', ""]),
        (pa.array([True, None]), ["true", ""]),
        (pa.nulls(2), ["", ""]),
    ],
    ids=lambda case: str(getattr(case, "type", "")),
)
def test_csv_keeps_values(sql, values, fields):
    write({"k": [1, 2], "v": values})
    assert sql("SELECT * FROM t ORDER BY k")[1] == f"k,v\n1,{fields[0]}\n2,{fields[1]}\n"


def test_no_rows(sql):
    assert sql("SELECT * FROM t WHERE k = 9")[1] == "k,v\n"
    assert sql("SELECT * FROM t WHERE k = 9", terminal=True)[1].endswith("\n0 rows\n")


def test_a_terminal_gets_a_table_and_no_control_characters(sql):
    write({"k": [1, 20, 300], "v\a": ["\x1b[2J\n", "東京", None]})
    assert sql("SELECT * FROM t ORDER BY k", terminal=True)[1].splitlines() == [
        "+-----+-----------+",
        r"|   k | v\x07     |",
        "+-----+-----------+",
        r"|   1 | \x1b[2J\n |",
        "|  20 | 東京      |",
        "| 300 | NULL      |",
        "+-----+-----------+",
        "3 rows",
    ]


def test_a_terminal_shows_repeated_names_and_blanks(sql):
    lines = sql("SELECT ' a' AS x, 'e\u0301' AS x, '' AS y", terminal=True)[1].splitlines()
    assert lines[1:4] == ["| x  | x | y |", "+----+---+---+", "|  a | e\u0301 |   |"]


def test_a_terminal_is_told_of_rows_left_out(sql):
    write({"k": range(1500)})
    assert "1,500 rows, the first 100 shown" in sql("SELECT * FROM t", terminal=True)[1]


def test_plans_are_boxed_and_follow_settings(sql):
    lines = sql(f"EXPLAIN SHAPE PLAN {JOIN}", "--set", "planner.join_strategy=shuffle")[1].splitlines()
    assert lines[0] == lines[2] == lines[-1] == f"+{'-' * (len(lines[0]) - 2)}+"
    assert lines[1].startswith("| Explain String") and lines[3].startswith("| PhysicalResultSink")
    assert len(set(map(len, lines))) == 1 and any("DistributionSpecHash" in line for line in lines)


def test_csv_options(sql):
    Path("days.csv").write_text("day\n01/02/2024\n")
    options = ["--table", "days=days.csv", "--csv", 'days={"date_format": "%d/%m/%Y"}']
    assert sql("SELECT * FROM days", *options)[1] == "day\n2024-02-01\n"


def test_output(sql):
    assert sql(JOIN, "--output", "out.csv") == sql(JOIN, "--output", "out.parquet") == (0, "", "")
    assert Path("out.csv").read_text() == "v\nb\n" and pq.read_table("out.parquet").to_pydict() == {"v": ["b"]}
    assert sql(JOIN, "--output", "t.parquet", "--overwrite")[0] == 0
    assert pq.read_table("t.parquet").to_pydict() == {"v": ["b"]}


def test_json_lines_keep_values(sql):
    pairs = pa.array([[(1, [Decimal("0.10")])], None], pa.map_(pa.int8(), pa.list_(pa.decimal128(3, 2))))
    write(
        {'a"': ["007\né", None], "n": [2**63 - 1, None], "x": [0.1, float("inf")], "s": [{"b": True}, None], "m": pairs}
    )
    assert sql("SELECT *, DATE '2026-01-02' AS d FROM t", "--output", "out.jsonl") == (0, "", "")
    assert Path("out.jsonl").read_text().splitlines() == [
        r"""{"a\"":"007\né","n":9223372036854775807,"x":0.1,"s":{"b":true},"m":{"1":[0.10]},"d":"2026-01-02"}""",
        r"""{"a\"":null,"n":null,"x":Infinity,"s":null,"m":null,"d":"2026-01-02"}""",
    ]
    assert json.loads(sql("SELECT 1 AS a", "--format", "jsonl", terminal=True)[1]) == {"a": 1}


def test_workers_write_folders_and_delta_tables(sql, monkeypatch):
    write({"k": [1, 2], "v": ["a", "b"], "__index_level_0__": [5, 7]})
    joined = "FROM t JOIN (SELECT k, __index_level_0__ FROM t) USING (k)"
    assert sql(joined, "-o", "one.parquet", "--compression", "zstd")[0] == 0
    assert pq.read_metadata("one.parquet").row_group(0).column(1).compression == "ZSTD"
    monkeypatch.delattr(Frame, "to_arrow")
    assert sql(joined, "-o", "out", "--partition-by", "v") == (0, "", "")
    assert "Pass --overwrite to" in sql(joined, "-o", "out/")[2]
    assert sql("SELECT 9 AS k, 'b' AS v", "-o", "out", "--partition-by", "v", "--overwrite-partitions")[0] == 0
    assert pq.read_table("out").to_pydict() == {"k": [1, 9], "v": ["a", "b"]}
    for flags, count in [(["--partition-by", "v"], 2), (["--append"], 4), (["--overwrite"], 2)]:
        assert sql(joined, "-o", "lake", "--format", "delta", *flags) == (0, "", "")
        assert len(deltalake.DeltaTable("lake").file_uris()) == count


def test_output_to_an_object_store(sql, monkeypatch):
    with serving() as server:
        options = {"key": KEY, "secret": SECRET, "endpoint_url": server.options["endpoint_url"]}
        monkeypatch.setitem(fsspec.config.conf, "s3", options | {"client_kwargs": server.options["client_kwargs"]})
        assert sql(JOIN, "-o", "s3://shop/out.jsonl") == (0, "", "")
        assert "exists already" in sql("FROM t", "-o", "s3://shop/out.jsonl")[2]
        assert server.files.cat_file("shop/out.jsonl") == b'{"v":"b"}\n'
        assert sql("FROM t", "-o", "s3://shop/out/", "--partition-by", "v") == (0, "", "")
        assert sql("SELECT k FROM u WHERE v = 'b'", "--table", "u=s3://shop/out")[1] == "k\n2\n"


def test_a_version_is_passed_for_its_table_alone(sql, monkeypatch):
    register, versions = js.Session.register, {}

    def noted(session, name, path, version=None, **options):
        versions[name] = version
        register(session, name, path, **options)

    monkeypatch.setattr(js.Session, "register", noted)
    assert sql(JOIN, "--table", "U=t.parquet", "--table-version", "u=0")[0] == 0
    assert versions == {"U": 0, "t": None}


def test_an_overwrite_keeps_a_private_file_private_throughout(tmp_path):
    (tmp_path / "out.csv").touch(0o600)

    def compute():
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
        return pa.table({"a": [1]})

    export.export(compute, str(tmp_path / "out.csv"), True, export.write_csv)
    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_later_output_stops_an_earlier_one_and_clears_its_file(tmp_path, overwrite):
    def overtaken():
        export.export(lambda: pa.table({"later": [1]}), str(tmp_path / "out.csv"), overwrite, export.write_csv)
        assert os.listdir(tmp_path) == ["out.csv"]
        return pa.table({"earlier": [1]})

    with pytest.raises(js.Error, match="began later" if overwrite else "exists already"):
        export.export(overtaken, str(tmp_path / "out.csv"), overwrite, export.write_csv)
    assert (tmp_path / "out.csv").read_text() == "later\n1\n"


def test_output_into_a_delta_table_is_refused(sql):
    os.makedirs("lake/_delta_log")
    assert "is a Delta table" in sql(JOIN, "--output", "lake/x.parquet")[2]
    assert os.listdir("lake") == ["_delta_log"]


def test_a_failed_write_leaves_the_old_file(sql, monkeypatch):
    def fill_the_disk(table, stream):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setitem(destination.TEXT_WRITERS, "csv", fill_the_disk)
    Path("out.csv").write_text("old")
    assert "No space left" in sql(JOIN, "--output", "out.csv", "--overwrite")[2]
    assert Path("out.csv").read_text() == "old" and sorted(os.listdir()) == ["out.csv", "t.parquet"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["SELECT nope FROM t"], "nope"),
        (['SELECT "\x1b[2J" FROM t'], r"\x1b[2J"),
        (["SELECT '\udcff'"], "not UTF-8"),
        (["--file", "missing.sql"], "missing.sql"),
        ([JOIN, "--table", "u=missing.parquet"], "missing.parquet"),
        ([JOIN, "--table", "T=t.parquet"], "twice"),
        ([JOIN, "--set", "planner.nope=1"], "planner.nope"),
        ([JOIN, "--csv", "u={}"], "no --table"),
        ([JOIN, "--csv", "t=;"], "JSON"),
        ([JOIN, "--output", "t.parquet"], "--overwrite"),
        ([JOIN, "--output", "out.xlsx"], ".csv or .parquet"),
        ([JOIN, "--output", "out.csv", "--partition-by", "v"], "--format folder"),
        ([JOIN, "--output", "out", "--append"], "--format delta"),
        ([JOIN, "--output", "out", "--overwrite-partitions"], "--overwrite-partitions needs --partition-by"),
        ([JOIN, "--format", "delta"], "needs --output"),
        ([JOIN, "--table-version", "u=1"], "no --table"),
        ([JOIN, "--table-version", "t=last"], "whole number"),
        ([JOIN, "--output", "missing/out.csv"], "No such file"),
        (["SELECT k, k FROM t", "--output", "out.parquet"], "Two columns"),
    ],
)
def test_a_refusal_is_one_message(sql, arguments, message):
    status, output, errors = sql(*arguments)
    assert (status, output, os.listdir()) == (1, "", ["t.parquet"])
    assert errors.startswith("joinshuffle: ") and message in errors


@pytest.mark.parametrize(("arguments", "shown"), [(["--version"], js.__version__), (["sql", "--help"], "--scheduler")])
def test_help_and_version(capsys, arguments, shown):
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    assert shown in capsys.readouterr().out


def start(folder, *arguments):
    pq.write_table(pa.table({"k": range(300_000)}), folder / "t.parquet")
    command = [PROGRAM, "sql", *arguments, "--table", "t=t.parquet"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_a_closed_pipe_is_quiet(tmp_path):
    with start(tmp_path, "SELECT * FROM t") as process:
        assert process.stdout.readline() == b"k\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_is_quiet_and_leaves_no_file(tmp_path):
    endless = "SELECT COUNT(*) FROM t a JOIN t b ON (a.k + b.k) % 7 = 1"
    with start(tmp_path, endless, "--output", "out.csv") as process:
        try:
            while process.poll() is None and not list(tmp_path.glob(".*")):
                time.sleep(0.05)
            time.sleep(3)  # long enough for a progress bar, which a pipe must not get
            process.send_signal(signal.SIGINT)
            assert (*process.communicate(timeout=60), process.returncode) == (b"", b"", 130)
        finally:
            process.kill()
    assert os.listdir(tmp_path) == ["t.parquet"]


def test_a_parameter_takes_the_type_that_its_use_needs(sql):
    write({"n": [2, 3], "zip": ["00123", "12345"], "day": pa.array([0, 1], pa.date32())})
    for condition, given, found in [
        ("zip = $p", "00123", 2),
        ("zip = $p", "12345", 3),
        ("zip IN ($p, 'x') AND starts_with(zip, $p) AND zip LIKE $p AND zip LIKE $p || '%'", "12345", 3),
        ("n > $p", "2.5", 3),
        ("n = $p - 1", "3", 2),
        ("n = $p", "003", 3),
        ("day = $p", "1970-01-02", 3),
        ("day = $p - INTERVAL 1 DAY", "1970-01-02", 2),
        ("zip > $p ORDER BY n LIMIT 1", "", 2),
    ]:
        assert sql(f"SELECT n FROM t WHERE {condition}", "--param", f"p={given}") == (0, f"n\n{found}\n", "")
    assert "no value is given for parameter $p" in sql("SELECT $p")[2]
    assert "twice" in sql("SELECT $p", "--param", "p=1", "--param", "P=2")[2]
