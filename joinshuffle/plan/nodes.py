"""These are the kinds of plan node. `node_base` says what each must declare; `join_terms` describes a join.

The binder builds a tree of them and the optimizer rewrites it. The planner then makes the same tree physical: it gives
each join a method, splits aggregates, sorts and limits into phases, and puts exchanges in.
A node keeps its `id` through `dataclasses.replace`, which is how measurements find their way back to it.
No node, and no column id, is produced in two places of one tree.
"""

from __future__ import annotations

import enum
import uuid
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.distribution import Distribution, Hashed, Ranged
from joinshuffle.plan.expressions import Column, Expr, SortKey, substitute
from joinshuffle.plan.hints import Hint, HintLog
from joinshuffle.plan.join_terms import JoinKind, JoinMethod
from joinshuffle.plan.node_base import Nary, Node, Renaming, Traits, Unary, new_node_id
from joinshuffle.plan.skew import HotKey, SkewWatch
from joinshuffle.plan.source import Source
from joinshuffle.plan.types import is_ordered, logical_type


def _row_by_row(filterable: tuple[Column, ...]) -> Traits:
    """Returns the traits of a node that passes or drops each row as it comes."""
    return Traits(
        groups=None,
        filterable=filterable,
        keeps_empty=True,
        keeps_values=True,
        keeps_order=True,
        adds_rows=False,
        holds_rows=False,
        varies=False,
    )


def _each(columns: tuple[Column, ...], new: Renaming) -> tuple[Column, ...]:
    return tuple(new[column] for column in columns)


@dataclass(frozen=True)
class RuntimeFilter:
    """A runtime filter lets a scan drop rows whose `probe_key` equals no `build_key` of a join's build side."""

    join_id: int
    position: int  # among the join's keys that can have a filter
    build_key: Expr
    probe_key: Expr
    passing: float  # the share of rows that is expected to pass
    expected: tuple[int, int] | None = None  # about the least and the greatest key; it may be wrong

    @property
    def name(self) -> tuple[int, int]:
        return self.join_id, self.position


@dataclass(frozen=True, eq=False)
class Scan(Node):
    table: str  # as registered
    alias: str
    source: Source
    fields: tuple[tuple[Column, str], ...]  # each column, and its name in the source
    partitions: int = 1
    filters: tuple[RuntimeFilter, ...] = ()
    written_id: int = field(default_factory=new_node_id)  # Copies keep it, so it leads back to the query's text.
    is_registered: bool = False  # SQL can read the source by the name `table`.

    @staticmethod
    def of(table: str, alias: str, source: Source) -> Scan:
        """Returns a scan of every field, each as a new column."""

        def column(field: pa.Field) -> Column:
            categories = source.categories(field.name) if pa.types.is_dictionary(field.type) else None
            return Column(field.name, logical_type(field), alias, field.type, categories, is_ordered(field.type))

        return Scan(table, alias, source, tuple((column(field), field.name) for field in source.schema))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.fields)

    @property
    def bucket_columns(self) -> tuple[Column, ...]:
        """Returns the columns that the table is bucketed on, or () unless it is bucketed and all of them are read."""
        by_field, keys = {name: column for column, name in self.fields}, self.source.bucket_fields
        return tuple(by_field[key] for key in keys) if by_field.keys() >= set(keys) else ()

    @property
    def expressions(self) -> Sequence[Expr]:
        return ()

    def renamed(self, new: Renaming) -> Self:
        return replace(self, fields=tuple((new[column], name) for column, name in self.fields))


@dataclass(frozen=True, eq=False)
class Values(Node):
    """This node holds its rows in the plan itself. With no rows, it is the empty relation."""

    arrays: tuple[tuple[Column, pa.Array], ...]
    rows: int

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.arrays)

    @property
    def expressions(self) -> Sequence[Expr]:
        return ()

    def renamed(self, new: Renaming) -> Self:
        return replace(self, arrays=tuple((new[column], array) for column, array in self.arrays))


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    conditions: tuple[Expr, ...]  # all must be true

    @property
    def expressions(self) -> Sequence[Expr]:
        return self.conditions

    def renamed(self, new: Renaming) -> Self:
        return replace(self, conditions=tuple(substitute(condition, new) for condition in self.conditions))

    @cached_property
    def traits(self) -> Traits:
        return _row_by_row(self.columns)


