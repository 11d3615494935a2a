"""A logical type compares by its meaning or is refused, and as a payload it comes back as it went in."""

import io
import itertools
import json
import random
import re
import subprocess
import sys
import uuid

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import DATA
from support.harness import assert_same_rows, configure, register, rows
from support.versions import is_before, needs

import joinshuffle as js
from joinshuffle.cli.export import write_csv
from joinshuffle.columns.pandas_io import to_pandas

_random = random.Random(5)
IDS = [uuid.UUID(int=0), uuid.UUID(int=2**128 - 1), *(uuid.UUID(int=_random.getrandbits(128)) for _ in range(38))]
ID = IDS[2]
KNOWS_TYPE = needs(pa, 27, "to know Parquet's VARIANT and GEOMETRY")
VARIANT = "42" if is_before(pa, 27) else "42::VARIANT"


def uuids(values):
    return pa.array([value and value.bytes for value in values], pa.uuid())


def answer(session, sql):
    return rows(session.sql(sql).to_arrow())


def csv_of(frame):
    write_csv(frame.to_arrow(), stream := io.BytesIO())
    return stream.getvalue().decode().splitlines()[1:]


class Oracle:
    """DuckDB writes each table as a Parquet file, and then both read that file."""

    def __init__(self, folder, **selects):
        self._duck = duckdb.connect(config={"threads": 1})
        self._duck.sql("SET TimeZone = 'UTC'")
        self.files = {name: str(folder / f"{name}.parquet") for name in selects}
        for name, select in selects.items():
            self._duck.sql(select).write_parquet(self.files[name])
            self._duck.read_parquet(self.files[name]).create_view(name)

    def check(self, session, sql):
        assert_same_rows(answer(session, sql), self._duck.sql(sql).fetchall(), "ORDER BY" in sql, note=sql)


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    def table(choices, count):
        picked = (f"'{value}'" if (value := _random.choice(choices)) else "NULL" for _ in range(count))
        listed = ", ".join(f"({value}, {n})" for n, value in enumerate(picked))
        return f"SELECT s::UUID AS id, n, s FROM (VALUES {listed}) v(s, n)"

    return Oracle(
        tmp_path_factory.mktemp("logical"),
        a=table([*IDS[:30], None, None], 200),
        b=table([*IDS[:3], *IDS[20:], None], 50),
        spans="""SELECT n, i::INTERVAL AS i, [i::INTERVAL] AS items, {'i': i::INTERVAL, 'n': n} AS record
            FROM (VALUES (1, '2 days'), (2, '48 hours'), (3, '1 month 3.5 seconds'), (4, NULL)) v(n, i)""",
        times="""SELECT n, t::TIMETZ AS utc, t::TIME AS plain
            FROM (VALUES (1, '01:02:03'), (2, '23:00:00.5'), (3, NULL)) v(n, t)""",
        odd=f"""SELECT 1 AS n, '{{"a": 1}}'::JSON AS j, {VARIANT} AS v, 'POINT(1 2)'::GEOMETRY AS g""",
    )


