"""Describe one join for the dashboard: its totals, and the input and the state of each partition."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from joinshuffle.explain.advice.findings import describe
from joinshuffle.explain.measurements import Measurements, key_text, skew, unstaged
from joinshuffle.explain.shape import join_type
from joinshuffle.explain.underway import Underway
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join

_MOST_BARS = 125
_MOST_HOT_KEYS = 20
_MOST_NAMED_PARTITIONS = 12
_STATES = ("running", "unfinished", "done")  # A bar has the first of these that any of its partitions has.


class Partition(NamedTuple):
    rows: int
    seconds: float
    state: str


def join_snapshot(join: Join, measured: Measurements, foreseen: Measurements, underway: Underway) -> dict[str, Any]:
    """Returns the data for a join. `foreseen` adds to `measured` the counted inputs of the unfinished partitions."""
    assert join.method is not None
    partitions, rows = _partitions(join, measured, foreseen, underway), foreseen.partition_rows(join)
    done = sum(one.state == "done" for one in partitions)
    begun = [one.seconds for one in partitions if one.state != "unfinished"]
    running = [number for number, one in enumerate(partitions) if one.state == "running"]
    is_whole, mean_rows = done == len(partitions) > 0, sum(rows) / max(len(rows), 1)
    hot_keys = [
        {"key": key_text(key.values), "rows": key.rows, "side": side, "split": key.is_spread}
        for side, key in measured.hot_keys(join)[:_MOST_HOT_KEYS]
    ]

    def arrived(side: Node) -> int:
        return measured.rows(side) if not is_whole and isinstance(side := unstaged(side), Exchange) else 0

    return {
        "title": describe(join),
        "method": f"{join_type(join)}, {join.method.strategy}, {join.method.algorithm}".lower().replace("_", " "),
        "probe_rows": max(measured.probe_rows(join), arrived(join.left)),
        "build_rows": max(measured.build_rows(join), arrived(join.right)),
        "output_rows": measured.rows(join),
        "spilled_bytes": measured.spilled_bytes(join),
        "skew": skew(rows),
        "hot_keys": hot_keys,
        "changes": measured.changes(join),
        "partitions": len(partitions),
        "done": done,
        "running": len(running),
        "first_running": running[:_MOST_NAMED_PARTITIONS],
        "counted_sides": [
            name for name, side in zip(("probe", "build"), join.children, strict=True) if underway.counted(side)
        ],
        "heaviest": max(range(len(partitions)), key=lambda number: partitions[number].rows, default=None),
        "most_rows": max(rows, default=0),
        "mean_rows": mean_rows,
        "mean_seconds": sum(begun) / max(len(begun), 1),
        # Skew that was dealt with is of interest too.
        "excess_rows": max([max(rows, default=0) - mean_rows, *(key.rows for _, key in measured.hot_keys(join))]),
        "bars": bars(partitions),
    }


def _partitions(join: Join, measured: Measurements, foreseen: Measurements, underway: Underway) -> list[Partition]:
    rows = dict(zip(foreseen.partitions(join), foreseen.partition_rows(join), strict=True))
    done = dict(zip(measured.partitions(join), (task.seconds for task in measured.of(join)), strict=True))
    stage = underway.stage_of(join)
    running = stage.running if stage else {}
    return [
        Partition(
            rows.get(number, 0),
            done.get(number, running.get(number, 0.0)),
            "done" if number in done else "running" if number in running else "unfinished",
        )
        for number in range(stage.partitions if stage else max(rows, default=-1) + 1)
    ]


def bars(partitions: Sequence[Partition]) -> dict[str, list[Any]]:
    """Returns the bars of a join's charts.

    If there are many partitions, neighbours share a bar. It is as high as the largest of them, since a mean would hide
    the skew.
    """
    width = max(math.ceil(len(partitions) / _MOST_BARS), 1)
    groups = {first: partitions[first : first + width] for first in range(0, len(partitions), width)}
    return {
        "first": list(groups),
        "last": [first + len(group) - 1 for first, group in groups.items()],
        "rows": [max(one.rows for one in group) for group in groups.values()],
        "seconds": [round(max(one.seconds for one in group), 6) for group in groups.values()],
        "state": [min((one.state for one in group), key=_STATES.index) for group in groups.values()],
    }