@dataclass(frozen=True, eq=False)
class Project(Unary):
    """A projection computes each column from an expression.

    The item `(column, column)` passes a column through, and any other item defines a new column.
    """

    items: tuple[tuple[Column, Expr], ...]

    @staticmethod
    def adding(child: Node, *items: tuple[Column, Expr]) -> Project:
        """Returns a projection of all the child's columns, followed by these items."""
        return Project(child, (*((column, column) for column in child.columns), *items))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.items)

    @property
    def expressions(self) -> Sequence[Expr]:
        return [value for _, value in self.items]

    def renamed(self, new: Renaming) -> Self:
        return replace(self, items=tuple((new[column], substitute(value, new)) for column, value in self.items))

    @cached_property
    def traits(self) -> Traits:
        return _row_by_row(tuple(column for column, value in self.items if column == value))


@dataclass(frozen=True, eq=False)
class Join(Node):
    kind: JoinKind
    left: Node
    right: Node
    conditions: tuple[Expr, ...]  # all must be true
    hints: tuple[Hint, ...] = ()
    mark: Column | None = None
    method: JoinMethod | None = None
    only_thins: bool = False  # This semi join drops only rows that a later join with the same keys would drop.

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
        """Returns the join that gives the same rows with its sides swapped."""
        method = self.method
        if method is not None:
            keys, bounds = tuple(k.mirrored() for k in method.keys), tuple(b.mirrored() for b in method.bounds)
            method = replace(method, keys=keys, bounds=bounds, split=None)
        hints = tuple(hint.mirrored() for hint in self.hints)
        return replace(self, kind=self.kind.mirrored, left=self.right, right=self.left, hints=hints, method=method)

    @property
    def expressions(self) -> Sequence[Expr]:
        return self.conditions

    def renamed(self, new: Renaming) -> Self:
        conditions = tuple(substitute(condition, new) for condition in self.conditions)
        return replace(self, conditions=conditions, mark=self.mark and new[self.mark])


class Phase(enum.Enum):
    WHOLE = "whole"  # not split, or not yet
    LOCAL = "local"  # on each partition, before an exchange
    GLOBAL = "global"  # on what the local phase gave

    def groups(self, keys: tuple[Column, ...]) -> tuple[Column, ...] | None:
        """Returns the `groups` trait of a node in this phase: a local phase takes whichever rows its partition has."""
        return None if self is Phase.LOCAL else keys


@dataclass(frozen=True)
class Measure:
    """A measure is one aggregate call, which gives a value for each group.

    `function` is its name in `expressions.aggregates`, which says what arguments it takes.
    """

    column: Column
    function: str
    argument: Column | None
    further_arguments: tuple[Column, ...] = ()

    @staticmethod
    def of(column: Column, function: str, arguments: tuple[Column, ...]) -> Measure:
        return Measure(column, function, arguments[0] if arguments else None, arguments[1:])

    @property
    def arguments(self) -> tuple[Column, ...]:
        return (self.argument, *self.further_arguments) if self.argument else ()

    @property
    def is_rounded(self) -> bool:
        """Tells whether the order of the rows may change the result's last digits, as for any float but MIN or MAX."""
        return self.function not in ("min", "max") and _has_floats(self.column.type)


