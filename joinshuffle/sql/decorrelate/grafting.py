"""Run a lateral UNNEST on the rows to its left, with no join.

    a, (UNNEST(parameter) over no table)            ->    UNNEST(a.l) over a
    a, ((UNNEST(parameter) over no table) JOIN b)   ->    (UNNEST(a.l) over a) JOIN b

The general way would find the distinct lists, and carry a whole list beside each of its items to join them back.
"""

from dataclasses import replace

from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join, Project, Values
from joinshuffle.plan.unnest import Unnest
from joinshuffle.sql.decorrelate.correlation import Arguments, inlined
from joinshuffle.sql.decorrelate.domain import correlated_nodes
from joinshuffle.sql.decorrelate.flattening import Flat

_Step = Project | Filter | Unnest | Join  # Each treats every row of its first input by itself.


def grafted(left: Node, right: Node, arguments: Arguments, *, is_outer: bool) -> Flat | None:
    """Returns `right` run on the rows of `left`, and the one row that it read. It is None if `right` is not so simple.

    With `is_outer`, a left row for which `right` has no rows is kept, with NULLs.
    """
    steps: list[_Step] = []
    while isinstance(right, _Step):
        steps.insert(0, right)
        right = right.children[0]
    is_one_row = isinstance(right, Values) and right.rows == 1 and not right.columns
    if not is_one_row or not any(isinstance(step, Unnest) for step in steps):
        return None
    if is_outer:
        if not isinstance(steps[0], Unnest) or not all(map(_only_selects, steps[1:])):
            return None
        steps[0] = replace(steps[0], is_outer=True)
    plan = left
    for step in steps:
        if (moved := _moved(step, plan, left, arguments)) is None:
            return None
        plan = moved
    return Flat(plan, right, ())


def _only_selects(node: Node) -> bool:
    return isinstance(node, Project) and all(value in node.child.column_set for _, value in node.items)


def _moved(step: _Step, rows: Node, left: Node, arguments: Arguments) -> Node | None:
    """Returns the step over `rows`, which also have the columns of `left`, or None if it cannot be moved."""

    def inline(value: Expr) -> Expr:
        return inlined(value, arguments)

    if isinstance(step, Unnest):
        return replace(step, child=rows).map_arguments(inline)
    if isinstance(step, Project):
        return Project(rows, (*((c, c) for c in left.columns), *((c, inline(value)) for c, value in step.items)))
    conditions = tuple(map(inline, step.conditions))
    if isinstance(step, Filter):
        return Filter(rows, conditions)
    is_outer = step.kind is JoinKind.LEFT
    if step.kind is not JoinKind.INNER and not is_outer:
        return None
    if not correlated_nodes(step.right, arguments):
        return replace(step, left=rows, conditions=conditions)
    flat = None if is_outer and conditions else grafted(rows, step.right, arguments, is_outer=is_outer)
    return replace(step, left=flat.outer, right=flat.inner, conditions=conditions) if flat else None
