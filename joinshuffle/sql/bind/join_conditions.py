"""Bind the kind of a join and its condition: ON with any subqueries, USING or NATURAL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import call
from joinshuffle.plan.expressions import Column, Expr, conjunction, conjuncts
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join
from joinshuffle.sql.bind.asof import asof_kind, asof_on
from joinshuffle.sql.category_order import compared
from joinshuffle.sql.decorrelate.correlation import inlined, row_columns, subqueries_in
from joinshuffle.sql.decorrelate.matched_values import joined_by_values
from joinshuffle.sql.decorrelate.subqueries import answered, filtered
from joinshuffle.sql.parse.syntax import unsupported
from joinshuffle.sql.scope import Field, Scope


def joined_on(join: Join, condition: Expr) -> Node:
    """Returns the join with `condition` added, and with the subqueries of that condition turned into joins.

    Subqueries filter an inner join afterwards. For any other join they are computed on one side beforehand, unless one
    of them reads both sides.
    """
    if join.kind == JoinKind.INNER:
        plain = tuple(part for part in conjuncts(condition) if not subqueries_in([part]))
        others = [part for part in conjuncts(condition) if subqueries_in([part])]
        return filtered(replace(join, conditions=join.conditions + plain), conjunction(others))
    sides = list(join.children)
    answers: dict[Column, Expr] = {}
    for written in subqueries_in([condition]):
        subquery = written.map_inputs(partial(inlined, replacements=answers))
        side = next((side for side in (1, 0) if row_columns(subquery) <= set(sides[side].columns)), None)
        if side is None and join.kind.is_pairwise:
            return joined_by_values(join, condition, joined_on)
        if side is None:
            raise unsupported("a subquery that reads both sides, in the condition of an ASOF join,")
        sides[side], answer = answered(sides[side], [subquery])
        answers |= answer
    conditions = join.conditions + conjuncts(inlined(condition, answers))
    if not join.kind.is_pairwise:
        return asof_on(join.with_children(sides), conditions)
    return replace(join.with_children(sides), conditions=conditions)


def kind_of(node: exp.Join) -> JoinKind:
    if node.method == "ASOF":
        return asof_kind(node.side, node.kind)
    if node.kind in ("SEMI", "ANTI"):
        return JoinKind[f"{node.side or 'LEFT'}_{node.kind}"]
    return JoinKind[node.side or "INNER"]


def common_names(left: Scope, right: Scope) -> list[str]:
    names = [field.name for field in left.fields if right.matches(field.name)]
    if not names:
        raise Error(
            "the sides of a NATURAL JOIN have no column name in common; write CROSS JOIN for every pair of rows"
        )
    return names


def using_keys(
    kind: JoinKind, names: Sequence[str], left: Scope, right: Scope, label: str = "USING ({})"
) -> tuple[Expr, Scope]:
    """Returns the condition of USING, and a scope where each pair of keys is one column in place of the left one.

    An error names a key by `label`.
    """
    pairs = {_using_field(left, name, "left", label): _using_field(right, name, "right", label) for name in names}
    operators = ["="] * len(pairs)
    if kind.is_asof:
        operators[-1] = ">="
    tests = [compared(operator, a.value, b.value) for operator, (a, b) in zip(operators, pairs.items(), strict=True)]
    fields = [_merged(kind.plain, field, pairs[field]) if field in pairs else field for field in left.fields]
    fields += [field for field in right.fields if field not in pairs.values()]
    return conjunction(tests), Scope(tuple(fields), left.qualified + right.qualified)


def _using_field(scope: Scope, name: str, side: str, label: str) -> Field:
    try:
        return scope.find(name)
    except Error as error:
        raise Error(f"{label.format(name)}, on the {side} side of the join: {error}") from None


def _merged(kind: JoinKind, left: Field, right: Field) -> Field:
    if kind == JoinKind.FULL:
        return Field(left.name, call("coalesce", left.value, right.value))
    return right if kind == JoinKind.RIGHT else left
