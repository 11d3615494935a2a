"""Plan nodes.

The binder builds a tree of them and the optimizer rewrites it. The planner then makes the same tree physical: it gives
each join a method, splits aggregates, sorts and limits into phases, and puts exchanges in.
A node keeps its `id` through `dataclasses.replace`, which is how measurements find their way back to it.
No node, and no column id, is produced in two places of one tree.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.distribution import Distribution, Hashed
from joinshuffle.plan.expressions import Column, Expr, SortKey
from joinshuffle.plan.hints import Hint, HintLog
from joinshuffle.plan.skew import HotKey, SkewWatch
from joinshuffle.plan.source import Source
from joinshuffle.plan.types import is_ordered, logical_type

_node_ids = itertools.count()


def new_node_id() -> int:
    return next(_node_ids)


@dataclass(frozen=True, eq=False)
class Node:
    id: int = field(default_factory=new_node_id, kw_only=True)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        raise TypeError(f"{type(self).__name__} does not say what its columns are")

    @cached_property
    def column_set(self) -> frozenset[Column]:
        return frozenset(self.columns)

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    def with_children(self, children: Sequence[Node]) -> Self:
        return self

    def map_children(self, rewrite: Callable[[Node], Node]) -> Self:
        children = tuple([rewrite(child) for child in self.children])
        return self if children == self.children else self.with_children(children)

    def walk(self) -> Iterator[Node]:
        """This node and all below it, parent first."""
        pending: list[Node] = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))


@dataclass(frozen=True, eq=False)
class Unary(Node):
    child: Node

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.child.columns

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.child,)

    def with_children(self, children: Sequence[Node]) -> Self:
        return replace(self, child=children[0])


@dataclass(frozen=True)
class RuntimeFilter:
    """Rows of a scan whose `probe_key` is no `build_key` of that join's build side may be left out."""

    join_id: int
    position: int  # among the join's keys
    build_key: Expr
    probe_key: Expr
    passing: float  # the share of rows that is expected to pass

    @property
    def name(self) -> tuple[int, int]:
        return self.join_id, self.position


@dataclass(frozen=True, eq=False)
class Nary(Node):
    inputs: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.inputs

    def with_children(self, children: Sequence[Node]) -> Self:
        return replace(self, inputs=tuple(children))


@dataclass(frozen=True, eq=False)
class Scan(Node):
    table: str  # as registered
    alias: str
    source: Source
    fields: tuple[tuple[Column, str], ...]  # each column, and its name in the source
    partitions: int = 1
    filters: tuple[RuntimeFilter, ...] = ()

    @staticmethod
    def of(table: str, alias: str, source: Source) -> Scan:
        """Of every field, as new columns."""

        def column(field: pa.Field) -> Column:
            categories = source.categories(field.name) if pa.types.is_dictionary(field.type) else None
            return Column(field.name, logical_type(field), alias, field.type, categories, is_ordered(field.type))

        return Scan(table, alias, source, tuple((column(field), field.name) for field in source.schema))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.fields)

    @property
    def bucket_columns(self) -> tuple[Column, ...]:
        """What the table is bucketed on, if it is, and if all of that is read."""
        by_field, keys = {name: column for column, name in self.fields}, self.source.bucket_fields
        return tuple(by_field[key] for key in keys) if by_field.keys() >= set(keys) else ()


@dataclass(frozen=True, eq=False)
class Values(Node):
    """Rows that the plan itself holds; with no rows, the empty relation."""

    arrays: tuple[tuple[Column, pa.Array], ...]
    rows: int

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.arrays)


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    conditions: tuple[Expr, ...]  # all must be true


@dataclass(frozen=True, eq=False)
class Project(Unary):
    """A column passes through as `(column, column)`. Any other item defines a new column."""

    items: tuple[tuple[Column, Expr], ...]

    @staticmethod
    def adding(child: Node, *items: tuple[Column, Expr]) -> Project:
        """All the child's columns, and then these."""
        return Project(child, (*((column, column) for column in child.columns), *items))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.items)