def _has_floats(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or any(_has_floats(kind.field(n).type) for n in range(kind.num_fields))


@dataclass(frozen=True, eq=False)
class Aggregate(Unary):
    """This node is GROUP BY, or DISTINCT if it has no measures.

    Keys pass through under their own ids. With no keys, it always gives one row.
    """

    keys: tuple[Column, ...]
    measures: tuple[Measure, ...]
    phase: Phase = Phase.WHOLE
    by_sorting: bool = False

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.keys + tuple(measure.column for measure in self.measures)

    @property
    def expressions(self) -> Sequence[Expr]:
        if self.phase is Phase.GLOBAL:
            return self.columns
        return (*self.keys, *(argument for measure in self.measures for argument in measure.arguments))

    def renamed(self, new: Renaming) -> Self:
        measures = tuple(Measure.of(new[m.column], m.function, _each(m.arguments, new)) for m in self.measures)
        return replace(self, keys=_each(self.keys, new), measures=measures)

    def pruned(self, needed: Set[Column]) -> Self:
        return replace(self, measures=tuple(measure for measure in self.measures if measure.column in needed))

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            groups=self.phase.groups(self.keys),
            filterable=self.keys,
            keeps_empty=bool(self.keys),
            keeps_values=True,
            keeps_order=False,
            adds_rows=not self.keys,
            holds_rows=True,
            varies=any(measure.is_rounded for measure in self.measures),
        )


@dataclass(frozen=True, eq=False)
class Sort(Unary):
    """This node orders its rows, and with a limit it is a top-N.

    The order holds through the projections, filters and limits above it.
    """

    keys: tuple[SortKey, ...]
    limit: int | None = None
    phase: Phase = Phase.WHOLE

    @property
    def expressions(self) -> Sequence[Expr]:
        return [key.column for key in self.keys]

    def renamed(self, new: Renaming) -> Self:
        return replace(self, keys=tuple(key.renamed(new) for key in self.keys))

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            groups=self.phase.groups(()),
            filterable=self.columns if self.limit is None else (),
            keeps_empty=True,
            keeps_values=True,
            keeps_order=False,
            adds_rows=False,
            holds_rows=True,
            varies=self.limit is not None and bool(self.columns),
        )


@dataclass(frozen=True, eq=False)
class Limit(Unary):
    count: int | None
    offset: int = 0
    phase: Phase = Phase.WHOLE

    @property
    def expressions(self) -> Sequence[Expr]:
        return ()

    def renamed(self, new: Renaming) -> Self:
        return self

    @cached_property
    def traits(self) -> Traits:
        return _row_by_row(())._replace(groups=self.phase.groups(()), varies=bool(self.columns))


@dataclass(frozen=True, eq=False)
class GroupLimit(Unary):
    """This node limits the rows of each group, as a correlated LIMIT needs.

    `order` leaves no tie between rows that can be told apart. A local phase may keep further rows.
    """

    groups: tuple[Column, ...]
    order: tuple[SortKey, ...]
    count: int | None
    offset: int = 0
    phase: Phase = Phase.WHOLE
    only_thins: bool = False  # It may keep further rows in any phase, since a window above it numbers them.
    has_ties: bool = False  # It then also keeps the rows that tie with the last, as RANK needs.

    @property
    def keys(self) -> tuple[Column, ...]:
        return (*self.groups, *(key.column for key in self.order))

    @property
    def expressions(self) -> Sequence[Expr]:
        return self.keys

    def renamed(self, new: Renaming) -> Self:
        return replace(self, groups=_each(self.groups, new), order=tuple(key.renamed(new) for key in self.order))

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            groups=self.phase.groups(self.groups),
            filterable=self.groups,
            keeps_empty=True,
            keeps_values=True,
            keeps_order=False,
            adds_rows=False,
            holds_rows=True,
            varies=False,
        )


@dataclass(frozen=True, eq=False)
class OneRow(Unary):
    """This node gives a scalar subquery exactly one row. No row becomes a row of NULLs, and a second is an error."""

    @property
    def expressions(self) -> Sequence[Expr]:
        return ()

    def renamed(self, new: Renaming) -> Self:
        return self

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            groups=(),
            filterable=(),
            keeps_empty=False,
            keeps_values=False,
            keeps_order=False,
            adds_rows=True,
            holds_rows=False,
            varies=False,
        )


