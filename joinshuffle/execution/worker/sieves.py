"""Test a scan's conditions and runtime filters one after another, each on the rows that the others have left."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import true_rows
from joinshuffle.execution.worker.tick_ranges import TickRange
from joinshuffle.expressions import can_fail, evaluate, mask
from joinshuffle.expressions.analysis import is_costly, with_safe_widening
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.membership import KeyFilter
from joinshuffle.plan.expressions import Column, Expr, columns_of, conjuncts
from joinshuffle.plan.metrics import OperatorMetrics
from joinshuffle.plan.nodes import RuntimeFilter
from joinshuffle.sources.slabs import Slab

_USELESS_SHARE = 0.9  # A runtime filter that passes more of a slab than this is skipped for a while.
_RESTING_SLABS = 10  # It is tried again after this many slabs, since sorted data changes as it goes.
_UNKNOWN_SHARE = 0.3
_COSTLY = 10.0  # A test's work for each row is counted in the bytes that could be decoded in that time.


@dataclass
class _Test:
    columns: frozenset[Column]
    positions: Callable[[Batch], Array]  # of the rows that pass
    work: float
    share: float  # of the rows that have lately passed
    join_id: int | None = None  # of a runtime filter, which need not be tested
    rest: int = 0

    def cost(self, slab: Slab) -> float:
        """Return the work that it takes to drop one row."""
        return (self.work + slab.width(self.columns)) / max(1 - self.share, 0.01)


def _true_positions(conditions: Sequence[Expr], within: TickRange | None, batch: Batch) -> Array:
    found = within.rows_in(batch[within.column]) if within else None
    return true_rows(mask(conditions, batch)) if found is None else found


def _member_positions(key: Expr, keys: KeyFilter, batch: Batch) -> Array:
    return keys.passing_rows(evaluate(key, batch))


class ScanSieve:
    def __init__(
        self,
        conditions: Sequence[Expr],
        filters: Sequence[tuple[RuntimeFilter, KeyFilter]],
        needed: Set[Column],
        metrics: OperatorMetrics,
    ) -> None:
        self._needed, self._metrics = needed, metrics
        parts = [part for condition in conditions for part in conjuncts(condition)]
        self._fallible = [part for part in parts if can_fail(part)]  # These see only rows that pass all else.
        by_columns: defaultdict[frozenset[Column], list[Expr]] = defaultdict(list)
        for part in parts:
            if not can_fail(part):
                by_columns[frozenset(part.columns)].append(part)
        self._tests = [
            _Test(
                columns,
                partial(_true_positions, own, TickRange.of(own)),
                _COSTLY if any(map(is_costly, own)) else 1,
                _UNKNOWN_SHARE,
            )
            for columns, own in by_columns.items()
        ]
        self._tests += [
            _Test(
                frozenset(one.probe_key.columns),
                partial(_member_positions, with_safe_widening(one.probe_key), keys),
                1,
                one.passing,
                one.join_id,
            )
            for one, keys in filters
        ]

    def __call__(self, slab: Slab) -> Batch:
        rows, removed = slab.present, Counter[int]()
        for test in sorted(self._tests, key=lambda test: test.cost(slab)):
            test.rest -= 1
            if test.rest >= 0 or not (count := slab.count(rows)):
                continue
            found = slab.passing(test.columns, test.positions, rows)
            test.share = (test.share + 3 * len(found) / count) / 4
            if test.join_id is not None and len(found) > _USELESS_SHARE * count:
                test.rest = _RESTING_SLABS
            elif len(found) < count:
                rows = found
                if test.join_id is not None:
                    removed[test.join_id] += count - len(found)
        batch = Batch({}, 0)
        if slab.count(rows):
            batch = slab.take(self._needed | columns_of(self._fallible), rows)
            if self._fallible:
                batch = batch.select(self._needed).filter(mask(self._fallible, batch))
        # A slab whose pages prove irregular is sifted again, so nothing is counted until here.
        self._metrics.read_rows += slab.count(slab.present)
        self._metrics.removed_rows.update(removed)
        return batch
