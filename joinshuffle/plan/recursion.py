"""These nodes describe WITH RECURSIVE:

    Recursion
      Union
        RecursionPart (ANCHOR)    runs once
        RecursionPart (TERM)      runs once in each round, and scans a `WorkTable`

Nothing moves through them, so the optimizer rewrites the anchor and the term as it would any two queries. The driver
runs the rounds, and puts a `StoredRounds` wherever their rows are read.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.node_base import Node, Renaming, Traits, Unary
from joinshuffle.plan.nodes import Scan, Union
from joinshuffle.plan.source import ColumnStatistics, Sample

_BOUNDARY = Traits(
    groups=None,
    filterable=(),
    keeps_empty=False,
    keeps_values=True,
    keeps_order=False,
    adds_rows=False,
    holds_rows=False,
    varies=False,
)


@dataclass(frozen=True)
class WorkTable:
    """This source stands for rows that a recursion has found. Its fields are named by their positions."""

    key: int  # of the recursion
    is_cumulative: bool  # It then has the rows of all rounds so far, and otherwise those of the last round.
    schema: pa.Schema
    rows: int = 1_000  # This is a guess until a round has been measured.
    width: float = 8.0

    is_counted = False
    bucket_fields = ()

    @staticmethod
    def scan(name: str, key: int, columns: Sequence[Column], is_cumulative: bool = False) -> Scan:
        fields = tuple((column, str(position)) for position, column in enumerate(columns))
        schema = pa.schema([column.result_field(field) for column, field in fields])
        return Scan(name, name, WorkTable(key, is_cumulative, schema), fields)

    def statistics(self, field: str) -> ColumnStatistics:
        return ColumnStatistics(self.width, self.distinct(field))

    def distinct(self, field: str) -> float | None:
        return self.rows

    def sample(self, fields: Sequence[str]) -> Sample | None:
        return None

    def categories(self, field: str) -> pa.Array | None:
        return None

    def partitions(self, threads: int) -> int:
        return 1


def work_table_of(node: Node) -> WorkTable | None:
    return node.source if isinstance(node, Scan) and isinstance(node.source, WorkTable) else None


def reads_work_table(plan: Node, key: int) -> bool:
    return any(table and table.key == key for table in map(work_table_of, plan.walk()))


class Role(enum.Enum):
    ANCHOR = enum.auto()
    TERM = enum.auto()
    INVARIANT = enum.auto()  # a part of the term that is the same in every round, and so runs once


@dataclass(frozen=True, eq=False)
class RecursionPart(Unary):
    """This node passes its rows on, and marks a plan that the driver runs on its own."""

    role: Role
    is_gathered: bool = False  # Its rows are then kept in one partition.

    @property
    def expressions(self) -> Sequence[Expr]:
        return ()

    def renamed(self, new: Renaming) -> Self:
        return self

    @cached_property
    def traits(self) -> Traits:
        return _BOUNDARY._replace(groups=() if self.is_gathered else None)


@dataclass(frozen=True, eq=False)
class Recursion(Unary):
    """This node is one use of a recursive CTE. All uses with one `key` have the same rows, and only one of them runs.

    Its rows are the anchor's, and those of each round of the term until a round gives none.
    """

    key: int
    name: str
    enough_rows: int | None = None  # The rounds may also stop at this many rows, since a LIMIT takes no more.
    round_rows: tuple[int, ...] = ()  # Once it has run, these are the rows of the anchor and then of each round.
    shown_round: int = 0  # Its term is then the plan of this round.
    other_tasks: int = 0  # These are the tasks of the other rounds, whose measurements are not kept.

    @property
    def union(self) -> Union:
        assert isinstance(self.child, Union)
        return self.child

    @property
    def expressions(self) -> Sequence[Expr]:
        return self.columns  # The next round may read any of them.

    def renamed(self, new: Renaming) -> Self:
        return self

    @cached_property
    def traits(self) -> Traits:
        # It counts as varying, so that a lost worker restarts the query. Dask would replay the rounds one by one.
        return _BOUNDARY._replace(keeps_values=False, adds_rows=True, varies=True)


@dataclass(frozen=True, eq=False)
class StoredRounds(Union):
    """This node reads rows that a recursion has left on the cluster, in place of the node that it `replaces`."""

    replaces: Node