def test_uuid_keys_under_every_plan(session, oracle, partitions):
    register(session, oracle.files, partitions=partitions)
    for sql in [
        "SELECT id, a.n, b.n FROM a FULL JOIN b USING (id)",
        "SELECT a.id, b.n FROM a JOIN b ON a.id IS NOT DISTINCT FROM b.id AND a.n % 2 = b.n % 2",
        "SELECT id, COUNT(*) FROM a GROUP BY id ORDER BY id DESC NULLS FIRST",
        "SELECT n % 3, MIN(id), MAX(id), COUNT(DISTINCT id) FROM a GROUP BY 1",
        "SELECT b.n, COUNT(*) FROM a JOIN b ON a.id < b.id GROUP BY 1",
        "SELECT id FROM a EXCEPT SELECT id FROM b",
    ]:
        oracle.check(session, sql)


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT n, id = '{ID}', id <> '{ID.hex.upper()}', '{{{ID}}}' < id, id <= UUID '{ID}' FROM a",
        f"SELECT n FROM a WHERE id IN ('{ID}', '{IDS[1]}', NULL) OR id BETWEEN '{IDS[4]}' AND '{IDS[5]}'",
        "SELECT id::VARCHAR, id::BLOB, id::BLOB::UUID, s::UUID, id || '!', concat(id, n) FROM a",
        "SELECT TRY_CAST(left(s, 35 + n % 2) AS UUID), TRY_CAST(left(s, 15 + n % 2)::BLOB AS UUID) FROM a",
        f"SELECT TRY_CAST(t AS UUID) FROM (VALUES (' {ID}'), ('{{{ID}'), ('-{ID}--'), (''), ('{ID}0'), ('é')) v(t)",
        f"SELECT COALESCE(id, '{ID}'), NULLIF(id, '{ID}'), GREATEST(id, '{ID}'), LEAST(id, NULL) FROM a",
        f"SELECT CASE WHEN n < 9 THEN UUID '{ID}' WHEN n < 99 THEN id END FROM a",
        f"SELECT NULL::UUID, IF(n < 5, '{ID}'::UUID, NULL) FROM a",
        f"SELECT * FROM (VALUES ('{ID}'::UUID), (NULL), ('{IDS[1]}')) v(id) UNION SELECT id FROM b UNION SELECT NULL",
        f"SELECT '{ID}'::UUID::VARCHAR, '{ID}'::UUID::BLOB::VARCHAR, '{ID}'::UUID = '{ID.hex}'",
        "SELECT a.n, b.id FROM a ASOF JOIN (SELECT DISTINCT id FROM b) b ON a.id >= b.id",
        "SELECT n, (SELECT MAX(id) FROM b WHERE b.id < a.id), (SELECT id FROM b WHERE b.n = a.n) FROM a",
        "SELECT n FROM a WHERE id > ALL (SELECT id FROM b WHERE n < 3) OR id NOT IN (SELECT id FROM b)",
        "SELECT MIN(id), COUNT(id) FROM a WHERE false",
        "SELECT id AS uuid, n FROM a ORDER BY uuid, n LIMIT 7",
        "SELECT n, i = '2 days', i = INTERVAL '2 days', i > '1 month', i::VARCHAR, DATE '2024-01-31' + i FROM spans",
        "SELECT n FROM spans ORDER BY i, n",
        "SELECT x.n, y.n FROM spans x JOIN spans y USING (i)",
        "SELECT n, utc::VARCHAR, plain::VARCHAR, utc::TIME, utc = '01:02:03+00', utc = plain, hour(utc) FROM times",
        "SELECT MAX(x.utc)::VARCHAR FROM times x JOIN times y USING (utc) GROUP BY utc ORDER BY utc",
        "SELECT (SELECT j FROM odd WHERE odd.n = t.n), (SELECT ANY_VALUE(j) FROM odd) FROM times t",
        "SELECT (SELECT j FROM odd WHERE odd.n < t.n LIMIT 1) FROM times t",
        "SELECT (n / 2)::HUGEINT, (n * 0.5)::HUGEINT, (n / 2)::DECIMAL(38, 0), 2.5::FLOAT::HUGEINT FROM b",
        "SELECT j::VARCHAR, j IS NULL, v IS NULL, g IS NULL FROM odd WHERE j::VARCHAR LIKE '%a%'",
    ],
)
def test_as_in_duckdb(session, oracle, sql):
    register(session, oracle.files, partitions=2)
    oracle.check(session, sql)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM a WHERE id = 'nonsense'", "Cannot cast 'nonsense' to UUID"),
        ("SELECT s::BLOB::UUID FROM a", "not 16 bytes"),
        ("SELECT * FROM a WHERE id = n", "UUID and INTEGER"),
        ("SELECT * FROM a WHERE id = s::BLOB", r"CAST\(... AS UUID\) on the blob"),
        ("SELECT length(id) FROM a", "LENGTH to UUID"),
        ("SELECT * FROM times WHERE utc = '01:02:03+02'", "Cannot cast .* to TIMETZ"),
        ("SELECT * FROM odd WHERE j = '{}'", r"VARCHAR and JSON: write CAST\(... AS VARCHAR\)"),
        pytest.param("SELECT length(g) FROM odd", "LENGTH to GEOMETRY$", marks=KNOWS_TYPE),
        pytest.param("SELECT * FROM odd WHERE v = n::VARCHAR", "VARIANT and VARCHAR$", marks=KNOWS_TYPE),
        ("SELECT j::INTEGER FROM odd", "JSON to INTEGER"),
        pytest.param("SELECT v FROM odd GROUP BY v", "VARIANT", marks=KNOWS_TYPE),
        pytest.param("SELECT * FROM odd x JOIN odd y USING (g)", "GEOMETRY", marks=KNOWS_TYPE),
    ],
)
def test_refusals(session, oracle, sql, message):
    register(session, oracle.files)
    with pytest.raises(js.Error, match=message):
        answer(session, sql)


