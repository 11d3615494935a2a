"""Flatten any correlation, by running the inner plan once for all distinct values of its parameters.

Those values, the domain, are joined in at the bottom of the plan and carried up through it as columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from joinshuffle.common.caching import cached_property
from joinshuffle.expressions import call, can_fail, literal
from joinshuffle.expressions.aggregates.aggregate_table import measure_function
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column, Expr, SortKey, columns_of, conjuncts, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Aggregate, Filter, GroupLimit, Hinted, Join, Limit, Project, Shared, Sort, Union
from joinshuffle.plan.types import BIGINT, BOOLEAN
from joinshuffle.plan.unnest import Unnest
from joinshuffle.plan.windows import Window
from joinshuffle.sql.decorrelate.correlation import Arguments
from joinshuffle.sql.decorrelate.projection import Projection, require_comparable
from joinshuffle.sql.limits import check_plan
from joinshuffle.sql.parse.syntax import unsupported

_Carriers = Mapping[Column, Column]  # This maps each parameter to the column that carries its value.
_Pushed = tuple[Node, _Carriers]


def correlated_nodes(plan: Node, arguments: Arguments) -> set[Node]:
    """Returns the nodes at or below which one of these parameters is read."""
    found: set[Node] = set()
    for node in reversed(list(plan.walk())):
        if not found.isdisjoint(node.children) or not node.reads.isdisjoint(arguments):
            found.add(node)
    return found


def follows_left(kind: JoinKind) -> bool:
    """Tells whether each row of the join comes from one left row, whatever the other left rows are."""
    return kind.emits_left and not kind.keeps_unmatched_right


def follows_right(kind: JoinKind) -> bool:
    return kind.is_pairwise and follows_left(kind.mirrored)


def as_group_limit(node: Limit | GroupLimit) -> GroupLimit:
    """Returns a limit as a GroupLimit.

    A plain Limit becomes one with a single group. Among ties it takes the least rows, so that the result does not
    depend on the plan.
    """
    if isinstance(node, GroupLimit):
        return node
    rows, written = (node.child.child, node.child.keys) if isinstance(node.child, Sort) else (node.child, ())
    below = rows
    while isinstance(below, Unary) and (below.traits.keeps_order or isinstance(below, Shared)):
        below = below.child
    if isinstance(below, Sort | GroupLimit) and not written:
        raise unsupported("a correlated LIMIT or OFFSET whose ORDER BY is in an inner query")
    others = [column for column in rows.columns if column not in {key.column for key in written}]
    for column in others:
        require_comparable(column, "a correlated LIMIT or OFFSET over", any_order=True)
    return GroupLimit(rows, (), (*written, *map(SortKey, others)), node.count, node.offset)


def with_signs(arguments: Arguments) -> Arguments:
    """Returns the arguments with the sign of each float added.

    0.0 equals -0.0, but a subquery can tell them apart, so the domain must too.
    """
    floats = [value for value in arguments.values() if pa.types.is_floating(value.type)]
    signs = (call("<", call("/", literal(1.0), value), literal(0)) for value in floats)
    return {**arguments, **{Column("is negative", BOOLEAN): sign for sign in signs}}


def zero_if_missing(count: Expr) -> Expr:
    return call("coalesce", count, literal(0, BIGINT))


@dataclass(frozen=True)
class Domain:
    """Joins the distinct parameter values of the outer rows into the plan of a correlated subquery."""

    outer: Node
    arguments: Arguments
    correlated: set[Node]
    optional: Node | None  # an aggregate that need not have a row for an empty input

    def join_into(self, inner: Node) -> tuple[Node, tuple[Expr, ...]]:
        """Returns `inner` rewritten without parameters, and the conditions that join it to the outer rows."""
        plan, carriers = self._push(inner)
        return plan, _same_values(self.arguments, carriers)

    @cached_property
    def _can_fail(self) -> bool:
        inside = [value for node in self.correlated for value in node.expressions]
        return any(map(can_fail, [*inside, *self.arguments.values()]))

    def _distinct_values(self) -> _Pushed:
        source, needed = self.outer, columns_of(self.arguments.values())
        # The joins of earlier subqueries are skipped, or they would be copied again and again. The extra values that
        # this lets in do no harm, unless an expression fails on them.
        while isinstance(source, Join) and source.kind != JoinKind.INNER and follows_left(source.kind):
            if not needed.isdisjoint(set(source.columns).difference(source.left.columns)):
                break
            if self._can_fail and source.kind not in (JoinKind.LEFT, JoinKind.LEFT_MARK, JoinKind.ASOF_LEFT):
                break
            source = source.left
        values = Projection()
        for value in self.arguments.values():
            require_comparable(value, "a subquery that is correlated on")
            values.add(value)
        plan, renamed = fresh_copy(Aggregate(values.over(source), tuple(values.columns.values()), ()))
        return plan, {parameter: renamed[values.columns[value]] for parameter, value in self.arguments.items()}

    def _push(self, node: Node) -> _Pushed:
        if node not in self.correlated:
            domain, carriers = self._distinct_values()
            return Join(JoinKind.INNER, node, domain, ()), carriers
        match node:
            case Filter():
                child, carriers = self._push(node.child)
                return Filter(child, tuple(substitute(part, carriers) for part in node.conditions)), carriers
            case Project():
                child, carriers = self._push(node.child)
                items = tuple((column, substitute(value, carriers)) for column, value in node.items)
                return Project(child, items + tuple((column, column) for column in _columns(carriers))), carriers
            case Sort():
                return self._push(node.child)
            case Hinted():
                child, carriers = self._push(node.child)
                return replace(node, child=child), carriers
            case Aggregate():
                return self._aggregate(node)
            case Limit() | GroupLimit():
                limit = as_group_limit(node)
                child, carriers = self._push(limit.child)
                return replace(limit, child=child, groups=limit.groups + _columns(carriers)), carriers
            case Unnest():
                child, carriers = self._push(node.child)
                return replace(node, child=child).map_arguments(lambda value: substitute(value, carriers)), carriers
            case Window():
                child, carriers = self._push(node.child)
                return replace(node, child=child, partition=node.partition + _columns(carriers)), carriers
            case Join():
                return self._join(node)
            case Union():
                return self._union(node)
        raise unsupported(f"a correlation below {type(node).__name__}")

    def _aggregate(self, node: Aggregate) -> _Pushed:
        child, carriers = self._push(node.child)
        grouped = replace(node, child=child, keys=node.keys + _columns(carriers))
        if node.keys or node is self.optional:
            return grouped, carriers
        # Without keys there is a row for every value of the domain, even one that has no input.
        counts = {
            m.column: Column(m.column.name, BIGINT) for m in node.measures if measure_function(m.function).is_count
        }
        measures = tuple(replace(m, column=counts.get(m.column, m.column)) for m in node.measures)
        domain, all_values = self._distinct_values()
        joined = Join(JoinKind.LEFT, domain, replace(grouped, measures=measures), _same_values(all_values, carriers))
        columns = node.columns + _columns(all_values)
        items = tuple((column, zero_if_missing(counts[column]) if column in counts else column) for column in columns)
        return Project(joined, items), all_values

    def _join(self, node: Join) -> _Pushed:
        left, right, same = node.left, node.right, tuple[Expr, ...]()
        if right not in self.correlated and follows_left(node.kind):
            left, carriers = self._push(left)
        elif left not in self.correlated and follows_right(node.kind):
            right, carriers = self._push(right)
        else:
            (left, of_left), (right, of_right) = self._push(left), self._push(right)
            carriers, same = of_right if follows_right(node.kind) else of_left, _same_values(of_left, of_right)
        conditions = same + tuple(substitute(condition, carriers) for condition in node.conditions)
        joined = replace(node, left=left, right=right, conditions=conditions)
        check_plan(joined)
        if follows_left(node.kind) or follows_right(node.kind):
            return joined, carriers
        merged = Projection(node.columns)
        carriers = {p: merged.add(call("coalesce", of_left[p], of_right[p]), p.name) for p in self.arguments}
        return merged.over(joined), carriers

    def _union(self, node: Union) -> _Pushed:
        carriers = {parameter: Column(parameter.name, parameter.type) for parameter in self.arguments}
        union = Union((), node.outputs + tuple(carriers.values()), ())
        for child, sources in zip(node.inputs, node.sources, strict=True):
            plan, own = self._push(child)
            carried = tuple(own[parameter] for parameter in carriers)
            union = replace(union, inputs=(*union.inputs, plan), sources=(*union.sources, sources + carried))
            check_plan(union)
        return union, carriers


def _columns(carriers: _Carriers) -> tuple[Column, ...]:
    return tuple(dict.fromkeys(carriers.values()))


def _same_values(first: Arguments, second: Arguments) -> tuple[Expr, ...]:
    return tuple(part for key in first for part in conjuncts(call("<=>", first[key], second[key])))
