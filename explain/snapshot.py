"""Describe a query's state as plain data for the dashboard, bounded in size and with no credentials."""

from collections import Counter
from typing import Any

from joinshuffle.common.redaction import redacted
from joinshuffle.explain.advice.expectations import Estimates
from joinshuffle.explain.advice.findings import Finding, findings
from joinshuffle.explain.join_snapshot import join_snapshot
from joinshuffle.explain.measurements import Measurements
from joinshuffle.explain.profile import Profile
from joinshuffle.explain.shape import shape_lines
from joinshuffle.explain.underway import Underway
from joinshuffle.plan.metrics import RunMetrics

_MOST_ITEMS = {"joins": 30, "stages": 100, "findings": 5, "workers": 100}
_LONGEST_SUGGESTION = 100_000
_MOST_CHARACTERS = {
    "sql": 10_000,
    "plan": 20_000,
    "error": 2_000,
    "message": 1_000,
    "suggestion": _LONGEST_SUGGESTION,
    "trouble": 1_000,
    "recovery": 1_000,
}
_MOST_OTHER_CHARACTERS = 200


def snapshot(heading: dict[str, Any], run: RunMetrics | None, underway: Underway) -> dict[str, Any]:
    """Returns the dashboard's data for a query, which has no `run` until it has been planned.

    `heading` has its id, client, sql, state, seconds, error and trouble.
    """
    lists = _lists(run, underway) if run else {name: [] for name in _MOST_ITEMS}
    kept = {name: items[: _MOST_ITEMS[name]] for name, items in lists.items()}
    query = heading | {
        "is_waiting": underway.is_waiting,
        "recovery": Profile(run).recovery_lines() if run else [],
        "plan": "\n".join(shape_lines(run.query.plan)) if run else "",
        "joins": sorted(kept["joins"], key=lambda join: join["number"]),
        "stages": sorted(kept["stages"], key=lambda stage: (_urgency(stage), stage["number"])),
        "findings": kept["findings"],
        "workers": sorted(kept["workers"], key=lambda worker: worker["address"]),
        "omitted": {name: len(lists[name]) - len(kept[name]) for name in lists},
    }
    return {name: _publishable(value, name) for name, value in query.items()}


def _lists(run: RunMetrics, underway: Underway) -> dict[str, list[dict[str, Any]]]:
    """Returns the query's lists. Each has its most telling items first, since only the first ones are kept."""
    measured = Measurements(run)
    foreseen = underway.foreseen(measured, measured.joins)
    joins = [
        {"number": number, **join_snapshot(join, measured, foreseen, underway)}
        for number, join in enumerate(measured.joins, start=1)
    ]
    running = {stage.name: len(stage.running) for stage in underway.stages}
    stages = [
        {"number": number, "running": running.get(stage.name, 0), **vars(stage)}
        for number, stage in enumerate(run.stages)
    ]
    # Until a join has its stage, half of its input may be missing and its plan may change, so it is not judged.
    judged = underway.foreseen(measured, filter(underway.stage_of, measured.joins))
    return {
        "joins": sorted(joins, key=lambda join: -join["excess_rows"]),
        "stages": sorted(stages, key=lambda stage: (_urgency(stage), -stage["number"])),
        "findings": [_finding(finding) for finding in findings(judged, Estimates(judged))],
        "workers": _workers(measured),
    }


def _urgency(stage: dict[str, Any]) -> int:
    return 0 if stage["running"] else 1 if stage["done"] < stage["tasks"] else 2


def _finding(finding: Finding) -> dict[str, str]:
    """Returns a finding with its suggestion whole or not at all, since a changed one might give another answer."""
    text, withheld = finding.suggestion, ""
    if len(text) > _LONGEST_SUGGESTION:
        withheld = "is too long for this page"
    elif redacted(text) != text:
        withheld = "holds what may be a credential"
    elif _printable(text) != text:
        withheld = "holds characters that a page cannot show"
    return {"message": finding.message, "suggestion": "" if withheld else text, "withheld": withheld}


def _printable(text: str) -> str:
    """Returns the text without what HTML cannot carry, which is NUL and lone surrogates."""
    return text.encode(errors="replace").decode().replace("\0", "?")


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
    text, most = _printable(redacted(value)), _MOST_CHARACTERS.get(name, _MOST_OTHER_CHARACTERS)
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"
