"""The lifter translates each step once, by the rule for its kind, and keeps what the rules have in common."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from typing import cast as cast_type

import cloudpickle
import numpy as np
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.facts import Facts, Input, Survey
from joinshuffle.dataframes.lifting.rows import ONE_ROW, Lifted, Rows
from joinshuffle.dataframes.lifting.values import FLOATS, Gap, Refused, Value
from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, literal
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column, Expr, columns_of, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Join, Measure, Project
from joinshuffle.plan.types import BOOLEAN, DOUBLE, logical_type

Rule = Callable[["Lifter", Step], Lifted]
PICKLED_NAN = literal(cloudpickle.dumps(np.nan))
INHERITED = "its input is computed by Dask"


@dataclass(frozen=True)
class _Reduction:
    rows: Rows
    function: str
    argument: Expr | None


class Lifter:
    """Two kinds of column are produced by no plan, and stand for something until a plan needs them.

    A *reduction* is a measure over all of some rows. An *unknown* is a column that only Dask could make: if a plan
    turns out to need it, a step is left to Dask after all.
    """

    def __init__(self, rules: Mapping[str, Rule], facts: Facts) -> None:
        self.facts, self._rules = facts, rules
        self.outcomes: dict[Step, Lifted | str] = {}  # Text says why the step is left to Dask.
        self.scanned: dict[int, tuple[Input, Survey]] = {}  # by the id of the table
        self.unknowns: dict[Column, tuple[Step, str]] = {}  # each with the step to leave, and why
        self.open_gaps: dict[Hashable, Gap] = {}  # These were taken to cause no missing value.
        self.problems: list[Error] = []  # These stand only if the inputs are as they were taken to be.
        self._reductions: dict[Column, _Reduction] = {}
        self._made: dict[Hashable, Any] = {}

    def attempt(self, step: Step) -> Lifted | str:
        if step not in self.outcomes:
            try:
                if reason := self.facts.refusals.get(step.name):
                    raise Refused(reason)
                if step.kind not in self._rules:
                    raise Refused("joinshuffle has no such step")
                self.outcomes[step] = self._rules[step.kind](self, step)
            except Refused as refusal:
                self.outcomes[step] = str(refusal)
        return self.outcomes[step]

    def of(self, step: Step) -> Lifted:
        """Lift the input of a step, which is refused if its input is."""
        if isinstance(outcome := self.attempt(step), str):
            raise Refused(INHERITED)
        return outcome

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Return what was made for this key before. Dask may repeat a filter for each column, yet the rows are one."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def unknown(self, step: Step, reason: str, carrier: Carrier = FLOATS) -> Value:
        column = Column("unknown", logical_type(carrier.type))
        self.unknowns[column] = step, reason
        return Value(column, carrier)

    def reduction(self, rows: Rows, function: str, argument: Expr | None, kind: pa.DataType) -> Column:
        def make() -> Column:
            self._reductions[column := Column(function, kind)] = _Reduction(rows, function, argument)
            return column

        made: Column = self.once((rows, function, argument), make)
        return made

    def reduced_rows(self, expressions: Iterable[Expr]) -> list[Rows]:
        """Return the rows of the reductions that these expressions read."""
        found = [self._reductions[column] for column in columns_of(expressions) if column in self._reductions]
        inner = [each.argument for each in found if each.argument]
        return [each.rows for each in found] + (self.reduced_rows(inner) if inner else [])

    def attached(self, node: Node, expressions: Sequence[Expr]) -> tuple[Node, list[Expr]]:
        """Join to `node` the reductions that the expressions read, and return the expressions over that."""
        wanted: defaultdict[Rows, list[Column]] = defaultdict(list)
        for column in sorted(columns_of(expressions) & self._reductions.keys(), key=lambda column: column.id):
            wanted[self._reductions[column].rows].append(column)
        renamed: dict[Column, Expr] = {}
        for rows, columns in wanted.items():
            reductions = [self._reductions[column] for column in columns]
            given = [each.argument for each in reductions if each.argument]
            child, arguments = self.defined(rows.node, given)
            defined = dict(zip(given, arguments, strict=True))
            measures = tuple(
                Measure(column, each.function, defined[each.argument] if each.argument else None)
                for column, each in zip(columns, reductions, strict=True)
            )
            totals, new = fresh_copy(Aggregate(child, (), measures))
            renamed |= {column: new[column] for column in columns}
            node = totals if node is ONE_ROW.node else Join(JoinKind.INNER, node, totals, ())
        return node, [substitute(expression, renamed) for expression in expressions]

    def defined(self, node: Node, expressions: Sequence[Expr], names: Sequence[str] = ()) -> tuple[Node, list[Column]]:
        """Return `node` with a column for each of the expressions, and those columns."""
        node, expressions = self.attached(node, expressions)
        items: dict[Expr, Column] = {}
        for at, expression in enumerate(expressions):
            if not (isinstance(expression, Column) and expression in node.column_set) and expression not in items:
                items[expression] = Column(names[at] if names else "value", expression.type)
        columns = [items.get(expression) or cast_type(Column, expression) for expression in expressions]
        added = [(column, expression) for expression, column in items.items()]
        return Project.adding(node, *added) if added else node, columns

    def materialized(self, node: Node, values: Sequence[Value], names: Sequence[str] = ()) -> tuple[Node, list[Value]]:
        """Return `node` with columns for these values, and the values as those columns."""
        expressions = [expression for value in values for expression in value.expressions]
        each = [name for name, value in zip(names, values, strict=False) for _ in value.expressions]
        node, columns = self.defined(node, expressions, each)
        made = iter(columns)
        return node, [replace(value.mapped(lambda _: next(made)), terms=1) for value in values]

    def settled(self, value: Value) -> Value:
        """Return the value with the dtype that pandas would give it, which depends on whether its gaps cause any."""
        if not value.gaps:
            return value
        if any(gap.missing_rows is None or self.facts.gaps.get(gap.name) for gap in value.gaps):
            if value.typed.type != BOOLEAN:
                return replace(value, typed=cast(value.typed, DOUBLE), carrier=FLOATS, gaps=frozenset())
            pickled = call("case", call("is_null", value.typed), PICKLED_NAN)
            return Value(value.typed, Carrier(np.dtype(object), BOOLEAN), pickled)
        self.open_gaps |= {gap.name: gap for gap in value.gaps if gap.name not in self.facts.gaps}
        return replace(value, may_lack=False, gaps=frozenset())