@dataclass(frozen=True, eq=False)
class Union(Nary):
    """This node is UNION ALL. For each input, `sources` has the column that feeds each output, of the same type."""

    outputs: tuple[Column, ...]
    sources: tuple[tuple[Column, ...], ...]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs

    @property
    def expressions(self) -> Sequence[Expr]:
        return [column for columns in self.sources for column in columns]

    def renamed(self, new: Renaming) -> Self:
        return replace(self, outputs=_each(self.outputs, new), sources=tuple(_each(read, new) for read in self.sources))


def new_shared_key() -> int:
    """Returns a key that no other `Shared` has, even if its plan was made in another process."""
    return uuid.uuid4().int


@dataclass(frozen=True, eq=False)
class Shared(Unary):
    """This node is one use of a CTE. All uses with one `key` have the same rows, and `outputs` in the same order.

    Each has its own copy of the plan, so dropping this node is always right. While it stands, nothing may move
    through it, and only one of the copies runs.
    """

    key: int
    name: str
    outputs: tuple[Column, ...]
    is_requested: bool = False  # AS MATERIALIZED asks for one computation, whatever it costs.

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs

    @property
    def expressions(self) -> Sequence[Expr]:
        return self.outputs

    def renamed(self, new: Renaming) -> Self:
        return replace(self, outputs=_each(self.outputs, new))

    @cached_property
    def traits(self) -> Traits:
        return _row_by_row(())._replace(keeps_order=False)


@dataclass(frozen=True, eq=False)
class Hinted(Unary):
    """This node carries the hints that name a table.

    The table stays one relation until the joins are ordered, and the hints then move to its join.
    """

    hints: tuple[Hint, ...]

    @property
    def expressions(self) -> Sequence[Expr]:
        return ()

    def renamed(self, new: Renaming) -> Self:
        return self

    @cached_property
    def traits(self) -> Traits:
        return _row_by_row(self.columns)


@dataclass(frozen=True, eq=False)
class Exchange(Unary):
    """An exchange moves rows between partitions, so that they have the `target` distribution."""

    target: Distribution
    watch: SkewWatch | None = None

    @property
    def expressions(self) -> Sequence[Expr]:
        if isinstance(self.target, Ranged):
            return [key.column for key in self.target.keys]
        return self.target.expressions if isinstance(self.target, Hashed) else ()

    @cached_property
    def traits(self) -> Traits:
        return _row_by_row(self.columns)._replace(keeps_order=False)


@dataclass(frozen=True, eq=False)
class Staged(Node):
    """This node stands for a part of the plan that has run.

    Its rows wait on the cluster, and the rest is planned again around it.
    """

    origin: Node
    rows: int
    nbytes: int
    hot_keys: tuple[HotKey, ...] = ()
    is_reuse: bool = False  # of rows that ran for another use of a CTE

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.origin.columns

    @property
    def expressions(self) -> Sequence[Expr]:
        return ()


@dataclass(frozen=True, eq=False)
class Query:
    """A query is a plan, with the name of each result column. A column may be in the result more than once."""

    plan: Node
    outputs: tuple[tuple[str, Column], ...]
    hint_log: HintLog = field(default_factory=HintLog)
    placement: Hashed | None = None  # where the result must end up
    text: str = ""  # for people
    settings: Mapping[str, Any] = field(default_factory=dict)  # from SET_VAR, checked; they beat the session's
    unhinted: Query | None = None  # the physical plan that it would have had, if a hint was used
    # Each of these queries runs first. If it gives any keys, with their counts, its text is raised as an error.
    checks: tuple[tuple[str, Query], ...] = ()

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([column.result_field(name) for name, column in self.outputs])


def tables_under(root: Node) -> list[str]:
    """Returns the registered names of the tables that the node's rows come from."""
    names: list[str] = []
    for node in root.walk():
        names += (
            [node.table] if isinstance(node, Scan) else tables_under(node.origin) if isinstance(node, Staged) else []
        )
    return list(dict.fromkeys(names))
