"""These are the kinds of stage: one that runs a fragment, one that combines values, and one that reads rows back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from dask.task_spec import DataNode, List, Task
from dask.typing import Key

from joinshuffle.common.caching import cached_property
from joinshuffle.execution.driver.stages import Launch, Stage
from joinshuffle.execution.exchange.inboxes import Reading
from joinshuffle.execution.worker import tasks as work
from joinshuffle.execution.worker.fragments import Read, Receive
from joinshuffle.execution.worker.tasks import Assignment, Fragment, Outcome, Part
from joinshuffle.explain.underway import OpenStage
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.metrics import StageProgress
from joinshuffle.plan.nodes import Scan
from joinshuffle.plan.resources import Cluster
from joinshuffle.sources.table import Focusable, ScanInputs, Table

Scatter = Callable[[Table, Sequence[Any], Sequence[str]], Sequence[Any]]
_Launches = tuple[list[Launch], Mapping[Key, Any]]


class FragmentStage(Stage):
    def __init__(
        self,
        fragment: Fragment,
        spans: Sequence[range],
        scans: Sequence[Scan],
        inputs: Sequence[Stage],
        scatter: Scatter | None,
        is_repeatable: bool,
    ) -> None:
        """Each task runs one of the `spans` of partitions. Without `scatter`, the tasks carry a table's rows."""
        super().__init__(fragment.stage, len(spans), inputs, fragment.label)
        self._fragment, self._spans, self._scatter = fragment, spans, scatter
        reads = {node.scan_id: node for node in fragment.root.walk() if isinstance(node, Read)}
        self._tables = [(cast(Table, scan.source), _inputs_of(scan, reads[scan.id])) for scan in scans]
        self.is_repeatable = is_repeatable and not any(found.may_differ for _, found in self._tables)
        self._spread: dict[int, frozenset[int]] = {}
        self._routed_rows: Array | None = None

    @cached_property
    def _pickled(self) -> bytes:
        return self._fragment.pickled()

    @property
    def progress(self) -> StageProgress:
        done = sum(len(span) for task, span in enumerate(self._spans) if self.outcomes[task])
        return StageProgress(self.name.partition("-")[0], self._fragment.partitions, done, self.redone)

    @property
    def routed_rows(self) -> dict[int, list[int]]:
        """Return the rows that it has sent to each partition, under its top node's id, once it has counted them all."""
        is_known = self._routed_rows is not None and self.is_complete
        return {self._fragment.root.id: cast(Array, self._routed_rows).tolist()} if is_known else {}

    def opened(self, running: Mapping[int, float]) -> OpenStage:
        """Describe the stage, given the seconds so far of each task that a worker is busy with."""
        ids = frozenset(node.id for node in self._fragment.root.walk() if not isinstance(node, Receive))
        shares = {at: seconds / len(self._spans[task]) for task, seconds in running.items() for at in self._spans[task]}
        return OpenStage(self.progress.name, ids, self._fragment.partitions, shares)

    def accept(self, task: int, outcome: Outcome) -> None:
        counts = [one.partition_rows for one in outcome.values if one.partition_rows is not None] if self.label else []
        if counts and task not in self.has_finished:
            before = 0 if self._routed_rows is None else self._routed_rows
            self._routed_rows = np.asarray(before + np.sum(counts, axis=0, dtype=np.int64))
        if counts:  # Only the sum is kept, since every reader is handed every receipt.
            outcome = replace(outcome, values=[receipt._replace(partition_rows=None) for receipt in outcome.values])
        # The join will be planned for the keys that were spread, so a later run must not choose others.
        spread = (key.hash for metrics in outcome.metrics for key in metrics.hot_keys if key.is_spread)
        self._spread[task] = frozenset(word for word in spread if word is not None)
        super().accept(task, outcome)

    def launches(self, tasks: Sequence[int], cluster: Cluster, wants_copy: bool) -> _Launches:
        splits = [self._splits(table, found, cluster) for table, found in self._tables]
        # Dask queues many tasks that depend on nothing, and so each worker takes as many as it can do.
        # It would put others on the workers that happen to have what they depend on.
        is_alone = all(isinstance(own[0], DataNode) for own in splits) and all(one.is_readable for one in self.inputs)
        is_free = len(tasks) == 1 or (len(tasks) > 2 * cluster.threads and is_alone)
        launches = []
        for turn, task in enumerate(tasks):
            span = self._spans[task]
            own = List(*(List(*(each[at] if at < len(each) else None for each in splits)) for at in span))
            assignment = DataNode(None, Assignment(span, wants_copy, self._spread.get(task)))
            worker = self._holder(span, cluster) or (None if is_free else cluster.worker_for(turn))
            launches.append(Launch(work.run_fragment, List(self._pickled, assignment, own), worker))
        return launches, {key: task for _, found in self._tables for key, task in found.tasks.items()}

    def _splits(self, table: Table, found: ScanInputs, cluster: Cluster) -> Sequence[Any]:
        if found.must_be_sent and self._scatter:
            return self._scatter(table, found.splits, cluster.slots)
        return [split if isinstance(split, Task) else DataNode(None, split) for split in found.splits]

    def _holder(self, span: range, cluster: Cluster) -> str | None:
        """Return the worker on which an earlier stage has left this partition, if there is one."""
        for (_, reading), stage in zip(self._fragment.inputs, self.inputs, strict=False):
            if reading is Reading.IN_PLACE and (holder := stage.holder_of(span.start)) in cluster.workers:
                return holder
        return None


def _inputs_of(scan: Scan, read: Read) -> ScanInputs:
    fields = [field for _, field in scan.fields]
    if isinstance(scan.source, Focusable) and (ranges := read.expected_ranges):
        return scan.source.focused_inputs(fields, scan.partitions, ranges)
    return cast(Table, scan.source).scan_inputs(fields, scan.partitions)


class CombiningStage(Stage):
    """Its one task calls a function with all the values of its inputs."""

    def __init__(self, name: str, function: Callable[..., Any], inputs: Sequence[Stage]) -> None:
        super().__init__(name, 1, inputs)
        self._function = function

    def launches(self, tasks: Sequence[int], cluster: Cluster, wants_copy: bool) -> _Launches:
        return [Launch(work.combine, List(DataNode(None, self._function)), None)], {}


class ReadingStage(Stage):
    """Each task gives a part of the rows that a stage has left in place, as a block."""

    def __init__(self, name: str, rows: Stage, parts: Sequence[Part]) -> None:
        super().__init__(name, len(parts), [rows])
        self._parts = parts
        rows.is_repeatable = False  # Its rows may come in another order, and so fall into other parts.

    def launches(self, tasks: Sequence[int], cluster: Cluster, wants_copy: bool) -> _Launches:
        launches = []
        for part in (self._parts[task] for task in tasks):
            holder = self.inputs[0].holder_of(part.partitions.start)
            worker = holder if holder in cluster.workers else cluster.worker_for(part.partitions.start)
            launches.append(Launch(work.read_part, List(DataNode(None, part)), worker))
        return launches, {}
