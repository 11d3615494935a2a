"""Inputs of many batches, where tables grow, encodings change from batch to batch, and estimates are wrong."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import check, register

from joinshuffle.columns.batch import BATCH_BYTES, Batch
from joinshuffle.execution.operators.join.build_side import matcher_of
from joinshuffle.execution.operators.join.matching import JoinSpec, probe_all
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.join_terms import JoinKey, JoinKind
from joinshuffle.plan.types import BIGINT, TEXT


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    rng = np.random.default_rng(3)
    folders = {}
    for name, count in {"l": 400_000, "r": 150_000}.items():
        folders[name] = str(tmp_path_factory.mktemp(name))
        for part in range(3):
            dense = rng.integers(0, 500_000, count)
            columns = {
                "dense": pa.array(dense, mask=rng.random(count) < 0.01),
                "sparse": dense * 2654435761 % 2**61,
                "text": pa.array(dense * 7919).cast(pa.string()),
                "few": pa.array(dense % (5 + part)).cast(pa.string()),
                "v": rng.integers(0, 1000, count),
            }
            pq.write_table(pa.table(columns), f"{folders[name]}/{part}.parquet", row_group_size=100_000)
    return folders


@pytest.mark.parametrize("hint", ["[shuffle]", "[broadcast]"])
@pytest.mark.parametrize("keys", ["dense", "sparse", "text", "dense, v", "sparse, text, few"])
def test_join(session, tables, keys, hint):
    register(session, tables)
    sql = f"SELECT r.few, COUNT(*), SUM(l.v), MAX(r.text) FROM l LEFT JOIN {hint} r USING ({keys}) GROUP BY 1"
    (join,) = check(session, tables, sql)["joins"]
    assert (join["strategy"], join["build_rows"], join["probe_rows"]) == (hint[1:-1], 450_000, 1_200_000)


@pytest.mark.parametrize("keys", ["dense", "text", "few, v", "sparse, few"])
def test_groups(session, tables, keys):
    register(session, tables)
    inner = f"SELECT COUNT(*) AS n, MIN(text) AS t, SUM(dense) AS s FROM l GROUP BY {keys}"
    check(session, tables, f"SELECT n, COUNT(*), MAX(t), SUM(s), COUNT(s) FROM ({inner}) g GROUP BY n")


def test_top_n(session, tables):
    register(session, tables)
    check(session, tables, "SELECT v, text FROM l ORDER BY v DESC, text LIMIT 3000", ordered=True)


def test_an_exploding_join_gives_bounded_batches():
    left, right, wide = Column("k", BIGINT), Column("k", BIGINT), Column("s", TEXT)
    spec = JoinSpec(JoinKind.INNER, (JoinKey(left, right),), (), (), (wide,), (left,), (right, wide))
    build = Batch({right.id: pa.array([1, 1]), wide.id: pa.array(["x" * 1_000_000, ""], TEXT)}, 2)
    output = list(probe_all(spec, matcher_of(spec, [build]), [Batch({left.id: pa.array([1] * 99)}, 99)], lambda: None))
    assert sum(batch.rows for batch in output) == 198
    assert max(batch.nbytes for batch in output) < 2 * BATCH_BYTES


def test_a_large_table_is_searched_in_growing_runs_of_batches():
    left, right, value = Column("k", BIGINT), Column("k", BIGINT), Column("v", BIGINT)
    spec = JoinSpec(JoinKind.INNER, (JoinKey(left, right),), (), (left,), (value,), (left,), (right, value))
    numbers, step, pulled = np.random.default_rng(0).permutation(600_000), 10**9, []
    matcher = matcher_of(spec, [Batch({right.id: pa.array(numbers * step), value.id: pa.array(numbers)}, 600_000)])

    def probe():
        for part in np.split(np.arange(0, 1_200_000, 2), 20):
            pulled.append(len(part))
            yield Batch({left.id: pa.array(part * step)}, len(part))

    output = probe_all(spec, matcher, probe(), lambda: None)
    first = next(output)
    assert len(pulled) == 1  # A LIMIT may stop here.
    batches = [first, *output]
    keys, found = (np.concatenate([batch[column] for batch in batches]) for column in (left, value))
    assert len(batches) < 10
    assert np.array_equal(keys, found * step) and np.array_equal(np.sort(found), np.arange(0, 600_000, 2))


@pytest.mark.parametrize("key", ["sparse", "text"])
def test_every_probe_row_finds_its_one_row_in_a_large_table(session, key):
    rng = np.random.default_rng(5)

    def table(ids):
        return pa.table({"id": ids, "sparse": ids * 2654435761 % 2**61, "text": pa.array(ids * 7).cast(pa.string())})

    register(session, {"l": table(rng.integers(0, 600_000, 300_000)), "r": table(rng.permutation(600_000))})
    sql = f"SELECT COUNT(*), COUNT_IF(l.id = r.id) FROM l JOIN [broadcast] r USING ({key})"
    assert [column[0].as_py() for column in session.sql(sql).to_arrow()] == [300_000, 300_000]
