"""Show a plan after it has run."""

import copy
import os
from typing import Any

from dask.utils import format_bytes, format_time

from joinshuffle.common.caching import cached_property
from joinshuffle.common.templating import render
from joinshuffle.explain.advice.expectations import Estimates
from joinshuffle.explain.advice.findings import Finding
from joinshuffle.explain.bar_chart import BarChart
from joinshuffle.explain.explanation import hint_log_lines
from joinshuffle.explain.measurements import Measurements
from joinshuffle.explain.plan_view import Line
from joinshuffle.explain.profile_file import write_profile
from joinshuffle.explain.profile_record import Record, record_of, recovery_of
from joinshuffle.explain.shape import RESULT_SINK
from joinshuffle.plan.hints import Hint, HintLog
from joinshuffle.plan.metrics import RunMetrics

_PARTS = ("operator", "scan", "exchange", "join", "recursion")  # of a record's line; each is a list in `to_dict`


class Profile:
    """Describes a run of a query. `str()` gives the plan as it ran, with the measurements on each line."""

    def __init__(self, run: RunMetrics | Record) -> None:
        """Takes the metrics of a run, or the record of one that was saved. All that is shown comes from the record."""
        self._run = run
        if isinstance(run, RunMetrics):
            self._measured = Measurements(run)
            self._estimates = Estimates(self._measured)

    @cached_property
    def _record(self) -> Record:
        # Most profiles are never looked at, and their findings take some work.
        return record_of(self._measured, self._estimates) if isinstance(self._run, RunMetrics) else self._run

    @property
    def seconds(self) -> float:
        return float(self._record["seconds"])

    @property
    def compile_seconds(self) -> float:
        """Returns how much of `seconds` some task spent waiting for kernels to be compiled or loaded."""
        return float(self._record["compile_seconds"])

    @property
    def result_rows(self) -> int:
        return int(self._record["result_rows"])

    @cached_property
    def findings(self) -> list[Finding]:
        """Returns the run's problems. Each has a `kind`, a `message` with the evidence, and a `suggestion` to paste."""
        return [Finding(**finding) for finding in self._record["findings"]]

    def to_dict(self) -> dict[str, Any]:
        record = self._record
        return copy.deepcopy(
            {
                **{name: record[name] for name in ("seconds", "compile_seconds", "tasks")},
                **{f"{part}s": [line[part] for line in record["lines"] if line[part]] for part in _PARTS},
                **{name: record[name] for name in ("findings", "recovery")},
            }
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the profile to a JSON file, which `js.load_profile` reads without a cluster."""
        write_profile(path, [self._record], None)

    def recovery_lines(self) -> list[str]:
        """Returns sentences that say what was redone after workers left, or none for a quiet run."""
        # The dashboard asks for these twice a second, which should not cost a whole record.
        recovery = recovery_of(self._run) if isinstance(self._run, RunMetrics) else self._run["recovery"]
        lines = [f"The query started again because {cause}." for cause in recovery["restarts"]]
        redone = [f"{_counted(stage['tasks'], 'task')} of {stage['stage']}" for stage in recovery["redone"]]
        if recovery["lost_workers"] or redone:
            fallback = "on" if recovery["fallback"] else "off"
            left = f"{_counted(recovery['lost_workers'], 'worker')} left or fell silent, and fallback is {fallback}."
            lines.append(f"{left} Redone: {', '.join(redone) or 'no task that had finished'}.")
        return lines

    def _hint_log(self) -> HintLog:
        hints = self._record["hints"]
        log = HintLog(syntax_error=hints["syntax_error"])
        for entry in hints["used"]:
            log.hints.append(hint := Hint(entry))
            log.use(hint)
        for unused in hints["unused"]:
            log.hints.append(hint := Hint(unused["entry"]))
            log.refuse(hint, unused["reason"])
        return log

    def _totals(self) -> str:
        compiling = f" ({format_time(self.compile_seconds)} of it compiling)" if self.compile_seconds else ""
        return f"{format_time(self.seconds)}{compiling}, {self._record['tasks']} tasks"

    def __str__(self) -> str:
        lines = [f"{RESULT_SINK}  [{self._totals()}]"]
        for line in self._record["lines"]:
            lines.append(
                f"{'--' * line['operator']['depth']}{line['operator']['label']}  [{', '.join(_phrases(line))}]"
            )
        lines += hint_log_lines(self._hint_log())
        lines += ["", *recovered] if (recovered := self.recovery_lines()) else []
        if self.findings:
            lines += ["", "Findings:"]
        for finding in self.findings:
            lines.append(f"  {finding.kind}: {finding.message}")
            lines += [f"    Try: {finding.suggestion}"] if finding.suggestion else []
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return render(
            "joinshuffle.explain",
            "profile.html",
            totals=self._totals(),
            findings=self.findings,
            recovery=self.recovery_lines(),
            sink=RESULT_SINK,
            lines=[_tree_line(line) for line in self._record["lines"]],
            log=self._hint_log(),
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _phrases(line: Record) -> list[str]:
    figures = line["operator"]
    expected = "" if figures["estimated_rows"] is None else f" (estimated {figures['estimated_rows']:,})"
    phrases = [f"{figures['rows']:,} rows{expected}", format_time(figures["seconds"])]
    if line["exchange"]:
        phrases.append(f"{format_bytes(figures['exchanged_bytes'])} sent")
    if figures["peak_bytes"]:
        phrases.append(f"peak {format_bytes(figures['peak_bytes'])}")
    if line["join"] or round(figures["skew"]):
        phrases.append(f"skew {figures['skew']:.0f}")
    return phrases + _remarks(line)


def _remarks(line: Record) -> list[str]:
    """Returns the phrases that only some operators have, such as a join's strategy or the bytes spilled."""
    figures, remarks = line["operator"], []
    if join := line["join"]:
        remarks += [join["strategy"], f"built {join['build_rows']:,}", _probe_phrase(join)]
    if recursion := line["recursion"]:
        remarks.append(_counted(recursion["rounds"], "round"))
        remarks.append(f"the producer below is round {recursion['shown_round']:,}, the busiest")
    if figures["removed_rows"]:
        remarks.append(f"{figures['removed_rows']:,} removed by runtime filters")
    if figures["spilled_bytes"]:
        how = f"{figures['mode']}, depth {figures['spill_depth']}"
        remarks.append(f"spilled {format_bytes(figures['spilled_bytes'])} ({how})")
    if figures["compile_seconds"]:
        remarks.append(f"its tasks also waited {format_time(figures['compile_seconds'])} for compiling")
    return [*remarks, *figures["changes"]]


def _probe_phrase(join: Record) -> str:
    """Says what became of the probe side's rows, including those that never reached the join."""
    unmatched, multiple = join["unmatched_probe_rows"], join["multiply_matched_probe_rows"]
    if unmatched is None:
        counts = "matches not counted"
    elif multiple is None:
        counts = f"{unmatched:,} of them unmatched, further matches not counted"
    else:
        counts = f"{unmatched:,} of them unmatched, {multiple:,} matched more than once"
    earlier = []
    if join["filtered_rows"]:
        earlier.append(f"its runtime filters removed {_counted(join['filtered_rows'], 'row')} without a match")
    if join["unread_rows"]:
        earlier.append(f"scans skipped {_counted(join['unread_rows'], 'row')} unread")
    return f"probed {join['probe_rows']:,} ({counts})" + (f" after {' and '.join(earlier)}" if earlier else "")


def _tree_line(line: Record) -> Line:
    figures, exchange = line["operator"], line["exchange"]["kind"] if line["exchange"] else ""
    cells = figures | {"chart": BarChart(line["partition_rows"]) if len(line["partition_rows"]) > 1 else None}
    return Line(figures["depth"], exchange, figures["label"], ", ".join(_remarks(line)), cells, figures["seconds"])
