import datetime as dt
import gzip
import json
import math
import os
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import assert_same_rows, rows
from support.source_samples import collected, fields_of
from support.text_files import shrink_blocks

import joinshuffle as js
from joinshuffle.sources import open_table
from joinshuffle.sources.json import json_values

CLEAN = '{"zip": "01067", "n": 1}\n{"n": 2.5, "zip": "Köln\u2028"}\n'
DAY, EVENING = dt.date(2024, 1, 31), dt.datetime(2024, 1, 31, 18, 5)


@pytest.fixture(params=["whole", "in parts"])
def table_of(request, tmp_path, monkeypatch):
    if request.param == "in parts":
        shrink_blocks(monkeypatch, part_bytes=60)

    def table_of(content, name="t.jsonl"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(tmp_path / name)

    return table_of


def test_one_table_in_many_forms(table_of):
    for content, name in [
        (CLEAN, "t.json"),
        (CLEAN.rstrip(), "t.NDJSON"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "t.jsonl"),
        (CLEAN.replace("\n", "\r"), "t.jsonl"),
        ("\n" + CLEAN.replace("\n", " \n\n\t\n\ufeff  "), "t.jsonl"),
        (CLEAN.replace(", ", "," + " " * 1000), "t.jsonl"),
        (gzip.compress(CLEAN.encode()), "t.json.gz"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True), "t.jsonl.zst"),
    ]:
        assert collected(table_of(content, name)).to_pydict() == {"zip": ["01067", "Köln\u2028"], "n": [1, 2.5]}


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("1", "2.5", [1.0, 2.5]),
        ("1", "9007199254740993", [1, 2**53 + 1]),
        ("1", "18446744073709551615", [Decimal(1), Decimal(2**64 - 1)]),
        ("1", "9" * 40, ["1", "9" * 40]),
        ("0.5", "9007199254740993", ["0.5", "9007199254740993"]),
        ("-9007199254740993", "0.50", ["-9007199254740993", "0.50"]),
        ("0.5", "100000000000000000000", [0.5, 1e20]),
        ("0.5", "1e999", ["0.5", "1e999"]),
        ("0.5", "-Infinity", [0.5, -math.inf]),
        ("18446744073709551615", '"007"', ["18446744073709551615", "007"]),
        ("7", '"x"', ["7", "x"]),
        ("true", "1", ["true", "1"]),
        ('{"a": [1.50, "é"]}', "[null]", ['{"a":[1.50,"é"]}', "[null]"]),
        ("null", "false", [None, False]),
        ("null", "null", [None, None]),
        ("[]", "[null, 1]", [[], [None, 1]]),
        ("[]", "[null, null]", [[], [None, None]]),
        ("{}", "null", ["{}", None]),
        ("{}", '{"a": {"b": [{"c": 1}]}}', [{"a": None}, {"a": {"b": [{"c": 1}]}}]),
        ('[{"a": 1}]', '[{"a": "x"}, null]', [[{"a": "1"}], [{"a": "x"}, None]]),
        ('{"k": 1}', '{"K": 2, "": 3}', [{"k": 1, "K_1": None, "column3": None}, {"k": None, "K_1": 2, "column3": 3}]),
        ("null", '{"on": "2024-01-31", "n": [1, "x"]}', [None, {"on": DAY, "n": ["1", "x"]}]),
        ('"2024-01-31"', "null", [DAY, None]),
        ('"2024-01-31 18:05"', '"2024-01-31T18:05:00.5"', [EVENING, EVENING.replace(microsecond=500_000)]),
        ('"2024-01-31T18:05:00Z"', '"2024-01-31T19:05:00+01:00"', [EVENING.replace(tzinfo=dt.UTC)] * 2),
        ('"2024-01-31T18:05:00"', '"2024-01-31T19:05:00+01:00"', ["2024-01-31T18:05:00", "2024-01-31T19:05:00+01:00"]),
        ('"2024-01-31T18:05:00Z"', '"soon"', ["2024-01-31T18:05:00Z", "soon"]),
        ('"2024-01-31"', '"2024-02-30"', ["2024-01-31", "2024-02-30"]),
    ],
)
def test_a_late_value_decides_the_type(table_of, first, last, expected):
    values = collected(table_of(f'{{"x": {first}}}\n' * 12 + f'{{"x": {last}}}\n'))["x"].to_pylist()
    assert values == [expected[0]] * 12 + [expected[1]]
    assert [type(values[0]), type(values[-1])] == list(map(type, expected))


def test_keys_that_differ_in_case_are_columns_of_their_own(table_of):
    assert collected(table_of('{"id": 1, "ID": 2}\n{}\n')).to_pydict() == {"id": [1, None], "ID_1": [2, None]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"a": 1', "is not valid JSON"),
        (b'{"a": 1,}', "is not valid JSON.* at character 9"),
        (b'{"a": 1}{"a": 2}', "Extra data"),
        (b'{"a": 1} null {"a": 2}', "Extra data"),
        (b'{\n "a": 1\n}', "one whole object.*jq"),
        (b'{"a":\n1}', "one whole object"),
        (b"null", "is not an object"),
        (b"[1]", "is not an object"),
        (b'{"a": null, "a": 2}', "the key 'a' twice"),
        (b'{"s": "\xff"}', "is not utf-8"),
        (b'{"s": "\\udc00"}', "half of a character"),
        pytest.param(b'{"a": ' + b"[" * 60 + b"]" * 60 + b"}", "nested more than 50", id="deep"),
    ],
)
def test_a_broken_line_is_named(table_of, line, message):
    good = b'{"a": 1, "s": "x"}\r\n\n'
    with pytest.raises(js.Error, match=rf"t\.jsonl, line 601\b.*{message}"):
        table_of(good * 300 + line + b"\n" + good * 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1}, {"a": 2}]', "holds a JSON array.*jq"),
        ('\n  [\n{"a": 1}\n]', "line 2.*jq"),
        (json.dumps({"a": 1}, indent=2), "line 1.*jq"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (CLEAN.encode("utf-16-le"), "Save it as UTF-8"),
        ("\n \n", "no columns"),
        ("{}\n", "no columns"),
    ],
)
def test_other_content_is_refused(table_of, content, message):
    with pytest.raises(js.Error, match=message):
        table_of(content, "t.json")


