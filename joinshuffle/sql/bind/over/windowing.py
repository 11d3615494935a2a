"""Collect the window functions of one query block, and build its Window nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.expressions import render
from joinshuffle.expressions.values.literals import is_null
from joinshuffle.plan.expressions import Column, Expr, Literal, SortKey
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.types import BIGINT
from joinshuffle.plan.windows import LIMITS, PICKS, RANKINGS, WHOLE, Frame, Window, WindowCall
from joinshuffle.sql.bind.groups.grouping import Grouping
from joinshuffle.sql.bind.over.frame_groups import BoundAggregate, Span, with_frame_groups
from joinshuffle.sql.bind.over.window_clauses import Clauses, Over
from joinshuffle.sql.category_order import inherited
from joinshuffle.sql.decorrelate.projection import Projection, sortable
from joinshuffle.sql.decorrelate.subqueries import projected
from joinshuffle.sql.limits import check_plan


@dataclass(frozen=True)
class _Use:
    function: str
    arguments: tuple[Expr, ...]
    frame: Frame
    skips_nulls: bool


class Windowing:
    """Each call is bound as the column that it will have. `over` then computes them all, after any grouping."""

    def __init__(self, columns: set[Column], named: Mapping[str, Clauses] = {}) -> None:
        """The new columns are added to `columns`."""
        self.columns, self.named = columns, named
        self._uses: defaultdict[Over, dict[_Use, Column]] = defaultdict(dict)
        self._grouped: defaultdict[tuple[tuple[Expr, ...], Span | None], dict[BoundAggregate, Column]]
        self._grouped = defaultdict(dict)
        self._keys: dict[Over, Column] = {}
        self._later: Windowing | None = None

    def __bool__(self) -> bool:
        return bool(self._uses or self._grouped or self._later)

    def refuse(self, value: Expr, where: str) -> None:
        """Refuse a value with a window function in it, which an alias may have brought in."""
        for column in value.columns & self.columns:
            raise Error(f"the window function {column.name} is not allowed in {where}")

    def later(self) -> Windowing:
        """Returns windows that are computed after these, and so may read their columns."""
        if self._later is None:
            self._later = Windowing(self.columns)
            self._later._keys = self._keys
        return self._later

    def key_of(self, over: Over) -> Column | None:
        """Returns the column that stands for the first ORDER BY value in a frame's expressions."""
        return self._keys.setdefault(over, Column("key", sortable(over.order[0].value).type)) if over.order else None

    def add(
        self,
        over: Over,
        function: str,
        arguments: Sequence[Expr],
        kind: pa.DataType,
        frame: Frame = WHOLE,
        skips_nulls: bool = False,
    ) -> Column:
        use, uses = _Use(function, tuple(arguments), frame, skips_nulls), self._uses[over]
        if use not in uses:
            like = inherited(arguments[0]) if function in PICKS and is_null(arguments[2]) else {}
            uses[use] = self._new_column(function, arguments, kind, like)
        return uses[use]

    def span(self, over: Over, frame: Frame) -> Span:
        start, end = (self.add(over, function, (), BIGINT, frame) for function in LIMITS)
        return Span(self.add(over, "row_number", (), BIGINT), start, end)

    def add_grouped(self, over: Over, frame: Frame, aggregate: BoundAggregate) -> Column:
        """Adds an aggregate that needs all the rows of a frame at once."""
        span = self.span(over, frame) if over.order or not frame.is_whole else None
        result = aggregate.added_to(Grouping("a window"))  # This trial checks the arguments, and tells the type.
        wanted = self._grouped[over.partition, span]
        if aggregate not in wanted:
            wanted[aggregate] = self._new_column(aggregate.name, aggregate.arguments, result.type, inherited(result))
        return wanted[aggregate]

    def _new_column(self, name: str, arguments: Sequence[Expr], kind: pa.DataType, like: Mapping[str, Any]) -> Column:
        self.columns.add(column := Column(f"{name}({', '.join(map(render, arguments[:1]))})", kind, **like))
        return column

    def over(self, plan: Node, lift: Callable[[Expr], Expr] = lambda value: value) -> Node:
        """Returns the plan with every call's column. `lift` rewrites an expression in terms of the plan's columns."""
        # An exchange on few keys also serves the windows with more, and one with none would undo it.
        for over in sorted(self._uses, key=lambda over: (not over.partition, len(over.partition))):
            plan = self._window(plan, over, lift)
        for (partition, span), wanted in self._grouped.items():
            lifted = {column: aggregate.mapped(lift) for aggregate, column in wanted.items()}
            check_plan(plan := with_frame_groups(plan, [lift(key) for key in partition], span, lifted))
        return self._later.over(plan, lift) if self._later is not None else plan

    def _window(self, plan: Node, over: Over, lift: Callable[[Expr], Expr]) -> Window:
        inputs = Projection(plan.columns)
        partition = tuple(dict.fromkeys(inputs.add(lift(key)) for key in over.partition))
        order = [SortKey(inputs.add(sortable(lift(key.value))), key.descending, key.nulls_first) for key in over.order]
        new = {self._keys[over]: order[0].column} if over in self._keys else {}
        calls = []
        for use, column in self._uses[over].items():
            # A measure reads only columns, and so does a pick for its value. A count may stay a constant.
            columns = 0 if use.function in RANKINGS else 1 if use.function in PICKS else len(use.arguments)
            given = enumerate(map(lift, use.arguments))
            arguments = tuple(inputs.add(v) if at < columns or not isinstance(v, Literal) else v for at, v in given)
            calls.append(WindowCall(column, use.function, arguments, use.frame.renamed(new), use.skips_nulls))
        return Window(projected(plan, inputs), partition, tuple(order), tuple(calls))
