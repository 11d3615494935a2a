"""Tasks record their measurements in these types. Execution writes them, and EXPLAIN reads them."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from joinshuffle.plan.nodes import Query
from joinshuffle.plan.skew import HotKey


class Mode(enum.IntEnum):
    """The mode says how far an operator fell back to disk for lack of memory. `spilling_join` describes each one."""

    IN_MEMORY = 0
    GRACE = 1
    RECURSIVE = 2
    BAILOUT = 3


@dataclass(frozen=True)
class Matches:
    """This says how many of a join's probe rows matched at all, and how many more than once. None is not known."""

    matched: int | None = 0
    multiple: int | None = 0
    # If a hot key of the build side was split, every task has copies of its probe rows. They are not counted above,
    # but here: a byte for each copy with its matches in this task, up to 2, compressed with zlib.
    of_copies: bytes = b""
    sharing_tasks: int = 0  # the tasks that have those copies

    def __add__(self, other: Matches) -> Matches:
        return Matches(
            None if self.matched is None or other.matched is None else self.matched + other.matched,
            None if self.multiple is None or other.multiple is None else self.multiple + other.multiple,
            self.of_copies or other.of_copies,
        )


@dataclass(frozen=True)
class KeyOutput:
    """This says about how many rows the most productive keys of a join gave."""

    rows: Counter[int] = field(default_factory=Counter)  # by the key's hash
    values: Mapping[int, tuple[Any, ...]] = field(default_factory=dict)  # of the first few
    matched_keys: int = 0  # At least so many keys gave rows.

    def __add__(self, other: KeyOutput) -> KeyOutput:
        matched_keys = max(self.matched_keys, other.matched_keys)
        return KeyOutput(self.rows + other.rows, {**self.values, **other.values}, matched_keys)


@dataclass
class OperatorMetrics:
    """These are the measurements of one node in one task."""

    rows: int = 0
    seconds: float = 0.0  # its own, without its inputs' and without compiling
    compile_seconds: float = 0.0
    read_rows: int = 0  # of a scan, before its filters
    removed_rows: Counter[int] = field(default_factory=Counter)  # by the id of the join whose runtime filter did it
    build_rows: int = 0
    probe_rows: int = 0
    skipped_probe: bool = False  # The build side alone showed that the join would give no rows.
    matches: Matches | None = None  # of a join that ran to its end
    copied_rows: int = 0  # extra copies of the rows that match a hot key
    hot_keys: list[tuple[str, HotKey]] = field(default_factory=list)  # of a join's sides that no exchange watched
    peak_bytes: int = 0
    spilled_bytes: int = 0
    mode: Mode = Mode.IN_MEMORY
    depth: int = 0  # rounds of partitioning
    reversals: int = 0  # spilled pairs whose probe side built
    key_output: KeyOutput | None = None

    def absorb(self, part: OperatorMetrics) -> None:
        """Adds the costs of an operator that did part of this one's work."""
        self.seconds += part.seconds
        self.compile_seconds += part.compile_seconds
        self.spilled_bytes += part.spilled_bytes
        self.reversals += part.reversals
        self.peak_bytes, self.depth = max(self.peak_bytes, part.peak_bytes), max(self.depth, part.depth)
        self.mode = max(self.mode, part.mode)
        if part.key_output:
            self.key_output = part.key_output + (self.key_output or KeyOutput())

    def after(self, earlier: OperatorMetrics) -> OperatorMetrics:
        """Returns these metrics with the costs of an earlier stage of the same operator."""
        return replace(
            self,
            seconds=self.seconds + earlier.seconds,
            compile_seconds=self.compile_seconds + earlier.compile_seconds,
            spilled_bytes=self.spilled_bytes + earlier.spilled_bytes,
            peak_bytes=max(self.peak_bytes, earlier.peak_bytes),
            mode=max(self.mode, earlier.mode),
            depth=max(self.depth, earlier.depth),
        )


def first_stage_id(node_id: int) -> int:
    """Returns the id under which a node that runs in two stages has the metrics of the first."""
    return -1 - node_id


@dataclass
class Tally:
    """A tally describes the rows that one task has materialized, for those who read them by position."""

    batch_rows: list[int] = field(default_factory=list)
    is_in_order: bool = True
    ends: Any = None  # a `Block` with the sort keys of the first and the last row
    place_rows: Counter[int] = field(default_factory=Counter)  # by the partition of the result that they must be in
    fingerprint: int = 0


@dataclass
class TaskMetrics:
    stage: str
    partition: int
    worker: str
    root_id: int  # the top node of its fragment
    seconds: float = 0.0
    sent_rows: int = 0
    sent_bytes: int = 0
    received_bytes: int = 0
    hot_keys: list[HotKey] = field(default_factory=list)  # among the rows that it sent
    operators: dict[int, OperatorMetrics] = field(default_factory=dict)  # by node id
    tally: Tally | None = None
    compile_spans: list[tuple[float, float]] = field(default_factory=list)  # when compiling held it up, by the clock
    file_copies: list[Any] = field(default_factory=list)  # that it read in place of the client's own files


@dataclass
class StageProgress:
    name: str
    tasks: int
    done: int = 0
    redone: int = 0  # the runs of tasks that had finished before


@dataclass(frozen=True)
class Recovery:
    """This says what the workers' faults have meant for a run, apart from its stages that were redone."""

    lost_workers: int = 0
    restarts: tuple[str, ...] = ()  # why each earlier attempt at the whole query was given up
    has_fallback: bool = False
    trouble: str = ""  # which workers take no tasks at present


@dataclass(frozen=True)
class RunMetrics:
    """These are the measurements of a run so far. A task that ran twice is in `tasks` once."""

    query_id: str
    settings: Mapping[str, Any]
    planned: Query  # as `explain` shows it
    query: Query  # as it ran
    tasks: list[TaskMetrics]
    stages: list[StageProgress]
    seconds: float
    recovery: Recovery = Recovery()