class JoinKind(enum.Enum):
    """Values are the labels of the shape plan. A cross join is an inner join with no conditions."""

    INNER = "INNER_JOIN"
    LEFT = "LEFT_OUTER_JOIN"
    RIGHT = "RIGHT_OUTER_JOIN"
    FULL = "FULL_OUTER_JOIN"
    LEFT_SEMI = "LEFT_SEMI_JOIN"
    RIGHT_SEMI = "RIGHT_SEMI_JOIN"
    LEFT_ANTI = "LEFT_ANTI_JOIN"
    RIGHT_ANTI = "RIGHT_ANTI_JOIN"
    # Every row of that side, with the join's `mark`: whether it has a match. The mark is never NULL.
    LEFT_MARK = "LEFT_MARK_JOIN"
    RIGHT_MARK = "RIGHT_MARK_JOIN"
    # NOT IN. Its one condition is an equality that reads both sides.
    LEFT_NULL_AWARE_ANTI = "NULL_AWARE_LEFT_ANTI_JOIN"
    # The nearest match only. Its conditions are equalities between the sides, and last one inequality between them.
    ASOF = "ASOF_INNER_JOIN"
    ASOF_LEFT = "ASOF_LEFT_OUTER_JOIN"

    @property
    def is_pairwise(self) -> bool:
        """Whether two rows alone decide if they match. In NOT IN and ASOF, the right side's other rows count too.

        Only a pairwise join may swap its sides, or have a condition or a filter on its right side moved.
        """
        return self not in (JoinKind.LEFT_NULL_AWARE_ANTI, JoinKind.ASOF, JoinKind.ASOF_LEFT)

    @property
    def mirrored(self) -> JoinKind:
        """The kind that gives the same rows once the sides are swapped."""
        assert self.is_pairwise
        side, _, rest = self.name.partition("_")
        other = {"LEFT": "RIGHT", "RIGHT": "LEFT"}.get(side, side)
        return JoinKind[f"{other}_{rest}" if rest else other]

    @property
    def emits_left(self) -> bool:
        """Whether the left side's columns are in the output."""
        return not self.name.startswith("RIGHT_")

    @property
    def emits_right(self) -> bool:
        return not self.name.startswith("LEFT_")

    @property
    def keeps_unmatched_left(self) -> bool:
        return self in (
            JoinKind.LEFT,
            JoinKind.FULL,
            JoinKind.LEFT_ANTI,
            JoinKind.LEFT_MARK,
            JoinKind.LEFT_NULL_AWARE_ANTI,
            JoinKind.ASOF_LEFT,
        )

    @property
    def keeps_unmatched_right(self) -> bool:
        return self in (JoinKind.RIGHT, JoinKind.FULL, JoinKind.RIGHT_ANTI, JoinKind.RIGHT_MARK)


@dataclass(frozen=True)
class JoinKey:
    """An equality between the two sides, which have the same type."""

    left: Expr
    right: Expr
    null_safe: bool = False

    def mirrored(self) -> JoinKey:
        return JoinKey(self.right, self.left, self.null_safe)


@dataclass(frozen=True)
class Bound:
    """An inequality between the sides: `build` is below `probe` if `is_upper`, and above it if not."""

    probe: Expr
    build: Expr
    is_upper: bool
    is_strict: bool

    def mirrored(self) -> Bound:
        return Bound(self.build, self.probe, not self.is_upper, self.is_strict)


@dataclass(frozen=True)
class KeySplit:
    """The hashes of `keys` whose rows are spread over all partitions, on each side."""

    keys: tuple[JoinKey, ...]
    probe_hashes: frozenset[int]
    build_hashes: frozenset[int]


@dataclass(frozen=True)
class JoinMethod:
    """How a join runs: the left side probes and the right side builds."""

    strategy: str
    algorithm: str
    keys: tuple[JoinKey, ...]
    residual: tuple[Expr, ...]
    bounds: tuple[Bound, ...]  # those of the residual that the algorithm searches by
    reason: str
    expected_bytes: float  # the memory that one task's build side should need
    split: KeySplit | None = None
    cost: float = 0.0  # of the strategy, in bytes moved
    is_copy: Column | None = None  # true in the rows of a side that other tasks have too, and so are not unmatched here


@dataclass(frozen=True, eq=False)
class Join(Node):
    kind: JoinKind
    left: Node
    right: Node
    conditions: tuple[Expr, ...]  # all must be true
    hints: tuple[Hint, ...] = ()
    mark: Column | None = None
    method: JoinMethod | None = None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        left = self.left.columns if self.kind.emits_left else ()
        return left + (self.right.columns if self.kind.emits_right else ()) + ((self.mark,) if self.mark else ())

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.left, self.right)

    def with_children(self, children: Sequence[Node]) -> Self:
        return replace(self, left=children[0], right=children[1])

    def mirrored(self) -> Join:
        """The same rows, with the sides swapped."""
        method = self.method
        if method is not None:
            keys, bounds = tuple(k.mirrored() for k in method.keys), tuple(b.mirrored() for b in method.bounds)
            method = replace(method, keys=keys, bounds=bounds, split=None)
        hints = tuple(hint.mirrored() for hint in self.hints)
        return replace(self, kind=self.kind.mirrored, left=self.right, right=self.left, hints=hints, method=method)


