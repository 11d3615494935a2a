"""What tasks measure. Execution writes these, and explain reads them."""

import enum
from dataclasses import dataclass, field

from joinshuffle.plan.nodes import Query


class Mode(enum.IntEnum):
    """How far an operator had to go for want of memory."""

    IN_MEMORY = 0
    GRACE = 1
    RECURSIVE = 2
    BAILOUT = 3


@dataclass
class OperatorMetrics:
    """One node, in one task."""

    rows: int = 0
    seconds: float = 0.0  # its own, without its inputs'
    read_rows: int = 0  # of a scan, before its filters
    removed_rows: int = 0  # by runtime filters
    build_rows: int = 0
    probe_rows: int = 0
    peak_bytes: int = 0
    spilled_bytes: int = 0
    mode: Mode = Mode.IN_MEMORY
    depth: int = 0  # rounds of partitioning
    reversals: int = 0  # spilled pairs whose probe side built


@dataclass
class TaskMetrics:
    partition: int
    worker: str
    root_id: int  # the top node of its fragment
    seconds: float = 0.0
    sent_rows: int = 0
    sent_bytes: int = 0
    operators: dict[int, OperatorMetrics] = field(default_factory=dict)  # by node id


@dataclass(frozen=True)
class RunMetrics:
    """A finished run. A task that ran twice is in `tasks` once."""

    planned: Query  # as `explain` shows it
    query: Query  # as it ran
    tasks: list[TaskMetrics]
    seconds: float
