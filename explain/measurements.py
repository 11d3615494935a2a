"""Regroup a run's metrics from tasks to plan nodes."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from joinshuffle.explain.shape import outline
from joinshuffle.plan.metrics import KeyOutput, Matches, Mode, OperatorMetrics, RunMetrics, TaskMetrics, first_stage_id
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Filter, Join, Scan, Staged
from joinshuffle.plan.skew import HotKey, merged_hot_keys
from joinshuffle.strategies import strategy_of

_MOST_DUPLICATED_KEYS = 5
_GROWTH = 2  # Keys are named only if a join gives this many times the rows of both inputs,
_FEWEST_ROWS = 10_000  # and at least this many.
_LEAST_SHARE = 0.02  # A key stands out if it gave this share of the rows,
_OVER_MEDIAN = 4  # and this many times the rows of the median key.


def skew(rows: Sequence[int]) -> float:
    """Returns Teradata's skew factor: 0 when all partitions are equal, and near 100 when one has everything."""
    return 100 * (1 - sum(rows) / len(rows) / max(rows)) if any(rows) else 0.0


def key_text(values: Sequence[object]) -> str:
    texts = ["NULL" if value is None else repr(value) if isinstance(value, str) else str(value) for value in values]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


def unstaged(node: Node) -> Node:
    while isinstance(node, Staged):
        node = node.origin
    return node