class Phase(enum.Enum):
    WHOLE = "whole"  # not split, or not yet
    LOCAL = "local"  # on each partition, before an exchange
    GLOBAL = "global"  # on what the local phase gave


@dataclass(frozen=True)
class Measure:
    """One aggregate. `function` is count, sum, min, max or moments; the binder writes the others with these.

    count gives BIGINT, and counts rows if it has no argument. sum takes DOUBLE and gives DOUBLE, or takes an integer
    or a decimal and gives DECIMAL(38, its scale). min and max take any comparable type and give it.
    moments takes DOUBLE and gives `types.MOMENTS`.
    """

    column: Column
    function: str
    argument: Column | None


@dataclass(frozen=True, eq=False)
class Aggregate(Unary):
    """Keys pass through under their own ids. DISTINCT has no measures. With no keys there is always one row."""

    keys: tuple[Column, ...]
    measures: tuple[Measure, ...]
    phase: Phase = Phase.WHOLE
    by_sorting: bool = False

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.keys + tuple(measure.column for measure in self.measures)


@dataclass(frozen=True, eq=False)
class Sort(Unary):
    """Order holds through the projections, filters and limits above it. With a limit, this is a top-N."""

    keys: tuple[SortKey, ...]
    limit: int | None = None
    phase: Phase = Phase.WHOLE


@dataclass(frozen=True, eq=False)
class Limit(Unary):
    count: int | None
    offset: int = 0
    phase: Phase = Phase.WHOLE


@dataclass(frozen=True, eq=False)
class GroupLimit(Unary):
    """A limit on each group, as a correlated LIMIT needs. `order` leaves no tie between rows that can be told apart."""

    groups: tuple[Column, ...]
    order: tuple[SortKey, ...]
    count: int | None
    offset: int = 0
    phase: Phase = Phase.WHOLE

    @property
    def keys(self) -> tuple[Column, ...]:
        return (*self.groups, *(key.column for key in self.order))


@dataclass(frozen=True, eq=False)
class OneRow(Unary):
    """A scalar subquery's rows. No row becomes a row of NULLs, and a second row is an error."""


@dataclass(frozen=True, eq=False)
class Union(Nary):
    """All rows of all inputs. Each input has its `sources`: for each output, a column of the same type."""

    outputs: tuple[Column, ...]
    sources: tuple[tuple[Column, ...], ...]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs


@dataclass(frozen=True, eq=False)
class Shared(Unary):
    """One use of a CTE. All uses with the same `key` have the same rows, with `outputs` that correspond in order.

    Each has its own copy of the plan, so dropping this node is always right. While it stands, nothing may move
    through it, and only one of the copies runs.
    """

    key: int
    name: str
    outputs: tuple[Column, ...]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs


@dataclass(frozen=True, eq=False)
class Hinted(Unary):
    """A table that hints name. It stays one relation until the joins are ordered, and they then move to its join."""

    hints: tuple[Hint, ...]


@dataclass(frozen=True, eq=False)
class Exchange(Unary):
    target: Distribution
    watch: SkewWatch | None = None


@dataclass(frozen=True, eq=False)
class Staged(Node):
    """A part of the plan that has run. Its rows wait on the cluster, and the rest is planned again around it."""

    origin: Node
    rows: int
    nbytes: int
    hot_keys: tuple[HotKey, ...] = ()
    is_reuse: bool = False  # of rows that ran for another use of a CTE

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.origin.columns


@dataclass(frozen=True, eq=False)
class Query:
    """A plan, and the name under which each result column leaves it. A column may leave more than once."""

    plan: Node
    outputs: tuple[tuple[str, Column], ...]
    hint_log: HintLog = field(default_factory=HintLog)
    placement: Hashed | None = None  # where the result must end up
    text: str = ""  # for people
    settings: Mapping[str, Any] = field(default_factory=dict)  # from SET_VAR, checked; they beat the session's
    unhinted: Query | None = None  # the physical plan that it would have had, if a hint was used

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([column.result_field(name) for name, column in self.outputs])


def tables_under(root: Node) -> list[str]:
    """The registered names of the tables that its rows come from."""
    names: list[str] = []
    for node in root.walk():
        names += (
            [node.table] if isinstance(node, Scan) else tables_under(node.origin) if isinstance(node, Staged) else []
        )
    return list(dict.fromkeys(names))
