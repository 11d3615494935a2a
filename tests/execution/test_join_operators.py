"""Every kind of join, by every algorithm and in every spill mode, against a loop over all pairs.

Through SQL the planner chooses the build side, so some of these kinds would hardly ever be reached.
"""

import itertools
import operator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from support.harness import assert_same_rows

from joinshuffle.columns.batch import Batch
from joinshuffle.execution.memory.account import Account
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.join.match_counter import MatchCounter
from joinshuffle.execution.operators.join.matching import JoinSpec
from joinshuffle.execution.operators.join.merge_join import merge_join
from joinshuffle.execution.operators.join.spilling_join import join
from joinshuffle.expressions import call
from joinshuffle.keys import numbering
from joinshuffle.optimizer.join_keys import bounds_in
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.join_terms import JoinKey, JoinKind
from joinshuffle.plan.metrics import Mode, OperatorMetrics
from joinshuffle.plan.types import BIGINT, BOOLEAN

LEFT, RIGHT = ((Column("k", BIGINT), Column("v", BIGINT)) for _ in range(2))
MARK = Column("mark", BOOLEAN)
KEYS = {
    "equal": ((JoinKey(LEFT[0], RIGHT[0], False),), lambda a, b: a is not None and a == b),
    "null-safe": ((JoinKey(LEFT[0], RIGHT[0], True),), operator.eq),
    "by region": ((JoinKey(LEFT[0], RIGHT[0], False),), lambda a, b: a is not None and a == b),
    "none": ((), lambda a, b: True),
}


def side(count, seed):
    """With NULLs, a hot key, and keys that the other side lacks."""
    rng = np.random.default_rng(seed)
    keys = np.where(rng.random(count) < 0.2, 7, rng.integers(0, 60, count))
    columns = [pa.array(values, mask=rng.random(count) < 0.1) for values in (keys, rng.integers(0, 9, count))]
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def batches(columns, table):
    for start in range(0, len(table), 25):
        part = table[start : start + 25]
        yield Batch({c.id: pa.array([row[at] for row in part], BIGINT) for at, c in enumerate(columns)}, len(part))


def by_loop(kind, left, right, matches):
    if not kind.emits_left:
        return by_loop(kind.mirrored, right, left, lambda a, b: matches(b, a))
    found = [(a, any(matches(a, b) for b in right)) for a in left]
    if kind is JoinKind.LEFT_MARK:
        return [(*a, matched) for a, matched in found]
    if not kind.emits_right:
        return [a for a, matched in found if matched == (kind is JoinKind.LEFT_SEMI)]
    result = [a + b for a in left for b in right if matches(a, b)]
    result += [(*a, None, None) for a, matched in found if kind.keeps_unmatched_left and not matched]
    return result + [
        (None, None, *b) for b in right if kind.keeps_unmatched_right and not any(matches(a, b) for a in left)
    ]


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("kind", [kind for kind in JoinKind if kind.is_pairwise], ids=lambda kind: kind.name)
def test_the_rows_are_those_of_a_nested_loop(kind, keys, tmp_path, monkeypatch):
    if keys == "by region":  # Small tables are then treated as large ones are.
        monkeypatch.setattr(numbering, "_FEWEST_REGIONAL_KEYS", 1)
        monkeypatch.setattr(numbering, "_FEWEST_REGIONAL_SEARCHES", 1)
        monkeypatch.setattr(numbering.RankTable, "fitting", lambda keys: None)
    join_keys, same_key = KEYS[keys]
    mark = MARK if "MARK" in kind.name else None
    outputs = LEFT * kind.emits_left, RIGHT * kind.emits_right
    shown, less = (*outputs[0], *outputs[1], *filter(None, [mark])), (call("<", LEFT[1], RIGHT[1]),)
    plain = JoinSpec(kind, join_keys, (), *outputs, LEFT, RIGHT, mark=mark)
    tested = replace(plain, residual=less)
    ways = [(join, plain), (join, tested), (join, replace(tested, bounds=bounds_in(less, LEFT)))]
    ways += [(merge_join, plain), (merge_join, tested)] if join_keys else []
    modes = set()
    for sizes, (algorithm, spec) in itertools.product([(90, 40), (40, 90), (0, 40), (40, 0)], ways):
        left, right = side(sizes[0], 1), side(sizes[1], 2)

        def matches(a, b, spec=spec):
            return same_key(a[0], b[0]) and (not spec.residual or (None not in (a[1], b[1]) and a[1] < b[1]))

        expected = by_loop(kind, left, right, matches)
        counts = [sum(matches(a, b) for b in right) for a in left]
        matched, multiple = sum(count > 0 for count in counts), sum(count > 1 for count in counts)
        for budget, entries in [(1 << 20, 1000), (1 << 20, 35), (1 << 20, 4), (1500, 1000)]:
            metrics, counter = OperatorMetrics(), MatchCounter()
            work = Workspace(
                metrics, Account(budget), ("query", budget), budget, str(tmp_path), lambda: None, entries, 4
            )
            got = [
                row
                for batch in algorithm(spec.counting(counter), batches(LEFT, left), batches(RIGHT, right), work)
                for row in zip(*(batch[column].to_pylist() for column in shown), strict=True)
            ]
            assert_same_rows(got, expected, note=f"{algorithm.__name__} {spec} {sizes} {budget} {entries}")
            counted, may_stop_early = counter.result(), spec.residual and not spec.emits_pairs
            assert counted.matched == matched or (counted.matched is None and may_stop_early and not kind.emits_left)
            assert counted.multiple == multiple or (counted.multiple is None and may_stop_early)
            assert work.account.used == 0
            modes.add(metrics.mode)
    assert modes == (set(Mode) if join_keys else {Mode.IN_MEMORY, Mode.BAILOUT})
