"""Find the equalities and inequalities in a join's conditions."""

from collections.abc import Iterable

from joinshuffle.expressions import call, needs_guard
from joinshuffle.plan.expressions import Call, Column, Expr
from joinshuffle.plan.join_terms import Bound, JoinKey
from joinshuffle.plan.types import is_comparable

_INEQUALITIES = ("<", "<=", ">", ">=")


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
    """Returns the inequalities between the sides that hold for every pair of rows which passes the conditions."""
    left = frozenset(left_columns)
    return tuple(bound for condition in conditions if (bound := _bound(condition, left)))


def reads_both(expression: Expr, left: frozenset[Column]) -> bool:
    return not expression.columns <= left and not expression.columns.isdisjoint(left)


def disjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Call) and condition.name == "or":
        return [part for arg in condition.args for part in disjuncts(arg)]
    return [condition]


def _bound(condition: Expr, left: frozenset[Column]) -> Bound | None:
    """Returns the bound of an inequality, which may stand in an OR with tests of one side that free a row of it."""
    parts = disjuncts(condition)
    across, freeing = [p for p in parts if reads_both(p, left)], [p for p in parts if not reads_both(p, left)]
    if len(across) != 1 or not isinstance(test := across[0], Call):
        return None
    if test.name == "coalesce" and len(test.args) == 2 and isinstance(inner := test.args[0], Call):
        test, freeing = inner, [*freeing, *(call("is_null", arg) for arg in inner.args if inner.name in _INEQUALITIES)]
    if test.name not in _INEQUALITIES or (freeing and needs_guard([condition])):
        return None
    values = []
    for value in test.args:
        if isinstance(value, Call) and value.name == "coalesce" and reads_both(value, left):  # as in COALESCE(hi, t)
            value = value.args[0]
            freeing.append(call("is_null", value))
        values.append(value)
    (a, b), is_strict = values, "=" not in test.name
    if a.type != b.type or not is_comparable(a.type) or any(reads_both(part, left) for part in freeing):
        return None
    for probe, build, is_upper in ((a, b, ">" in test.name), (b, a, "<" in test.name)):
        if probe.columns and probe.columns <= left and build.columns and build.columns.isdisjoint(left):
            ours, theirs = ([part for part in freeing if (part.columns <= left) == side] for side in (True, False))
            return Bound(probe, build, is_upper, is_strict, _any_of(ours), _any_of(theirs))
    return None


def _any_of(conditions: list[Expr]) -> Expr | None:
    return call("or", *conditions) if conditions else None
