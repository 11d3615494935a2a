"""A join on open-ended ranges gives the right rows, and does work in proportion to its input and its output."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from joinshuffle.columns.batch import Batch
from joinshuffle.execution.memory.account import Account
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.join.matching import JoinSpec, Prober
from joinshuffle.execution.operators.join.merge_join import merge_join
from joinshuffle.execution.operators.join.spilling_join import join
from joinshuffle.expressions import call
from joinshuffle.optimizer.join_keys import bounds_in
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.join_terms import JoinKey, JoinKind
from joinshuffle.plan.metrics import OperatorMetrics
from joinshuffle.plan.types import BIGINT

EVENTS = EVENT_KEY, T = Column("k", BIGINT), Column("t", BIGINT)
SPANS = SPAN_KEY, LO, HI = Column("k", BIGINT), Column("lo", BIGINT), Column("hi", BIGINT)
WITHIN = call("or", call("is_null", LO), call(">=", T, LO)), call("or", call("<", T, HI), call("is_null", HI))
ROWS = 10_000
NUMBERS = np.random.default_rng(0).permutation(ROWS)
WAYS = {"no key": (join, ()), "hash": (join, (JoinKey(EVENT_KEY, SPAN_KEY),))}
WAYS["merge"] = merge_join, WAYS["hash"][1]


@pytest.fixture
def effort(monkeypatch):
    """Counts the probe rows that are looked up, and the pairs that are tested."""
    counts, match, passing = Counter(), Prober.match, Prober._passing

    def counted_match(self, batch, matched):
        counts["lookups"] += batch.rows
        return match(self, batch, matched)

    def counted_passing(self, batch, probe_rows, build_rows):
        counts["pairs"] += len(probe_rows)
        return passing(self, batch, probe_rows, build_rows)

    monkeypatch.setattr(Prober, "match", counted_match)
    monkeypatch.setattr(Prober, "_passing", counted_passing)
    return counts


def count_joined(kind, way, events_build, budget, folder, t, lo, hi):
    """Most rows have one key. The others' keys sort after it."""
    algorithm, keys = WAYS[way]
    key = pa.array(np.where(NUMBERS % 10 == 3, NUMBERS, 0))
    sides = [Batch({EVENT_KEY.id: key, T.id: t}, ROWS), Batch({SPAN_KEY.id: key, LO.id: lo, HI.id: hi}, ROWS)]
    spec = JoinSpec(kind, keys, WITHIN, (), (), EVENTS, SPANS, bounds_in(WITHIN, EVENTS))
    if events_build:
        spec, sides = spec.mirrored(), sides[::-1]
    work = Workspace(OperatorMetrics(), Account(budget), ("query", budget), budget, str(folder), lambda: None, ROWS, 4)
    return sum(batch.rows for batch in algorithm(spec, sides[:1], sides[1:], work))


@pytest.mark.parametrize("budget", [1 << 16, 1 << 24])
@pytest.mark.parametrize("events_build", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_history_table(way, events_build, budget, effort, tmp_path):
    lo, hi = pa.array(NUMBERS * 10, mask=NUMBERS == 0), pa.array(NUMBERS * 10 + 10, mask=NUMBERS == ROWS - 1)
    t = pa.array(NUMBERS * 10 + 5, mask=NUMBERS % 100 == 50)
    assert count_joined(JoinKind.FULL, way, events_build, budget, tmp_path, t, lo, hi) == ROWS + ROWS // 100
    assert effort["pairs"] < 3 * ROWS and effort["lookups"] < 10 * ROWS


@pytest.mark.parametrize("events_build", [False, True])
@pytest.mark.parametrize("kind", [JoinKind.LEFT_SEMI, JoinKind.RIGHT_SEMI], ids=lambda kind: kind.name)
def test_one_match_is_enough_among_many_open_ranges(kind, events_build, effort, tmp_path):
    lo, hi = pa.array(NUMBERS + ROWS // 2), pa.nulls(ROWS, BIGINT)
    assert count_joined(kind, "no key", events_build, 1 << 24, tmp_path, pa.array(NUMBERS), lo, hi) == ROWS // 2
    assert effort["pairs"] < 50 * ROWS


def test_closed_ranges_are_not_tested_for_the_sake_of_one_that_ends_at_a_far_constant(effort, tmp_path):
    lo, hi = pa.array(np.where(NUMBERS, 2, 1)), pa.array(np.where(NUMBERS, 3, 10**9))
    assert count_joined(JoinKind.INNER, "no key", False, 1 << 24, tmp_path, pa.array(NUMBERS + 5), lo, hi) == ROWS
    assert effort["pairs"] == ROWS