def test_the_advice_of_a_join_works(session, oracle):
    register(session, oracle.files)
    with pytest.raises(js.Error) as refusal:
        session.sql("SELECT * FROM a JOIN b ON a.id = b.s")
    for_text, for_other = re.findall(r"CAST\(\.\.\. AS \w+\)", str(refusal.value))
    want = answer(session, "SELECT COUNT(*) FROM a JOIN b USING (id)")
    for condition in (f"a.id = {for_text.replace('...', 'b.s')}", f"{for_other.replace('...', 'a.id')} = b.s"):
        assert answer(session, f"SELECT COUNT(*) FROM a JOIN b ON {condition}") == want != [(0,)]


def test_the_advice_keeps_nanoseconds(session):
    session.register("t", pd.DataFrame({"t": [pd.Timestamp(1)], "s": ["1970-01-01 00:00:00.000000001"]}))
    with pytest.raises(js.Error, match=r"CAST\(... AS TIMESTAMP_NS\) on the text"):
        session.sql("SELECT t = s FROM t")
    assert answer(session, "SELECT t = CAST(s AS TIMESTAMP_NS) FROM t") == [(True,)]


def test_uuids_from_every_source_to_every_sink(session, oracle, tmp_path):
    pq.write_table(pa.table({"id": uuids(IDS[:2])}), tmp_path / "arrow.parquet", store_schema=is_before(pa, 21))
    frame = pd.DataFrame({"id": [ID, None]})
    register(session, {"x": tmp_path / "arrow.parquet", "y": frame, "z": frame.astype("category")})
    result = session.sql("SELECT id FROM x FULL JOIN y USING (id) FULL JOIN z USING (id) WHERE id >= id ORDER BY id")
    want = sorted(IDS[:3])
    assert result.schema.types == result.persist().to_arrow().schema.types == [pa.uuid()]
    assert list(result.to_pandas()["id"]) == list(result.to_dask().compute()["id"]) == want
    assert csv_of(result) == list(map(str, want))
    result.to_parquet(tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == want
    if not is_before(pa, 21):  # pyarrow 20 records the type only for Arrow's readers.
        assert duckdb.sql(f"FROM '{tmp_path}/out/*.parquet'").fetchall() == [(value,) for value in want]
    assert f"UUID '{ID}'" in str(session.sql(f"SELECT * FROM y WHERE id = '{ID.hex}'").explain())


def test_uuids_prune_row_groups(session, tmp_path):
    pq.write_table(pa.table({"id": uuids(sorted(IDS * 4))}), tmp_path / "t.parquet", row_group_size=4)
    register(session, {"t": tmp_path / "t.parquet", "one": pa.table({"id": uuids([ID])})})
    for sql in (f"SELECT id FROM t WHERE id = '{ID}'", "SELECT id FROM t JOIN [broadcast] one USING (id)"):
        frame = session.sql(sql)
        assert rows(frame.to_arrow()) == [(ID,)] * 4
        assert [scan["rows_read"] for scan in frame.profile.to_dict()["scans"] if scan["table"] == "t"] == [4]


def test_uuids_spill_and_are_shown_as_hot_keys(session, routed):
    ids = uuids([ID] * 20_000 + [uuid.UUID(int=n * 3**70) for n in range(60_000)])
    register(session, {"t": pa.table({"id": ids}), "u": pa.table({"id": ids[19_999:]})}, partitions=2)
    configure(session, {"planner.memory.max_query_memory_per_node": "1MiB", "exec.shuffle_partitions": 2})
    frame = session.sql("SELECT COUNT(*), MAX(u.id) FROM t JOIN [shuffle] u USING (id)")
    assert rows(frame.to_arrow()) == [(80_000, max(ID, uuid.UUID(int=59_999 * 3**70)))]
    assert frame.profile.to_dict()["joins"][0]["spilled_bytes"]
    assert str(ID) in json.dumps(frame.profile.to_dict())
    assert session.table("t").distribution("id").hot_keys[0] == ((ID,), 20_000)


def test_logical_keys_are_placed_as_their_storage(session):
    months = pd.period_range("2024-01", periods=len(IDS), freq="M")
    session.register("t", pd.DataFrame({"id": IDS, "month": months, "ordinal": months.asi8}))
    same = "hash(id) = hash(id::BLOB) AND hashrow(month) = hashrow(ordinal)"
    assert answer(session, f"SELECT COUNT(*) FROM t WHERE {same}") == [(len(IDS),)]


@pytest.mark.parametrize(("key", "seventh"), [("id", uuid.UUID(int=7 * 3**75)), ("month", "2024-08")])
def test_stored_buckets_with_a_logical_key(session, key, seventh):
    """Version 0.1 wrote the folders, with n from 0 to 19."""
    session.register("t", DATA / f"bucketed_v1_by_{key}")
    session.register("held", session.table("t").to_arrow(), distributed_by=key, buckets=3)
    lookup = session.sql(f"SELECT n FROM t WHERE {key} = '{seventh}'")
    assert rows(lookup.to_arrow()) == [(7,)]
    join = session.sql(f"SELECT COUNT(*) FROM t JOIN held USING ({key})")
    assert rows(join.to_arrow()) == [(20,)]
    assert join.profile.to_dict()["joins"][0]["strategy"] == "colocate"


def test_periods_of_one_frequency(session, partitions):
    months = pd.PeriodIndex(["2024-01", "1969-12", None, "2024-01"], freq="M")
    tables = {
        "x": pd.DataFrame({"p": months}),
        "y": pd.DataFrame({"p": pd.Categorical((months + 1).insert(0, months[0]))}),
    }
    register(session, tables, partitions=partitions)
    got = session.sql("SELECT p, COUNT(*) AS n FROM x FULL JOIN y USING (p) GROUP BY p ORDER BY p").to_pandas()
    want = pd.PeriodIndex(["1969-12", "1970-01", "2024-01", "2024-02", None], freq="M")
    pd.testing.assert_frame_equal(got, pd.DataFrame({"p": want, "n": [1, 1, 2, 2, 2]}))
    assert csv_of(session.sql("SELECT MIN(p), MAX(p) FROM y WHERE p <> '2024-02'")) == ["1970-01,2024-01"]


def test_periods_in_a_process_that_has_not_met_one(tmp_path):
    for name, text in [("M", "2024-01"), ("D", "1971-10-11")]:
        pd.DataFrame({"p": pd.PeriodIndex([text], freq=name)}).to_parquet(tmp_path / f"{name}.parquet")
    script = """if True:
        import joinshuffle as js
        with js.connect() as session:
            session.register("m", "M.parquet"), session.register("d", "D.parquet")
            print(session.sql("SELECT p FROM m UNION SELECT p FROM m").to_pandas()["p"][0])
            session.sql("SELECT * FROM m JOIN d USING (p)")"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "2024-01\n"
    assert "Cannot compare or combine period[M] and period[D]" in done.stderr


def test_bins_come_back_with_their_categories(session):
    frame = pd.DataFrame({"n": range(300), "bin": pd.cut([n % 7 for n in range(300)], [0, 2.5, 5, 9, 20])[::-1]})
    session.register("t", frame, partitions=2)
    got, want = session.sql("SELECT * FROM t ORDER BY n").to_arrow()["bin"], pa.array(frame["bin"])
    assert (got.type, got.to_pylist()) == (want.type, want.to_pylist())
    assert all(chunk.dictionary == want.dictionary for chunk in got.chunks)
    with pytest.raises(js.Error, match=r"pandas\.interval"):
        session.sql("SELECT DISTINCT bin FROM t")


def _unit_type():
    class Unit(pa.ExtensionType):
        """As users write one: Arrow's own `==` overlooks its parameter, and no worker can import it."""

        def __init__(self, unit, storage):
            self.unit = unit
            super().__init__(storage, "example.unit")

        def __arrow_ext_serialize__(self):
            return self.unit.encode()

        @classmethod
        def __arrow_ext_deserialize__(cls, storage, serialized):
            return cls(serialized.decode(), storage)

    return Unit


def _payloads():
    """Fields and their three values, the last NULL. Several share a storage, and no two share a type."""
    unit, numbers = _unit_type(), pa.array([1, 2, None])
    blobs = pa.array([IDS[0].bytes, ID.bytes, None], pa.binary(16))
    pairs = pa.array([[1, 2], [3, 4], None], pa.list_(pa.int64(), 2))
    for name, kind, storage in [
        ("metres", unit("m", pa.int64()), numbers),
        ("feet", unit("ft", pa.int64()), numbers),
        ("euros", unit("EUR", pa.decimal128(21, 2)), numbers.cast(pa.decimal128(21, 2))),
        ("document", pa.json_(), pa.array(["1", "[]", None])),
        ("opaque", pa.opaque(pa.binary(16), "inet", "vendor"), blobs),
        ("other_opaque", pa.opaque(pa.binary(16), "macaddr", "vendor"), blobs),
        ("tensor", pa.fixed_shape_tensor(pa.int64(), [2]), pairs),
    ]:
        yield pa.field(name, kind), pa.ExtensionArray.from_storage(kind, storage)
    for unit_name in ("kg", "lb"):
        tag = {"ARROW:extension:name": "example.unregistered", "ARROW:extension:metadata": unit_name}
        yield (weight := pa.field(unit_name, pa.int64(), metadata=tag)), numbers
    periods = pa.array(pd.Series(pd.PeriodIndex(["2024-01", "2024-02", None], freq="M")))
    absent = pa.array([False, False, True])
    for name, array in [
        ("spans", pa.array(pd.Series([pd.Interval(0.0, 1.0), pd.Interval(1.0, 2.0), None]))),
        ("ids", pa.LargeListArray.from_arrays([0, 1, 3, 3], uuids([ID, None, ID]), mask=absent)),
        ("blobs", pa.LargeListArray.from_arrays([0, 1, 3, 3], blobs.cast(pa.large_binary()), mask=absent)),
        (
            "record",
            pa.StructArray.from_arrays([periods, numbers], fields=[pa.field("p", periods.type), weight], mask=absent),
        ),
    ]:
        yield pa.field(name, array.type), array


_FIELDS, _ARRAYS = zip(*_payloads(), strict=True)
PAYLOADS = pa.Table.from_arrays([[0, 1, 2], *_ARRAYS], schema=pa.schema([("n", pa.int64()), *_FIELDS]))
NAMES = PAYLOADS.column_names[1:]


@pytest.mark.parametrize(
    ("item", "rest"),
    [
        ("y.{}", "FROM t x JOIN [shuffle] t y USING (n)"),
        ("COALESCE(x.{0}, y.{0})", "FROM t y LEFT JOIN (SELECT * FROM t WHERE n = 1) x USING (n)"),
        ("CASE WHEN n < 2 THEN {} END", "FROM t"),
        ("{}", "FROM (SELECT * FROM t WHERE n = 0 UNION ALL SELECT * FROM held WHERE n > 0)"),
    ],
)
def test_payloads_pass_through(session, item, rest):
    session.register("t", PAYLOADS, partitions=2)
    session.register("held", session.table("t").persist())
    sql = f"SELECT n, {', '.join(f'{item.format(name)} AS {name}' for name in NAMES)} {rest}"
    got, empty = session.sql(f"{sql} ORDER BY n").to_arrow(), session.sql(f"{sql} LIMIT 0").to_arrow()
    assert got.to_pylist() == PAYLOADS.to_pylist()
    assert got.schema.serialize() == empty.schema.serialize() == PAYLOADS.schema.serialize()


def test_payloads_keep_their_types_in_parquet(session, tmp_path):
    session.register("t", PAYLOADS.drop_columns("tensor"))  # Arrow cannot read a NULL tensor back
    session.table("t").to_parquet(tmp_path / "out")
    session.register("back", tmp_path / "out")
    got = session.sql("SELECT * FROM back UNION ALL SELECT * FROM t WHERE n < 0").to_arrow()
    assert got.to_pylist() == PAYLOADS.drop_columns("tensor").to_pylist()


def test_categoricals_of_logical_types_in_parquet(session, tmp_path):
    frame = pd.DataFrame(
        {"id": IDS[:2], "month": pd.period_range("2024-01", periods=2, freq="M"), "bin": pd.interval_range(0, 2)}
    )
    session.register("t", frame.astype("category"))
    session.table("t").to_parquet(tmp_path / "out")
    pd.testing.assert_frame_equal(to_pandas(pq.read_table(tmp_path / "out")), frame)


def test_an_interval_is_never_written_as_bytes(session, oracle, tmp_path):
    register(session, oracle.files)
    with pytest.raises(js.UnsupportedError, match='"record" holds an INTERVAL'):
        session.sql("SELECT n, record FROM spans").to_parquet(tmp_path / "out")
    assert answer(session, "SELECT COUNT(*) FROM spans WHERE i::VARCHAR::INTERVAL = i") == [(3,)]


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("blobs", "ids")])
def test_payloads_are_never_taken_for_their_storage(session, name):
    session.register("t", PAYLOADS)
    uses = ["{} = 1", "{0} < {0}", "{0} IN ({0})", "{} + 1", "- {}", "abs({})", "length({})", "{}::BIGINT", "{}::BLOB"]
    uses += ["SUM({})", "MAX({})", "COUNT(DISTINCT {})", "hash({})", "COALESCE({}, n)", "NOT {}", "year({})"]
    queries = [f"SELECT {use} FROM t" for use in uses] + ["SELECT n FROM t ORDER BY {}", "SELECT DISTINCT {} FROM t"]
    for sql in [*queries, "SELECT 1 FROM t x JOIN t y USING ({})"]:
        with pytest.raises(js.Error):
            session.sql(sql.format(name))
    with pytest.raises(js.Error, match="cannot be a key"):
        session.register("held", PAYLOADS, distributed_by=name)


