"""Rewrite an outer, semi or anti join whose condition has a subquery that reads both sides.

    l LEFT JOIN r ON f(l.a, r.b)
    ->    l LEFT JOIN ((SELECT DISTINCT a FROM l) d JOIN r ON f(d.a, r.b)) ON l.a <=> d.a

Only an inner join can test such a subquery, since it may do so afterwards. Rows of `l` that agree in the columns which
the condition reads have the same matches, and each finds them under its own values, so duplicates stay as they are.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from joinshuffle.expressions import call
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import TRUE, Column, Expr, conjunction
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Join, Project
from joinshuffle.plan.types import BOOLEAN
from joinshuffle.sql.decorrelate.correlation import inlined, subqueries_in
from joinshuffle.sql.decorrelate.domain import follows_left, with_signs
from joinshuffle.sql.decorrelate.projection import Projection, require_comparable
from joinshuffle.sql.decorrelate.sharing import repeatable


def joined_by_values(join: Join, condition: Expr, joined_on: Callable[[Join, Expr], Node]) -> Node:
    """Returns the join with `condition` added. `joined_on` does the same for the joins that this is made of."""
    is_full = join.kind is JoinKind.FULL
    if not is_full and not follows_left(join.kind):
        mirrored = joined_by_values(join.mirrored(), condition, joined_on)
        assert isinstance(mirrored, Join)
        return mirrored.mirrored()
    condition, left = conjunction([*join.conditions, condition]), repeatable(join.left)
    read = [column for column in left.columns if column in condition.columns]
    for column in read:
        require_comparable(column, "a subquery that reads both sides of a join, in a condition on")
    values = Projection()
    for value in with_signs({column: column for column in read}).values():
        values.add(value)
    distinct: Node
    distinct, renamed = fresh_copy(Aggregate(values.over(left), tuple(values.columns.values()), ()))
    keys = [call("<=>", value, renamed[column]) for value, column in values.columns.items()]
    if is_full:
        # The right rows that match nothing are padded, and must not be taken for the matches of a left row of NULLs.
        ours, theirs = Column("is present", BOOLEAN), Column("is present", BOOLEAN)
        left, distinct = Project.adding(left, (ours, TRUE)), Project.adding(distinct, (theirs, TRUE))
        keys.append(call("=", ours, theirs))
    replacements: dict[Column, Expr] = {column: renamed[values.columns[column]] for column in read}
    for subquery in subqueries_in([condition]):
        replacements[subquery] = subquery.map_inputs(partial(inlined, replacements=replacements))
    inner = Join(JoinKind.RIGHT if is_full else JoinKind.INNER, distinct, join.right, ())
    return replace(join, left=left, right=joined_on(inner, inlined(condition, replacements)), conditions=tuple(keys))
