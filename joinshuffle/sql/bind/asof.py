"""Check and arrange the conditions of an ASOF join. A left row matches the nearest right row that passes them all."""

from collections.abc import Sequence
from dataclasses import replace

from joinshuffle.errors import Error
from joinshuffle.expressions import render
from joinshuffle.expressions.values.literals import null
from joinshuffle.plan.expressions import Call, Column, Expr, Literal, conjunction
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join, Project
from joinshuffle.plan.types import is_comparable
from joinshuffle.sql.parse.syntax import unsupported

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def asof_kind(side: str, kind: str) -> JoinKind:
    """Returns the kind for the words between ASOF and JOIN, such as LEFT and OUTER."""
    if kind not in ("SEMI", "ANTI"):
        return JoinKind[f"ASOF_{side}" if side else "ASOF"]
    if side == "RIGHT":
        raise unsupported(f"ASOF RIGHT {kind} JOIN")
    return JoinKind[f"ASOF_{kind}"]


def asof_on(join: Join, conditions: Sequence[Expr]) -> Join:
    """Returns the join with these conditions, of which its one inequality comes last.

    A condition that reads one side filters that side. If the join keeps that side's unmatched rows, the condition
    makes the time NULL instead, so that a row which fails it matches nothing.
    """
    if any(isinstance(condition, Literal) for condition in conditions):  # It is FALSE or NULL, so nothing matches.
        return replace(join, kind=join.kind.plain, conditions=tuple(conditions))
    left, right = join.children
    on_left = [condition for condition in conditions if not _reads(condition, right)]
    on_right = [condition for condition in conditions if condition not in on_left and not _reads(condition, left)]
    on_both = {c: _as_inequality(c, join) for c in conditions if c not in on_left and c not in on_right}
    inequalities = list(dict.fromkeys(found for found in on_both.values() if found is not None))
    if len(inequalities) != 1:
        raise Error(f"an ASOF JOIN needs one inequality between its sides, not {len(inequalities)}")
    (nearest,) = inequalities
    if not is_comparable(nearest.args[0].type) or nearest.args[0].type != nearest.args[1].type:
        raise unsupported(f"an ASOF JOIN on {render(nearest)}, whose values cannot be sorted,")
    left, ours = _restricted(left, nearest.args[0], on_left, join.kind.keeps_unmatched_left)
    right, theirs = _restricted(right, nearest.args[1], on_right, join.kind.keeps_unmatched_right)
    further = [condition for condition, inequality in on_both.items() if inequality is None]
    return replace(
        join, left=left, right=right, conditions=(*further, Call(nearest.name, (ours, theirs), nearest.type))
    )


def _reads(value: Expr, side: Node) -> bool:
    return not value.columns.isdisjoint(side.column_set)


def _as_inequality(condition: Expr, join: Join) -> Call | None:
    """Returns an inequality between a value of each side with the left one first, or None for any other condition."""
    if isinstance(condition, Call) and condition.name in _MIRRORED:
        for name, (ours, theirs) in (condition.name, condition.args), (_MIRRORED[condition.name], condition.args[::-1]):
            if not _reads(ours, join.right) and not _reads(theirs, join.left):
                return Call(name, (ours, theirs), condition.type)
    return None


def _restricted(side: Node, time: Expr, conditions: Sequence[Expr], is_kept: bool) -> tuple[Node, Expr]:
    if conditions and not is_kept:
        side = Filter(side, tuple(conditions))
    elif conditions:
        time = Call("case", (conjunction(conditions), time, null(time.type)), time.type)
    if time.columns <= side.column_set:
        return side, time
    # The time reads an outer query. That becomes a join, which must lie below this one.
    column = Column("time", time.type)
    return Project.adding(side, (column, time)), column
