"""What tasks measure. Execution writes these, and explain reads them."""

from dataclasses import dataclass, field

from joinshuffle.plan.nodes import Query


@dataclass
class OperatorMetrics:
    """One node, in one task."""

    rows: int = 0
    seconds: float = 0.0  # its own, without its inputs'
    read_rows: int = 0  # of a scan, before its filters
    build_rows: int = 0
    probe_rows: int = 0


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

    query: Query  # the plan as it ran
    tasks: list[TaskMetrics]
    seconds: float
