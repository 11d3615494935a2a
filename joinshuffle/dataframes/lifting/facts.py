"""Facts are what only the data can tell. Lifting guesses those that it lacks, and is done again once they are known."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from dask.typing import Key

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.errors import Error
from joinshuffle.sources.table import Table


class StepRefused(Error):
    """A lifted step turned out not to be exact for its data. The arguments are the step's name and the reason."""

    def __str__(self) -> str:
        return f"A step is left to Dask, because {self.args[1]}."


@dataclass(frozen=True)
class Found:
    """This describes an index level or a column of an input."""

    field: str
    carrier: Carrier
    pickles: str | None = None  # the field that has them, if it needs any
    may_lack: bool = True
    has_nan: bool = False
    has_gap: bool | None = False  # Its NumPy integers have NULLs. None means that only reading them would tell.
    families: frozenset[str | None] | None = None


@dataclass(frozen=True)
class Survey:
    """A survey describes some positions of an input. Positions count the index levels first, and then the columns."""

    table: Table
    found: Mapping[int, Found | str]  # Text says why only Dask can read that position.
    partitions: int | None = None  # If the table has Dask's partitions, the field `PARTITION` numbers them.


# It runs a Dask graph, returns the values of the first keys, and leaves those of the second on the cluster.
Compute = Callable[[Mapping[Key, Any], Sequence[Key], Sequence[Key]], list[Any]]


class Input(Protocol):
    """An input is a step whose rows the plan scans."""

    @property
    def step(self) -> Step: ...

    @property
    def name(self) -> str:
        """Return the table's name in plans."""

    def guess(self) -> Survey:
        """Describe every position without reading anything."""

    def survey(self, positions: Collection[int], compute: Compute | None) -> Survey | str:
        """Describe these positions, or say why only Dask can read the input. Without `compute`, nothing may run."""


@dataclass
class Facts:
    refusals: dict[str, str] = field(default_factory=dict)  # why a step is left to Dask, by its name
    surveys: dict[tuple[type, Step], Survey] = field(default_factory=dict)  # by the input's class and step
    gaps: dict[Hashable, bool] = field(default_factory=dict)  # whether a gap causes missing values, by its name
    watched: set[Step] = field(default_factory=set)  # the steps whose partitions can change an answer
