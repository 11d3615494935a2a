"""Let several tasks share a partition. Each summarizes its first and its last, and all read those summaries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.views import values
from joinshuffle.execution.operators.window.frame_bounds import Places
from joinshuffle.execution.operators.window.functions import Beyond, computed
from joinshuffle.execution.operators.window.stretches import Stretch, with_starts
from joinshuffle.expressions.values.literals import null
from joinshuffle.keys.ordering import compare, run_starts
from joinshuffle.plan.expressions import Column, SortKey
from joinshuffle.plan.types import BIGINT
from joinshuffle.plan.windows import PICKS, RANKINGS, WHOLE, Window, WindowCall


@dataclass(frozen=True)
class Summarizing:
    """A summary is one row for a run of a partition's rows: its keys, these counts, and each call's value over it."""

    partition: tuple[Column, ...]
    order: tuple[SortKey, ...]
    calls: tuple[WindowCall, ...]
    task: Column
    rows: Column
    peer_groups: Column

    @staticmethod
    def of(window: Window) -> Summarizing:
        def over_all(call: WindowCall) -> WindowCall:
            arguments = (*call.arguments[:2], null(call.column.type)) if call.function in PICKS else call.arguments
            return replace(call, arguments=arguments, frame=WHOLE)

        calls = tuple(over_all(call) for call in window.calls if call.function not in RANKINGS)
        counts = (Column(name, BIGINT) for name in ("task", "rows", "peer groups"))
        return Summarizing(window.partition, window.order, calls, *counts)

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.partition, *(call.column for call in self.calls), self.task, self.rows, self.peer_groups)

    def summaries(self, batches: Iterable[Batch], task: int) -> Iterator[Batch]:
        """Yields the summaries of the first and the last partition of some sorted rows."""
        latest: list[Batch] = []
        previous: Batch | None = None
        is_first = True
        for batch, starts in with_starts(batches, self.partition):
            if not len(starts) or (is_first and starts[0]):
                latest.append(self._summary(batch.slice(0, starts[0] if len(starts) else None), previous, task))
            if len(starts):
                yield from latest if is_first else ()
                latest, is_first = [self._summary(batch.slice(starts[-1]), None, task)], False
            previous = batch
        yield from latest

    def _summary(self, run: Batch, previous: Batch | None, task: int) -> Batch:
        peer_groups = np.count_nonzero(run_starts(run, [key.column for key in self.order], previous))
        counts = {self.task.id: task, self.rows.id: run.rows, self.peer_groups.id: peer_groups}
        places = Places(Stretch.of(run), 0, self.order)
        arrays = {call.column.id: computed(call, places, Beyond(), Beyond()) for call in self.calls}
        first = run.select(self.partition).beside(Batch(arrays, run.rows)).take(pa.array([0]))
        return first.beside(Batch({key: pa.array([count], BIGINT) for key, count in counts.items()}, 1))

    def around(self, row: Batch, summaries: list[Batch], task: int) -> tuple[Beyond, Beyond]:
        """Returns what the tasks before and after this one have of a row's partition."""
        known = concat(summaries)
        is_same = compare(known, row, [SortKey(column) for column in self.partition]) == 0
        tasks = values(known[self.task], np.int64)
        before, after = (known.filter(pa.array(is_same & side)) for side in (tasks < task, tasks > task))
        return self._beyond(before), self._beyond(after)

    def _beyond(self, runs: Batch) -> Beyond:
        rows, peer_groups = (int(values(runs[column], np.int64).sum()) for column in (self.rows, self.peer_groups))
        return Beyond(rows, peer_groups, runs if rows else None)
