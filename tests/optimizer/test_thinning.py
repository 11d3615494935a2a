"""Keys pass to build sides, and scans are folded, where that pays. The rows stay DuckDB's wherever it is legal."""

from collections import Counter
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.eager_thinning import fold_eagerly, transfer_eagerly
from support.harness import check, register
from support.logical_plans import Planner

from joinshuffle.optimizer.rules import fold_scans
from joinshuffle.plan.nodes import Join, Shared, tables_under

_RNG = np.random.default_rng(5)


def _holes(values):
    return pa.array(values, mask=_RNG.random(len(values)) < 0.05)


def _facts(rows, keys):
    columns = {"k": _RNG.integers(0, keys, rows), "shop": _RNG.integers(0, 40, rows), "v": _RNG.integers(0, 100, rows)}
    return pa.table({"t": np.arange(rows), **{name: _holes(values) for name, values in columns.items()}})


TABLES = {
    "f": _facts(6000, 200),
    "g": _facts(900, 300).append_column("digits", pa.array(_RNG.integers(0, 9, 900).astype(str))),
    "d": pa.table({"id": pa.array(range(300), pa.int32()), "kind": _holes(_RNG.integers(0, 9, 300))}),
    "shops": pa.table({"id": range(40), "zero": _RNG.choice([0.0, -0.0], 40), "size": np.arange(40) % 7}),
}
FEW = "f JOIN d ON f.k = d.id AND kind = 1"


def _thinned(nodes):
    return sorted(tables_under(node.left)[0] for node in nodes if isinstance(node, Join) and node.only_thins)


@pytest.mark.parametrize(
    ("sql", "is_thinned"),
    [
        (f"SELECT f.t, g.t FROM {FEW} LEFT JOIN (SELECT k, MAX(t) AS t FROM g GROUP BY k) g ON f.k = g.k", True),
        ("SELECT f.t, g.t FROM f ASOF LEFT JOIN g ON f.k = g.k AND f.t >= g.t WHERE f.v = 3", True),
        ("SELECT t FROM f WHERE NOT EXISTS (FROM g WHERE g.k = f.k AND g.v > f.v)", True),
        ("SELECT f.t, g.t FROM f LEFT JOIN (FROM g UNION ALL FROM g WHERE v < 9) g ON f.k = g.k", True),
        ("SELECT f.t, g.t FROM f FULL JOIN g ON f.k = g.k", False),
        ("SELECT f.t, g.t FROM f RIGHT JOIN g ON f.k = g.k", False),
        ("SELECT t FROM f WHERE k NOT IN (SELECT k FROM g WHERE k > 20)", False),
        ("SELECT COUNT(g.t) FROM f LEFT JOIN g ON f.k IS NOT DISTINCT FROM g.k", False),
        ("SELECT f.t, g.t FROM f LEFT JOIN (FROM g ORDER BY t LIMIT 50) g ON f.k = g.k", False),
        ("SELECT f.t, g.t FROM (FROM f ORDER BY t LIMIT 3000) f LEFT JOIN g ON f.k = g.k", False),
        ("SELECT f.t, g.t FROM f LEFT JOIN [shuffle] g ON f.k = g.k", False),
    ],
)
def test_where_keys_may_pass_to_a_build_side(session, monkeypatch, sql, is_thinned):
    transfer_eagerly(monkeypatch)
    assert ("g" in _thinned(Planner(TABLES).plan(sql).walk())) == is_thinned
    register(session, TABLES, partitions=3)
    check(session, TABLES, sql)


def _totals(*sources):
    return " UNION ALL ".join(f"SELECT {n}, COUNT(*), SUM(v) FROM {source}" for n, source in enumerate(sources))


def _by_shop(condition):
    return f"f JOIN shops ON shop = shops.id WHERE {condition}"


