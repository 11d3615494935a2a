"""An aggregate is known from its entry in the table alone, and one without an entry is refused."""

import numpy as np
import pyarrow as pa
import pytest
from support import toy_aggregate
from support.harness import check, register

import joinshuffle as js
from joinshuffle.execution.operators.aggregate.groups import Totals
from joinshuffle.expressions.aggregates.aggregate_table import MEASURES
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import Measure
from joinshuffle.plan.types import BIGINT

_rng = np.random.default_rng(3)
TABLES = {"t": pa.table({name: pa.array(_rng.integers(0, 9, 300), mask=_rng.random(300) < 0.2) for name in "kab"})}


@pytest.fixture
def dot(session):
    register(session, TABLES, partitions=3)
    toy_aggregate.install()
    session.client.run(toy_aggregate.install)
    yield
    toy_aggregate.uninstall()
    session.client.run(toy_aggregate.uninstall)


@pytest.mark.usefixtures("dot")
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT k, DOT(a, b), DOT(a, b) FILTER (WHERE a > 4) FROM t GROUP BY k",
        "SELECT DOT(a, b), COUNT(*), VAR_POP(a), COUNT(DISTINCT k) FROM t",
        "SELECT k, DOT(a, b), COUNT(*), STDDEV(b), COUNT(DISTINCT a), VAR_POP(DISTINCT b) FROM t GROUP BY k",
        "SELECT DOT(a, b), COUNT(a), STDDEV(b), COUNT(DISTINCT k) FROM t WHERE a > 99",
        "SELECT (SELECT DOT(a, b) FROM t WHERE t.k > o.k),"
        " (SELECT COUNT(*) + COUNT(DISTINCT a) FROM t WHERE t.k = o.k + 4) FROM t o",
    ],
)
def test_a_new_aggregate_of_two_arguments(session, sql):
    check(session, TABLES, sql, sql.replace("DOT(a, b)", "SUM(a::DOUBLE * b)"))


@pytest.mark.parametrize("merging", [False, True])
def test_an_unknown_measure_is_refused(merging):
    with pytest.raises(js.Error, match="no aggregate named 'median'"):
        Totals([Measure(Column("m", BIGINT), "median", Column("a", BIGINT))], merging)


def test_every_measure_is_merged_by_one_that_merges_itself():
    assert all(MEASURES[function.merged_by].merged_by == function.merged_by for function in MEASURES.values())
