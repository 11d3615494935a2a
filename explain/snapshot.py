"""A query's state as plain data, for the dashboard."""

from collections import Counter
from typing import Any

from joinshuffle.explain.findings import describe
from joinshuffle.explain.measurements import Measurements
from joinshuffle.explain.profile import Profile
from joinshuffle.explain.shape import shape_lines
from joinshuffle.plan.metrics import RunMetrics
from joinshuffle.plan.nodes import Join


def snapshot(run: RunMetrics, state: str, error: str = "") -> dict[str, Any]:
    """`state` is running, finished, failed or cancelled. Of a running query, the tasks that have finished count."""
    measured, profile = Measurements(run), Profile(run).to_dict()
    joins = [node for _, node in measured.outline if isinstance(node, Join)]
    workers: dict[str, Counter[str]] = {}
    for task in run.tasks:
        spilled = sum(metrics.spilled_bytes for key, metrics in task.operators.items() if key in measured.node_ids)
        figures = {"sent_bytes": task.sent_bytes, "received_bytes": task.received_bytes, "spilled_bytes": spilled}
        workers.setdefault(task.worker, Counter()).update(figures)
    return {
        "id": run.query_id,
        "sql": run.query.text,
        "state": state,
        "error": error,
        "seconds": run.seconds,
        "plan": shape_lines(run.query.plan),
        "stages": [{"name": stage.name, "tasks": stage.tasks, "done": stage.done} for stage in run.stages],
        "joins": [
            figures | {"title": describe(join), "partitions": measured.partitions(join)}
            for join, figures in zip(joins, profile["joins"], strict=True)
        ],
        "findings": profile["findings"],
        "workers": {address: dict(figures) for address, figures in workers.items()},
    }