@pytest.mark.parametrize(
    ("sql", "is_folded"),
    [
        (_totals("f WHERE v < 9 AND k > 5", "f WHERE v > 90 AND k > 5", "f WHERE shop IS NULL AND k > 5"), True),
        (_totals("f WHERE v < 9", "f"), True),
        (_totals(_by_shop("size = 1"), _by_shop("size = 2 AND v < 50"), _by_shop("size = 1 AND k < 9")), True),
        (_totals(_by_shop("size = 1"), "f LEFT JOIN shops ON shop = id AND size = 1"), True),
        (_totals(_by_shop("size = 1"), "f ANTI JOIN shops ON shop = id AND size = 1"), True),
        (_totals(_by_shop("size = 1"), "f JOIN shops ON shop + 1 = id AND size = 1"), True),
        (_totals(_by_shop("size = 1"), "f JOIN shops ON shop = size AND id = 1"), True),
        (_totals(*(_by_shop(f"CAST(COALESCE(zero * size, {z}) AS VARCHAR) > '0'") for z in ("0e0", "-0e0"))), True),
        (f"SELECT SUM(v) FROM {FEW} WHERE v < (SELECT MAX(v) - 9 FROM f b WHERE b.k = d.id)", True),
        ("SELECT a.t, b.t FROM f a JOIN f b USING (k) WHERE a.v = 1 AND b.v = 2", True),
        (
            "WITH w AS MATERIALIZED (FROM f WHERE v = 1 AND k > (SELECT MIN(k) FROM f WHERE v = 2)) "
            "SELECT MAX(t) FROM w UNION ALL SELECT MAX(shop) FROM w",
            True,
        ),
        (
            "WITH w AS MATERIALIZED (SELECT a.k, a.t, d.kind FROM (SELECT k, MAX(t) AS t FROM g GROUP BY k) a "
            "JOIN d ON k = id OR t = id) SELECT 5, MAX(t), MAX(k) FROM w UNION ALL SELECT 6, MAX(kind), 0 FROM w "
            f"UNION ALL {_totals('f WHERE v = 1', 'f WHERE v = 2')}",
            True,
        ),
        (_totals("f WHERE v < 9", "(FROM f WHERE v = 50 LIMIT 900)"), False),
        (_totals("f WHERE v < 9", "f JOIN [broadcast] d ON k = id"), False),
    ],
)
def test_where_scans_may_be_folded(session, monkeypatch, sql, is_folded):
    fold_eagerly(monkeypatch)
    assert any(node.name == "scan of f" for node in Planner(TABLES).nodes(sql, Shared)) == is_folded
    register(session, TABLES, partitions=3)
    check(session, TABLES, sql)


def test_many_scans_are_folded_in_several_groups(monkeypatch):
    fold_eagerly(monkeypatch)
    uses = Planner(TABLES).nodes(_totals(*(f"f WHERE v = {n}" for n in range(40))), Shared)
    assert sorted(Counter(use.key for use in uses).values()) == [8, 16, 16]


def test_a_condition_that_can_fail_keeps_its_scan_apart(monkeypatch):
    fold_eagerly(monkeypatch)
    assert not Planner(TABLES).nodes(_totals("g WHERE v < 9", "g WHERE CAST(digits AS INTEGER) = 1"), Shared)


_NINES = Decimal(10**38 - 1)
_AT_RISK = TABLES | {
    "one_each": pa.table({"t": range(6000), "key": np.arange(6000) % 300, "digit": ["7"] * 6000}),
    "whole": pa.table({"k": pa.array([*[Decimal(n % 50) for n in range(999)], _NINES], pa.decimal128(38, 0))}),
    "cents": pa.table({"k": pa.array([Decimal(n % 3) for n in range(200)], pa.decimal128(10, 2)), "t": range(200)}),
}
_PADDED = "(SELECT key AS k, t, CAST(COALESCE(digit, 'none') AS INTEGER) AS n FROM f LEFT JOIN one_each USING (t))"
_REPEATED = "(SELECT k, COUNT(*) AS t FROM whole GROUP BY k HAVING COUNT(*) > 1)"


@pytest.mark.parametrize("force", [None, transfer_eagerly, fold_eagerly])
@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT SUM(n) FROM cents a ASOF JOIN {_PADDED} b ON a.t = b.k AND a.t + 6000 >= b.t",
        f"SELECT SUM(n) FROM {_PADDED} a ASOF JOIN cents b ON a.k = b.t AND a.t >= b.t",
        f"SELECT COUNT(*) FROM cents a ASOF JOIN {_REPEATED} b ON a.k = b.k AND a.t >= b.t",
        f"SELECT COUNT(*) FROM {_REPEATED} a ASOF JOIN cents b ON a.k = b.k AND a.t >= b.t",
        " UNION ALL ".join(f"SELECT MAX(a.t) FROM cents a JOIN {_REPEATED} b USING (k) WHERE a.t > {n}" for n in "12"),
    ],
)
def test_passing_keys_raises_no_error_on_rows_that_the_query_never_has(session, monkeypatch, force, sql):
    """No row is padded, and the key that overflows a decimal with cents is dropped before the join."""
    if force:
        force(monkeypatch)
    register(session, _AT_RISK, partitions=3)
    check(session, _AT_RISK, sql)


