"""A plan after it has run."""

from dataclasses import asdict
from typing import Any

from dask.utils import format_bytes, format_time

from joinshuffle.explain.explanation import hint_log_lines
from joinshuffle.explain.findings import findings
from joinshuffle.explain.measurements import Measurements, key_text, skew
from joinshuffle.explain.shape import RESULT_SINK, join_type, labelled
from joinshuffle.plan.metrics import RunMetrics
from joinshuffle.plan.nodes import Exchange, Join, Node, Scan, tables_under

_MOST_HOT_KEYS = 20
_KINDS = {"Hashed": "hash", "Replicated": "replicated", "Gathered": "gather", "Ranged": "range", "Scattered": "parked"}


class Profile:
    """`str()` is the plan as it ran, with what was measured on each line."""

    def __init__(self, run: RunMetrics) -> None:
        self._run = run
        self._measured = Measurements(run)

    def to_dict(self) -> dict[str, Any]:
        nodes = [node for _, node in self._measured.outline]
        return {
            "seconds": self._run.seconds,
            "tasks": len(self._run.tasks),
            "scans": [self._scan(node) for node in nodes if isinstance(node, Scan)],
            "exchanges": [self._exchange(node) for node in nodes if isinstance(node, Exchange)],
            "joins": [self._join(node) for node in nodes if isinstance(node, Join)],
            "findings": [asdict(finding) for finding in findings(self._measured)],
        }

    def _scan(self, scan: Scan) -> dict[str, Any]:
        return {"table": scan.table, "rows_read": self._measured.rows(scan), "rows_out": self._measured.rows_out(scan)}

    def _exchange(self, exchange: Exchange) -> dict[str, Any]:
        return {
            "kind": _KINDS[type(exchange.target).__name__],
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
            "probe_rows": sum(metrics.probe_rows for metrics in self._measured.of(join)),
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
        }

    def __str__(self) -> str:
        lines = [f"{RESULT_SINK}  [{format_time(self._run.seconds)}, {len(self._run.tasks)} tasks]"]
        for depth, node, label in labelled(self._run.query.plan):
            lines.append(f"{'--' * depth}{label}  [{', '.join(self._figures(node))}]")
        lines += hint_log_lines(self._run.query.hint_log)
        if found := findings(self._measured):
            lines += ["", "Findings:", *(f"  {one.kind}: {one.message}\n    Try: {one.suggestion}" for one in found)]
        return "\n".join(lines)

    __repr__ = __str__

    def _figures(self, node: Node) -> list[str]:
        figures = [f"{self._measured.rows(node):,} rows", format_time(self._measured.seconds(node))]
        if removed := sum(metrics.removed_rows for metrics in self._measured.of(node)):
            figures.append(f"{removed:,} removed by runtime filters")
        if isinstance(node, Exchange):
            figures.append(format_bytes(self._measured.sent_bytes(node)))
        if isinstance(node, Join):
            join = self._join(node)
            figures += [join["strategy"], f"built {join['build_rows']:,}", f"skew {join['skew']:.0f}", *join["changes"]]
        if peak := self._measured.peak_bytes(node):
            figures.append(f"peak {format_bytes(peak)}")
        if spilled := self._measured.spilled_bytes(node):
            figures.append(f"spilled {format_bytes(spilled)} ({self._measured.mode(node).name.lower()})")
        return figures