def test_a_map_is_refused_before_the_file_is_read(tmp_path):
    lines = "".join(f'{{"by": {{"user": {{"u{n}": 1}}}}}}\n' for n in range(20_000))
    (tmp_path / "t.jsonl").write_text(lines + "broken\n")
    with pytest.raises(js.Error, match=r"more than 5,000 fields\. by\.user has 5,... different keys"):
        open_table(tmp_path)


def test_a_json_file_beside_others_is_a_stray(tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "a.parquet")
    (tmp_path / "_schema.json").write_text("{}")
    assert open_table(tmp_path).rows == 1
    (tmp_path / "schema.json").write_text("{}")
    with pytest.raises(js.Error, match=r"schema\.json is named as a JSON file.*glob"):
        open_table(tmp_path)


def test_a_scan_converts_only_its_columns(tmp_path, monkeypatch):
    (tmp_path / "t.jsonl").write_text('{"n": 1, "mixed": 1}\n{"n": 2, "mixed": "x"}\n')
    table = open_table(tmp_path)
    monkeypatch.delattr(json_values, "parsed_object")  # Only this can read the mixed column.
    (batch,) = table.splits(1)[0].read(fields_of(table, ["n"]), [])
    assert batch.rows == 2


def test_sparse_objects_are_read_in_bounded_memory(tmp_path):
    lines = (json.dumps({"items": [{f"k{(n + at) % 400}": 1} for at in range(100)]}) + "\n" for n in range(300))
    (tmp_path / "t.jsonl").write_text("".join(lines))
    table = open_table(tmp_path)
    held = pa.total_allocated_bytes()
    for _ in table.splits(1)[0].read(fields_of(table), []):
        assert pa.total_allocated_bytes() - held < 40 << 20  # All rows at once would take 96 MB.


def random_maker(pick, depth):
    """Returns a function that makes the values of one field. Most are absent for long, so that they appear late."""
    kind = pick.choice(["scalar", "scalar", "array", "object"] if depth else ["scalar"])
    if kind == "array":
        item = random_maker(pick, depth - 1)
        return lambda: [item() if pick.random() < 0.8 else None for _ in range(pick.randint(0, 3))]
    if kind == "object":
        return random_objects(pick, depth - 1)
    values = pick.choice([[1, -7, 2**53 + 1], [1, 2, 3, 0.5], [True, False], ["", 'é\n"', "007"], ["2024-01-31"]])
    return lambda: pick.choice(values)


def random_objects(pick, depth):
    fields = {f"f{at}": (random_maker(pick, depth), pick.choice([1, 0.5, 0.05]) if at else 1) for at in range(3)}
    return lambda: {key: make() for key, (make, share) in fields.items() if pick.random() < share}


@pytest.mark.parametrize("seed", range(int(os.environ.get("JOINSHUFFLE_SEEDS", 6))))
def test_random_objects_against_duckdb(session, tmp_path, monkeypatch, seed):
    make = random_objects(random.Random(seed), 3)
    for day in (1, 2):
        (folder := tmp_path / f"day={day}").mkdir()
        (folder / "t.jsonl").write_text("".join(json.dumps({"id": day * 1000 + n} | make()) + "\n" for n in range(100)))
    expected = duckdb.sql(f"FROM read_json('{tmp_path}/*/*.jsonl', sample_size=-1) ORDER BY id").to_arrow_table()
    session.set("planner.memory.max_query_memory_per_node", "1MiB")
    session.register("t", tmp_path, partitions=3)
    joined = session.sql("SELECT t.* FROM t JOIN [shuffle] t AS u USING (id) ORDER BY id").to_arrow()
    assert joined.to_pylist() == expected.to_pylist()
    shrink_blocks(monkeypatch, part_bytes=3000)
    assert collected(open_table(tmp_path)).equals(joined)


def test_nested_fields_and_times_in_a_query(session, tmp_path):
    (path := tmp_path / "t.jsonl").write_text(
        '{"at": "2024-01-31T19:05:00Z", "order": {"on": "2024-01-31", "items": [{"n": 2}, {"n": 3}]}, "more": {}}\n'
        '{"at": "2023-01-31T19:05:00Z", "order": null, "none": null, "tags": []}\n'
    )
    session.register("t", path)
    query = """SELECT year("at"), t."order"."on" + 1, t."order".items[2].n, len(tags) FROM {} AS t"""
    expected = duckdb.sql(query.format(f"'{path}'")).to_arrow_table()
    assert_same_rows(rows(session.sql(query.format("t")).to_arrow()), rows(expected))
    session.table("t").to_parquet(tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["more"].to_pylist() == ["{}", None]