def test_logical_types_that_differ_do_not_combine(session):
    session.register("t", PAYLOADS)
    for first, second in itertools.combinations(PAYLOADS.column_names, 2):
        with pytest.raises(js.Error, match="Cannot compare or combine"):
            session.sql(f"SELECT {first} FROM t UNION ALL SELECT {second} FROM t")


@pytest.mark.parametrize(
    "pair", [("n", "kg"), ("kg", "lb"), ("metres", "feet"), ("ids", "blobs"), ("opaque", "other_opaque")]
)
def test_files_that_disagree_on_a_logical_type(session, tmp_path, pair):
    for name in pair:
        pq.write_table(PAYLOADS.select([name]).rename_columns(["x"]), tmp_path / f"{name}.parquet")
    with pytest.raises(js.Error, match=r"column x is .* in the files before it"):
        session.register("t", tmp_path)


def test_types_that_are_only_another_layout(session, tmp_path):
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 1, 2], pa.int8()))
    pq.write_table(pa.table({"b": flags, "h": pa.array([-2.0, 0.5, 1.0]).cast(pa.float16())}), tmp_path / "t.parquet")
    session.register("t", tmp_path / "t.parquet")
    assert answer(session, "SELECT b, SUM(h) FROM t WHERE h >= -2 GROUP BY b ORDER BY b") == [(False, -2), (True, 1.5)]


def test_parquet_enum_is_text_and_bson_is_refused(session):
    """The file has the bytes of 'ok' and 'sad' in both columns."""
    session.register("t", DATA / "enum_and_bson.parquet")
    assert answer(session, "SELECT upper(mood), document FROM t WHERE mood = 'sad'") == [("SAD", b"sad")]
    with pytest.raises(js.Error, match="BSON"):
        session.sql("SELECT DISTINCT document FROM t")


def test_nested_values_are_printed_by_their_meaning(session, oracle):
    register(session, {"t": PAYLOADS, **oracle.files})
    (line,) = csv_of(
        session.sql(
            "SELECT ids, t.record, items, utc FROM t, spans s, times u WHERE t.n + 1 = s.n AND s.n = u.n AND t.n = 0"
        )
    )
    assert line.replace('"', "") == f"[{ID}],{{p: 2024-01, lb: 1}},[2 days],01:02:03+00"


def test_nested_parquet_intervals(session, oracle):
    register(session, oracle.files)
    span = (1, 0, 3_500_000_000)
    assert answer(session, "SELECT items, record FROM spans WHERE n = 3") == [([span], {"i": span, "n": 3})]