class Measurements:
    def __init__(self, run: RunMetrics) -> None:
        self.run = run
        self.outline = list(outline(run.query.plan))
        self.node_ids = {node.id for _, node in self.outline}
        self.joins = [node for _, node in self.outline if isinstance(node, Join)]
        self._scans = [node for _, node in self.outline if isinstance(node, Scan)]
        self._by_node: defaultdict[int, dict[int, OperatorMetrics]] = defaultdict(dict)
        for task in run.tasks:
            for node_id, metrics in task.operators.items():
                # A stage's top node comes again, under the same id, in the tasks that read what it left.
                self._by_node[node_id].setdefault(task.partition, metrics)
        self._planned = {node.id: node for node in run.planned.plan.walk() if isinstance(node, Join)}
        self._filters = {node.child.id: node for _, node in self.outline if isinstance(node, Filter)}

    @property
    def is_complete(self) -> bool:
        is_idle = all(stage.done == stage.tasks for stage in self.run.stages)
        return is_idle and bool(self.of(self.outline[0][1]))

    def planned(self, join: Join) -> Join:
        """Returns the join as it was planned before any stage ran."""
        return self._planned[join.id]

    def of(self, node: Node) -> list[OperatorMetrics]:
        """Returns the node's metrics from each task, in the order of partitions."""
        first = self._by_node[first_stage_id(node.id)]
        return [own.after(first[at]) if at in first else own for at, own in sorted(self._by_node[node.id].items())]

    def rows(self, node: Node) -> int:
        if isinstance(node, Exchange):
            return sum(metrics.sent_rows for metrics in self._sent(node))
        return sum(m.read_rows if isinstance(node, Scan) else m.rows for m in self.of(node))

    def rows_out(self, scan: Scan) -> int:
        return sum(metrics.rows for metrics in self.of(self._filters.get(scan.id, scan)))

    def sent_bytes(self, exchange: Exchange) -> int:
        return sum(metrics.sent_bytes for metrics in self._sent(exchange))

    def _sent(self, exchange: Exchange) -> list[TaskMetrics]:
        return list({task.partition: task for task in self.run.tasks if task.root_id == exchange.child.id}.values())

    def seconds(self, node: Node) -> float:
        return sum(metrics.seconds for metrics in self.of(node))

    def compile_seconds(self, node: Node) -> float:
        return sum(metrics.compile_seconds for metrics in self.of(node))

    @property
    def run_compile_seconds(self) -> float:
        """Returns for how much of the run's time some task was held up by compiling."""
        total = covered_until = 0.0
        for start, end in sorted(span for task in self.run.tasks for span in task.compile_spans):
            total += max(end - max(start, covered_until), 0.0)
            covered_until = max(covered_until, end)
        return min(total, self.run.seconds)  # The workers' clocks may differ.

    def mode(self, node: Node) -> Mode:
        return max((metrics.mode for metrics in self.of(node)), default=Mode.IN_MEMORY)

    def depth(self, node: Node) -> int:
        return max((metrics.depth for metrics in self.of(node)), default=0)

    def removed_rows(self, node: Node) -> int:
        return sum(metrics.removed_rows.total() for metrics in self.of(node))

    def spilled_bytes(self, node: Node) -> int:
        return sum(metrics.spilled_bytes for metrics in self.of(node))

    def peak_bytes(self, node: Node) -> int:
        """Returns the most bytes that the node held in any one task."""
        return max((metrics.peak_bytes for metrics in self.of(node)), default=0)

    def changes(self, join: Join) -> list[str]:
        """Returns phrases that say how the join's run departed from the plan that `explain` shows."""
        planned = self.planned(join)
        assert join.method is not None and planned.method is not None
        changes = []
        if join.method.strategy != planned.method.strategy:
            changes.append(f"{planned.method.strategy} became {join.method.reason.partition(':')[0]}")
        if join.method.algorithm != planned.method.algorithm:
            changes.append(f"{planned.method.algorithm} join became {join.method.algorithm} join")
        if set(planned.right.columns) != set(join.right.columns):
            changes.append("sides swapped once their sizes were measured")
        if strategy_of(join).replicates_build and self.mode(join) and join.method.algorithm != "merge":
            changes.append("the broadcast side did not fit in memory, and was streamed in pieces")
        if spread := [key_text(key.values) for _, key in self.hot_keys(join) if key.is_spread]:
            more = f" and {len(spread) - 3} more" if len(spread) > 3 else ""
            changes.append(f"hot keys split over all tasks: {', '.join(spread[:3])}{more}")
        if reversals := sum(metrics.reversals for metrics in self.of(join)):
            changes.append(f"sides reversed in {reversals} spilled pairs")
        return changes

    def build_rows(self, join: Join) -> int:
        """Returns the number of rows on the build side. A replicated side's rows count once."""
        rows = [metrics.build_rows for metrics in self.of(join)]
        return max(rows, default=0) if strategy_of(join).replicates_build else sum(rows)

    def probe_rows(self, join: Join) -> int:
        return sum(metrics.probe_rows for metrics in self.of(join))

    def unmatched_rows(self, join: Join) -> int | None:
        """Returns how many of `probe_rows` matched nothing, or None if the join stopped before it knew.

        Rows that never reached the join are in `filtered_rows` and `unread_rows` instead.
        """
        matched = self._matches(join).matched
        return None if matched is None else self.probe_rows(join) - matched

    def multiply_matched_rows(self, join: Join) -> int | None:
        """Returns how many of `probe_rows` matched several build rows, or None if the join stopped before it knew."""
        return self._matches(join).multiple

    def _matches(self, join: Join) -> Matches:
        tasks = self.of(join)
        if any(task.matches is None and (task.probe_rows or task.build_rows or task.rows) for task in tasks):
            return Matches(None, None)
        each = [task.matches for task in tasks if task.matches]
        sharing = [matches for matches in each if matches.sharing_tasks]
        if sharing and len(sharing) < sharing[0].sharing_tasks:
            return Matches(None, None)
        counts = np.zeros(0, np.int32)
        for matches in sharing:
            own = np.frombuffer(zlib.decompress(matches.of_copies), np.uint8)
            counts = np.pad(counts, (0, max(len(own) - len(counts), 0)))
            counts[: len(own)] += own
        return sum(each, Matches(int(np.count_nonzero(counts)), int(np.count_nonzero(counts > 1))))

    def filtered_rows(self, join: Join) -> int:
        """Returns the rows that scans read and then dropped, since the join's runtime filters showed no match."""
        return sum(metrics.removed_rows[join.id] for scan in self._scans_filtered_by(join) for metrics in self.of(scan))

    def unread_rows(self, join: Join) -> int | None:
        """Returns the rows that went unread in the tables whose reading the join's build side could cut short.

        It returns None while the query runs, and if the size of such a table is only estimated.
        """
        scans = self._scans_filtered_by(join)
        if any(metrics.skipped_probe for metrics in self.of(join)):
            scans = [node for _, node in outline(join.left) if isinstance(node, Scan)]
        if not self.is_complete or not all(scan.source.is_counted for scan in scans):
            return None
        return sum(max(scan.source.rows - self.rows(scan), 0) for scan in scans)

    def _scans_filtered_by(self, join: Join) -> list[Scan]:
        return [scan for scan in self._scans if any(wanted.join_id == join.id for wanted in scan.filters)]

    def partition_rows(self, node: Node) -> list[int]:
        """Returns the rows that each task of a join took in, or that each task of any other operator gave."""
        if isinstance(node, Join):
            return [metrics.build_rows + metrics.probe_rows + metrics.copied_rows for metrics in self.of(node)]
        return [metrics.read_rows if isinstance(node, Scan) else metrics.rows for metrics in self.of(node)]

    def duplicated_keys(self, join: Join) -> list[tuple[tuple[Any, ...], int]]:
        """Returns the keys that stand out in an exploding join, each with about how many rows it gave, largest first.

        A key stands out if it gave far more rows than the median key, or if it is the only one.
        """
        rows = self.rows(join)
        if rows < max(_GROWTH * (self.probe_rows(join) + self.build_rows(join)), _FEWEST_ROWS):
            return []
        output = sum((metrics.key_output for metrics in self.of(join) if metrics.key_output), KeyOutput())
        ranked, keys = output.rows.most_common(), max(len(output.rows), output.matched_keys)
        median = ranked[keys // 2][1] if 0 < keys // 2 < len(ranked) else 0
        least = max(_LEAST_SHARE * rows, _OVER_MEDIAN * median)
        named = [(word, count) for word, count in ranked if count >= least and word in output.values]
        return [(output.values[word], min(count, rows)) for word, count in named[:_MOST_DUPLICATED_KEYS]]

    def partitions(self, node: Node) -> list[int]:
        """Returns the partitions for which the node's task has finished."""
        return sorted(self._by_node[node.id])

    def hot_keys(self, join: Join) -> list[tuple[str, HotKey]]:
        """Returns the join's hot keys, each with its side, largest first."""
        found = [pair for metrics in self.of(join) for pair in metrics.hot_keys]
        for name, side in zip(("probe", "build"), map(unstaged, join.children), strict=True):
            if isinstance(side, Exchange) and side.watch:
                found += [(name, key) for key in merged_hot_keys(k for task in self._sent(side) for k in task.hot_keys)]
        return sorted((pair for pair in found if pair[1].values), key=lambda pair: -pair[1].rows)
