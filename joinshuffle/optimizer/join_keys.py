"""Find the equalities and inequalities in a join's conditions."""

from collections.abc import Iterable

from joinshuffle.plan.expressions import Call, Column, Expr
from joinshuffle.plan.join_terms import Bound, JoinKey
from joinshuffle.plan.types import is_comparable


def equated(condition: Expr) -> tuple[Expr, Expr] | None:
    """Returns the two sides of an equality that a hash table can test, or None for any other condition."""
    if isinstance(condition, Call) and condition.name in ("=", "<=>"):
        a, b = condition.args
        if a.columns and b.columns and a.type == b.type and is_comparable(a.type):
            return a, b
    return None


def keys_and_residual(
    conditions: Iterable[Expr], left_columns: Iterable[Column]
) -> tuple[tuple[JoinKey, ...], tuple[Expr, ...]]:
    left = frozenset(left_columns)
    keys, residual = [], []
    for condition in conditions:
        sides = sorted(equated(condition) or (), key=lambda side: not side.columns <= left)
        if sides and sides[0].columns <= left and sides[1].columns.isdisjoint(left):
            keys.append(JoinKey(sides[0], sides[1], isinstance(condition, Call) and condition.name == "<=>"))
        else:
            residual.append(condition)
    return tuple(keys), tuple(residual)


def bounds_in(conditions: Iterable[Expr], left_columns: Iterable[Column]) -> tuple[Bound, ...]:
    left = frozenset(left_columns)
    bounds = []
    for condition in conditions:
        if isinstance(condition, Call) and condition.name in ("<", "<=", ">", ">="):
            (a, b), is_strict = condition.args, "=" not in condition.name
            for probe, build, is_upper in ((a, b, ">" in condition.name), (b, a, "<" in condition.name)):
                is_across = probe.columns and probe.columns <= left and build.columns and build.columns.isdisjoint(left)
                if is_across and a.type == b.type and is_comparable(a.type):
                    bounds.append(Bound(probe, build, is_upper, is_strict))
    return tuple(bounds)
