"""Describe a query's state as plain data for the dashboard, bounded in size and with no credentials."""

import math
from collections import Counter
from typing import Any

from joinshuffle.common.redaction import redacted
from joinshuffle.explain.advice.findings import describe
from joinshuffle.explain.measurements import Measurements
from joinshuffle.explain.profile import Profile
from joinshuffle.explain.shape import shape_lines
from joinshuffle.plan.metrics import RunMetrics

_MOST_BARS = 125
_MOST_ITEMS = {"joins": 30, "stages": 100, "findings": 5, "workers": 100}
_MOST_CHARACTERS = {
    "sql": 10_000,
    "plan": 20_000,
    "error": 2_000,
    "message": 1_000,
    "trouble": 1_000,
    "recovery": 1_000,
}
_MOST_OTHER_CHARACTERS = 200


def snapshot(run: RunMetrics, state: str, error: str = "") -> dict[str, Any]:
    """Returns the dashboard's data for a run, which counts only the tasks that have finished.

    `state` is running, finished, failed or cancelled.
    """
    whole = Profile(run)
    measured, profile = whole._measured, whole.to_dict()
    joins = [
        {"number": number, "title": describe(node), **_join(figures, measured.partitions(node))}
        for number, (node, figures) in enumerate(zip(measured.joins, profile["joins"], strict=True), start=1)
    ]
    # Each list has its most telling items first, since only the first ones are kept.
    lists = {
        "joins": sorted(joins, key=lambda join: -join["excess_rows"]),
        "stages": [{"name": stage.name, "tasks": stage.tasks, "done": stage.done} for stage in reversed(run.stages)],
        "findings": profile["findings"],
        "workers": _workers(measured),
    }
    kept = {name: items[: _MOST_ITEMS[name]] for name, items in lists.items()}
    query = {
        "id": run.query_id,
        "sql": run.query.text,
        "state": state,
        "error": error,
        "trouble": run.recovery.trouble if state == "running" else "",
        "recovery": whole.recovery_lines(),
        "seconds": run.seconds,
        "plan": "\n".join(shape_lines(run.query.plan)),
        "joins": sorted(kept["joins"], key=lambda join: join["number"]),
        "stages": kept["stages"][::-1],
        "findings": kept["findings"],
        "workers": sorted(kept["workers"], key=lambda worker: worker["address"]),
        "omitted": {name: len(lists[name]) - len(kept[name]) for name in lists},
    }
    return {name: _publishable(value, name) for name, value in query.items()}


def waiting_snapshot(
    query_id: str, sql: str, seconds: float, state: str, trouble: str = "", error: str = ""
) -> dict[str, Any]:
    """Returns the dashboard's data for a query that has no plan yet, since the cluster has no worker to plan for."""
    query = {"id": query_id, "sql": sql, "state": state, "error": error, "trouble": trouble, "seconds": seconds}
    nothing = {
        "plan": "",
        "recovery": [],
        "omitted": dict.fromkeys(_MOST_ITEMS, 0),
        **{name: [] for name in _MOST_ITEMS},
    }
    return {name: _publishable(value, name) for name, value in (query | nothing).items()}


def _join(figures: dict[str, Any], partitions: list[int]) -> dict[str, Any]:
    rows, seconds = figures["partition_rows"], figures["partition_seconds"]
    mean_rows = sum(rows) / max(len(rows), 1)
    copied = ("probe_rows", "build_rows", "output_rows", "spilled_bytes", "skew", "hot_keys", "changes")
    return {name: figures[name] for name in copied} | {
        "method": f"{figures['type']}, {figures['strategy']}, {figures['algorithm']}".lower().replace("_", " "),
        "partitions": len(partitions),
        "mean_rows": mean_rows,
        "mean_seconds": sum(seconds) / max(len(seconds), 1),
        # Skew that was dealt with is of interest too.
        "excess_rows": max([max(rows, default=0) - mean_rows, *(key["rows"] for key in figures["hot_keys"])]),
        "bars": bars(partitions, rows, seconds),
    }


def bars(partitions: list[int], rows: list[int], seconds: list[float]) -> dict[str, list[float]]:
    """Returns the bars of a join's charts.

    If there are many partitions, neighbours share a bar. It is as high as the largest of them, since a mean would hide
    the skew.
    """
    width = max(math.ceil(len(partitions) / _MOST_BARS), 1)
    groups = [slice(start, start + width) for start in range(0, len(partitions), width)]
    return {
        "first": [partitions[group][0] for group in groups],
        "last": [partitions[group][-1] for group in groups],
        "rows": [max(rows[group]) for group in groups],
        "seconds": [round(max(seconds[group]), 6) for group in groups],
    }


def _workers(measured: Measurements) -> list[dict[str, Any]]:
    """Returns the bytes that each worker sent, received and spilled, with the busiest worker first."""
    workers: dict[str, Counter[str]] = {}
    for task in measured.run.tasks:
        spilled = sum(metrics.spilled_bytes for key, metrics in task.operators.items() if key in measured.node_ids)
        figures = {"sent_bytes": task.sent_bytes, "received_bytes": task.received_bytes, "spilled_bytes": spilled}
        workers.setdefault(task.worker, Counter()).update(figures)
    return [{"address": name, **workers[name]} for name in sorted(workers, key=lambda name: -workers[name].total())]


def _publishable(value: Any, name: str) -> Any:
    """Returns the value with all its text redacted and cut to length.

    Text is redacted before it is cut, since half a URL might not show where its password ends.
    """
    if isinstance(value, dict):
        return {key: _publishable(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_publishable(item, name) for item in value]
    if not isinstance(value, str):
        return value
    text, most = redacted(value), _MOST_CHARACTERS.get(name, _MOST_OTHER_CHARACTERS)
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"