def test_a_dask_frame_is_not_read_again_for_its_keys(session, monkeypatch):
    transfer_eagerly(monkeypatch)
    register(session, TABLES | {"f": dd.from_pandas(TABLES["f"].to_pandas(), 2).map_partitions(lambda part: part)})
    plan = session.sql("SELECT COUNT(g.t) FROM f LEFT JOIN g ON f.t = g.t").explain().plan
    assert not _thinned(plan.walk())


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """The facts are sorted by `t`."""
    folder = tmp_path_factory.mktemp("large")
    pq.write_table(_facts(2_000_000, 300), folder / "part.parquet", row_group_size=100_000)
    return TABLES | {"big": str(folder)}


def test_keys_pass_only_where_that_pays(session, large):
    register(session, large)
    sql = "SELECT COUNT(*), SUM(big.v) FROM {} ASOF JOIN big ON f.k = big.k AND f.t >= big.t"
    assert not _thinned(session.sql(sql.format("f")).explain().plan.walk())
    assert "the keys of d should leave" in session.sql(sql.format(FEW)).explain().details()
    profile = check(session, large, sql.format(FEW))
    assert 0 < next(scan["rows_out"] for scan in profile["scans"] if scan["table"] == "big") < 300_000


@pytest.mark.parametrize(
    ("sources", "is_folded"),
    [
        (["big WHERE v = 1", "big WHERE v = 2"], True),
        (["big WHERE k = 1", "big WHERE k = 2"], True),
        (["big WHERE v < 50", "big WHERE v >= 50"], False),
        (["big WHERE t < 9000", "big WHERE t > 1990000"], False),
        (["big WHERE t > 9000 AND v = 1", "big WHERE t > 9000 AND v = 2"], True),
        (["big JOIN d ON k = id AND id < 9", "big JOIN d ON k = id AND id > 290"], True),
        (["big JOIN d ON t = id AND id < 9", "big JOIN d ON t = id AND id > 290"], False),
    ],
)
def test_scans_are_folded_only_where_that_pays(session, monkeypatch, large, sources, is_folded):
    monkeypatch.setattr(fold_scans, "_FOLD_COST", 1000)
    monkeypatch.setattr(fold_scans, "_COPY_COST", 1000)
    register(session, large)
    assert ("| one scan for 2, " in session.sql(_totals(*sources)).explain().details()) == is_folded
    profile = check(session, large, _totals(*sources))
    assert sum(scan["table"] == "big" for scan in profile["scans"]) == (1 if is_folded else 2)


def test_a_lookup_of_wide_rows_keeps_its_own_scan(session, monkeypatch, tmp_path):
    monkeypatch.setattr(fold_scans, "_FOLD_COST", 1000)
    table = _facts(200_000, 10**6)
    pq.write_table(table.append_column("note", pa.array([f"{n:0200}" for n in range(200_000)])), tmp_path / "0.parquet")
    session.register("wide", tmp_path)
    sql = "SELECT {} FROM wide WHERE k = 5 AND v > (SELECT AVG(v) FROM wide WHERE k < 900)"
    assert "CTEProducer" in str(session.sql(sql.format("v")).explain())
    assert "CTEProducer" not in str(session.sql(sql.format("*")).explain())


def test_a_lazy_result_is_planned_again_on_the_cluster(session, monkeypatch):
    transfer_eagerly(monkeypatch)
    fold_eagerly(monkeypatch)
    register(session, TABLES, partitions=3)
    frame = session.sql(f"SELECT f.t AS a, b.t AS b FROM {FEW} ASOF JOIN f b ON f.k = b.k AND f.t > b.t ORDER BY 1")
    assert frame.to_dask().compute().to_numpy().tolist() == frame.to_pandas().to_numpy().tolist()
