"""Put all that a profile shows into a *record*: plain data, which needs neither the plan nor the cluster.

A record is what a saved profile holds, so a change here is a change of the format in `profile_file`.
"""

from dataclasses import asdict
from typing import Any

from joinshuffle.explain.advice.expectations import Estimates
from joinshuffle.explain.advice.findings import findings
from joinshuffle.explain.measurements import Measurements, key_text, skew
from joinshuffle.explain.shape import exchange_kind, join_type, labelled
from joinshuffle.plan.metrics import RunMetrics
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join, Scan, tables_under
from joinshuffle.plan.recursion import Recursion

Record = dict[str, Any]

_MOST_HOT_KEYS = 20


def record_of(measured: Measurements, estimates: Estimates) -> Record:
    run, log = measured.run, measured.run.query.hint_log
    recursions, reasons = [node for _, node in measured.outline if isinstance(node, Recursion)], log.reasons
    return {
        "seconds": run.seconds,
        "compile_seconds": measured.run_compile_seconds,
        "tasks": len(run.tasks) + sum(node.other_tasks for node in recursions),
        "result_rows": measured.rows(run.query.plan),
        "lines": [
            {
                "operator": {"label": label, "depth": depth, **_operator(node, measured, estimates)},
                "partition_rows": measured.partition_rows(node) if isinstance(node, Join | Scan | Exchange) else [],
                "scan": _scan(node, measured) if isinstance(node, Scan) else None,
                "exchange": _exchange(node, measured) if isinstance(node, Exchange) else None,
                "join": _join(node, measured) if isinstance(node, Join) else None,
                "recursion": _recursion(node) if isinstance(node, Recursion) and node.round_rows else None,
            }
            for depth, node, label in labelled(run.query.plan)
        ],
        "findings": [asdict(finding) for finding in findings(measured, estimates)],
        "hints": {
            "used": log.used,
            "unused": [{"entry": entry, "reason": reasons[entry]} for entry in log.unused],
            "syntax_error": list(log.syntax_error),
        },
        "recovery": recovery_of(run),
    }


def recovery_of(run: RunMetrics) -> Record:
    return {
        "lost_workers": run.recovery.lost_workers,
        "redone": [{"stage": stage.name, "tasks": stage.redone} for stage in run.stages if stage.redone],
        "restarts": list(run.recovery.restarts),
        "fallback": run.recovery.has_fallback,
    }


def _operator(node: Node, measured: Measurements, estimates: Estimates) -> Record:
    estimate = estimates.rows(node)
    return {
        "estimated_rows": None if estimate is None else round(estimate),
        "rows": measured.rows(node),
        "seconds": measured.seconds(node),
        "compile_seconds": measured.compile_seconds(node),
        "peak_bytes": measured.peak_bytes(node),
        "exchanged_bytes": measured.sent_bytes(node) if isinstance(node, Exchange) else 0,
        "spilled_bytes": measured.spilled_bytes(node),
        "mode": measured.mode(node).name.lower(),
        "spill_depth": measured.depth(node),
        "removed_rows": measured.removed_rows(node),
        "skew": skew(measured.partition_rows(node)),
        "changes": measured.changes(node) if isinstance(node, Join) else [],
    }


def _scan(scan: Scan, measured: Measurements) -> Record:
    return {"table": scan.table, "rows_read": measured.rows(scan), "rows_out": measured.rows_out(scan)}


def _exchange(exchange: Exchange, measured: Measurements) -> Record:
    return {"kind": exchange_kind(exchange), "rows": measured.rows(exchange), "bytes": measured.sent_bytes(exchange)}


def _join(join: Join, measured: Measurements) -> Record:
    assert join.method is not None
    partition_rows = measured.partition_rows(join)
    return {
        "type": join_type(join),
        "strategy": join.method.strategy,
        "algorithm": join.method.algorithm,
        "build_tables": tables_under(join.right),
        "build_rows": measured.build_rows(join),
        "probe_rows": measured.probe_rows(join),
        "unmatched_probe_rows": measured.unmatched_rows(join),
        "multiply_matched_probe_rows": measured.multiply_matched_rows(join),
        "filtered_rows": measured.filtered_rows(join),
        "unread_rows": measured.unread_rows(join),
        "output_rows": measured.rows(join),
        "mode": measured.mode(join).name.lower(),
        "spilled_bytes": measured.spilled_bytes(join),
        "peak_bytes": measured.peak_bytes(join),
        "changes": measured.changes(join),
        "partition_rows": partition_rows,
        "partition_seconds": [metrics.seconds for metrics in measured.of(join)],
        "skew": skew(partition_rows),
        "hot_keys": [
            {"key": key_text(key.values), "rows": key.rows, "side": side, "split": key.is_spread}
            for side, key in measured.hot_keys(join)[:_MOST_HOT_KEYS]
        ],
        "duplicated_keys": [{"key": key_text(key), "rows": rows} for key, rows in measured.duplicated_keys(join)],
    }


def _recursion(node: Recursion) -> Record:
    anchor_rows, *round_rows = node.round_rows
    return {
        "name": node.name,
        "rounds": len(round_rows),
        "rows": sum(node.round_rows),
        "anchor_rows": anchor_rows,
        "round_rows": round_rows,
        "shown_round": node.shown_round,
    }
