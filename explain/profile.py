"""Show a plan after it has run."""

from dataclasses import asdict
from typing import Any

from dask.utils import format_bytes, format_time

from joinshuffle.common.caching import cached_property
from joinshuffle.common.templating import render
from joinshuffle.explain.advice.expectations import Estimates
from joinshuffle.explain.advice.findings import Finding, findings
from joinshuffle.explain.bar_chart import BarChart
from joinshuffle.explain.explanation import hint_log_lines
from joinshuffle.explain.measurements import Measurements, key_text, skew
from joinshuffle.explain.plan_view import Line
from joinshuffle.explain.shape import RESULT_SINK, exchange_kind, join_type, labelled
from joinshuffle.plan.metrics import RunMetrics
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join, Scan, tables_under
from joinshuffle.plan.recursion import Recursion

_MOST_HOT_KEYS = 20


def _recursion(node: Recursion) -> dict[str, Any]:
    anchor_rows, *round_rows = node.round_rows
    return {
        "name": node.name,
        "rounds": len(round_rows),
        "rows": sum(node.round_rows),
        "anchor_rows": anchor_rows,
        "round_rows": round_rows,
        "shown_round": node.shown_round,
    }


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Profile:
    """Describes a run of a query. `str()` gives the plan as it ran, with the measurements on each line."""

    def __init__(self, run: RunMetrics) -> None:
        self._run = run
        self._measured = Measurements(run)
        self._estimates = Estimates(self._measured)

    @property
    def seconds(self) -> float:
        return self._run.seconds

    @property
    def result_rows(self) -> int:
        return self._measured.rows(self._run.query.plan)

    @cached_property
    def findings(self) -> list[Finding]:
        """Returns the run's problems. Each has a `kind`, a `message` with the evidence, and a `suggestion` to paste."""
        return findings(self._measured, self._estimates)

    def to_dict(self) -> dict[str, Any]:
        nodes = [node for _, node in self._measured.outline]
        return {
            "seconds": self._run.seconds,
            "tasks": self._tasks,
            "operators": [figures for _, figures in self._operators()],
            "scans": [self._scan(node) for node in nodes if isinstance(node, Scan)],
            "exchanges": [self._exchange(node) for node in nodes if isinstance(node, Exchange)],
            "joins": [self._join(node) for node in nodes if isinstance(node, Join)],
            "recursions": [_recursion(node) for node in nodes if isinstance(node, Recursion) and node.round_rows],
            "findings": [asdict(finding) for finding in self.findings],
            "recovery": {
                "lost_workers": self._run.recovery.lost_workers,
                "redone": [{"stage": stage.name, "tasks": stage.redone} for stage in self._run.stages if stage.redone],
                "restarts": list(self._run.recovery.restarts),
                "fallback": self._run.recovery.has_fallback,
            },
        }

    def recovery_lines(self) -> list[str]:
        """Returns sentences that say what was redone after workers left, or none for a quiet run."""
        recovery = self._run.recovery
        lines = [f"The query started again because {cause}." for cause in recovery.restarts]
        redone = [f"{_counted(stage.redone, 'task')} of {stage.name}" for stage in self._run.stages if stage.redone]
        if recovery.lost_workers or redone:
            fallback = "on" if recovery.has_fallback else "off"
            left = f"{_counted(recovery.lost_workers, 'worker')} left or fell silent, and fallback is {fallback}."
            lines.append(f"{left} Redone: {', '.join(redone) or 'no task that had finished'}.")
        return lines

    @property
    def _tasks(self) -> int:
        recursions = [node for _, node in self._measured.outline if isinstance(node, Recursion)]
        return len(self._run.tasks) + sum(node.other_tasks for node in recursions)

    def _operators(self) -> list[tuple[Node, dict[str, Any]]]:
        return [(node, self._operator(depth, node, label)) for depth, node, label in labelled(self._run.query.plan)]

    def _operator(self, depth: int, node: Node, label: str) -> dict[str, Any]:
        measured, estimate = self._measured, self._estimates.rows(node)
        return {
            "label": label,
            "depth": depth,
            "estimated_rows": None if estimate is None else round(estimate),
            "rows": measured.rows(node),
            "seconds": measured.seconds(node),
            "peak_bytes": measured.peak_bytes(node),
            "exchanged_bytes": measured.sent_bytes(node) if isinstance(node, Exchange) else 0,
            "spilled_bytes": measured.spilled_bytes(node),
            "mode": measured.mode(node).name.lower(),
            "spill_depth": measured.depth(node),
            "removed_rows": measured.removed_rows(node),
            "skew": skew(measured.partition_rows(node)),
            "changes": measured.changes(node) if isinstance(node, Join) else [],
        }

    def _scan(self, scan: Scan) -> dict[str, Any]:
        return {"table": scan.table, "rows_read": self._measured.rows(scan), "rows_out": self._measured.rows_out(scan)}

    def _exchange(self, exchange: Exchange) -> dict[str, Any]:
        return {
            "kind": exchange_kind(exchange),
            "rows": self._measured.rows(exchange),
            "bytes": self._measured.sent_bytes(exchange),
        }

    def _join(self, join: Join) -> dict[str, Any]:
        assert join.method is not None
        partition_rows = self._measured.partition_rows(join)
        return {
            "type": join_type(join),
            "strategy": join.method.strategy,
            "algorithm": join.method.algorithm,
            "build_tables": tables_under(join.right),
            "build_rows": self._measured.build_rows(join),
            "probe_rows": self._measured.probe_rows(join),
            "output_rows": self._measured.rows(join),
            "mode": self._measured.mode(join).name.lower(),
            "spilled_bytes": self._measured.spilled_bytes(join),
            "peak_bytes": self._measured.peak_bytes(join),
            "changes": self._measured.changes(join),
            "partition_rows": partition_rows,
            "partition_seconds": [metrics.seconds for metrics in self._measured.of(join)],
            "skew": skew(partition_rows),
            "hot_keys": [
                {"key": key_text(key.values), "rows": key.rows, "side": side, "split": key.is_spread}
                for side, key in self._measured.hot_keys(join)[:_MOST_HOT_KEYS]
            ],
            "duplicated_keys": [
                {"key": key_text(key), "rows": rows} for key, rows in self._measured.duplicated_keys(join)
            ],
        }

    def _totals(self) -> str:
        return f"{format_time(self._run.seconds)}, {self._tasks} tasks"

    def __str__(self) -> str:
        lines = [f"{RESULT_SINK}  [{self._totals()}]"]
        for node, figures in self._operators():
            lines.append(f"{'--' * figures['depth']}{figures['label']}  [{', '.join(self._phrases(node, figures))}]")
        lines += hint_log_lines(self._run.query.hint_log)
        lines += ["", *recovered] if (recovered := self.recovery_lines()) else []
        if self.findings:
            lines += ["", "Findings:", *(f"  {f.kind}: {f.message}\n    Try: {f.suggestion}" for f in self.findings)]
        return "\n".join(lines)

    __repr__ = __str__

    def _phrases(self, node: Node, figures: dict[str, Any]) -> list[str]:
        expected = "" if figures["estimated_rows"] is None else f" (estimated {figures['estimated_rows']:,})"
        phrases = [f"{figures['rows']:,} rows{expected}", format_time(figures["seconds"])]
        if isinstance(node, Exchange):
            phrases.append(f"{format_bytes(figures['exchanged_bytes'])} sent")
        if figures["peak_bytes"]:
            phrases.append(f"peak {format_bytes(figures['peak_bytes'])}")
        if isinstance(node, Join) or round(figures["skew"]):
            phrases.append(f"skew {figures['skew']:.0f}")
        return phrases + self._remarks(node, figures)

    def _remarks(self, node: Node, figures: dict[str, Any]) -> list[str]:
        """Returns the phrases that only some operators have, such as a join's strategy or the bytes spilled."""
        remarks = []
        if isinstance(node, Join) and node.method:
            remarks += [node.method.strategy, f"built {self._measured.build_rows(node):,}"]
        if isinstance(node, Recursion) and node.round_rows:
            rounds = len(node.round_rows) - 1
            remarks.append(f"{rounds:,} round{'s' * (rounds > 1)}")
            remarks.append(f"the producer below is round {node.shown_round:,}, the busiest")
        if figures["removed_rows"]:
            remarks.append(f"{figures['removed_rows']:,} removed by runtime filters")
        if figures["spilled_bytes"]:
            how = f"{figures['mode']}, depth {figures['spill_depth']}"
            remarks.append(f"spilled {format_bytes(figures['spilled_bytes'])} ({how})")
        return [*remarks, *figures["changes"]]

    def _repr_html_(self) -> str:
        return render(
            "joinshuffle.explain",
            "profile.html",
            totals=self._totals(),
            findings=self.findings,
            recovery=self.recovery_lines(),
            sink=RESULT_SINK,
            lines=[self._line(node, figures) for node, figures in self._operators()],
            log=self._run.query.hint_log,
        )

    def _line(self, node: Node, figures: dict[str, Any]) -> Line:
        partitions, note = self._measured.partition_rows(node), ", ".join(self._remarks(node, figures))
        chart = BarChart(partitions) if isinstance(node, Join | Scan | Exchange) and len(partitions) > 1 else None
        return Line(figures["depth"], node, figures["label"], note, figures | {"chart": chart}, figures["seconds"])
