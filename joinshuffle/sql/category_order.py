"""Follow the order of an ordered categorical.

Its values are stored, hashed and tested for equality as any others are. Where their order matters, their positions
among the categories take their place.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.boundary import to_engine
from joinshuffle.errors import Error
from joinshuffle.expressions import call, evaluate, literal, render
from joinshuffle.expressions.functions.categories import Categories, advice, column_of
from joinshuffle.expressions.values.literals import is_null
from joinshuffle.plan.expressions import Call, Column, Expr, Literal
from joinshuffle.plan.types import INTEGER, is_scalar_key

INEQUALITIES = ("<", "<=", ">", ">=")


def order_of(*values: Expr) -> Column | None:
    """Returns an ordered categorical column that describes a mix of these values, or None if they compare by value.

    The column has no categories if the values disagree on their order.
    """
    orders = [_own_order(value) for value in values]
    known = [order for order in orders if order is not None]
    if not known:
        return None
    first = known[0]
    if first.categories is not None and all(_fits(*pair, first) for pair in zip(values, orders, strict=True)):
        return first
    return None if all(map(_is_ascending, known)) else Column(first.name, first.type, ordered=True)


def _own_order(value: Expr) -> Column | None:
    match value:
        case Column(ordered=True):
            return value
        case Call(name="category_at"):
            return column_of(value)
        case Call(name="coalesce", args=args):
            return order_of(*args)
        case Call(name="case", args=args):
            return order_of(*args[1::2], args[-1])
    return None


def _fits(value: Expr, own: Column | None, order: Column) -> bool:
    if own is not None:
        return own.type == order.type and own.categories is not None and own.categories.equals(order.categories)
    return isinstance(value, Literal) and (is_null(value) or _index(value, order) >= 0)


def _index(constant: Literal, order: Column) -> int:
    """Returns the position of the category that equals the constant, or -1."""
    assert order.categories is not None
    batch = Batch({order.id: to_engine(order.categories, order.type)}, len(order.categories))
    return int(pc.index(evaluate(call("=", order, constant), batch), True).as_py())


def _is_ascending(order: Column) -> bool:
    """Tells whether the order of the categories is also the order of their values."""
    if (categories := order.categories) is None or not is_scalar_key(order.type):
        return False
    return not pc.less(categories[:-1], categories[1:]).false_count


def inherited(*values: Expr) -> dict[str, Any]:
    """Returns the `Column` fields that a new column of these values inherits from their ordered categorical."""
    order = order_of(*values)
    return {} if order is None else {"declared": order.declared, "categories": order.categories, "ordered": True}


def comparable_in_order(values: Sequence[Expr]) -> Sequence[Expr]:
    """Returns what to compare or sort in place of these values: their positions, or the values themselves."""
    order = order_of(*values)
    return values if order is None or _is_ascending(order) else positions(values, order)


def compared(operator: str, left: Expr, right: Expr) -> Expr:
    return call(operator, *(comparable_in_order((left, right)) if operator in INEQUALITIES else (left, right)))


def positions(values: Sequence[Expr], order: Column) -> list[Expr]:
    if order.categories is None:
        raise _unordered(values)
    return [_position(value, order) for value in values]


def _position(value: Expr, order: Column) -> Expr:
    if isinstance(value, Literal):
        return literal(None if is_null(value) else _index(value, order), INTEGER)
    if isinstance(value, Call) and value.name == "category_at":
        return value.args[0]
    return call("category_position", value, Categories.of_column(order))


def category_at(position: Expr, order: Column) -> Expr:
    return call("category_at", position, Categories.of_column(order))


def _unordered(values: Sequence[Expr]) -> Error:
    subject, order = next((value, order) for value in values if (order := _own_order(value)) is not None)
    if order.categories is None:
        problem = "its order is unknown: its parts have different categories, or they are too many or were not stored"
    else:
        other = next(value for value in values if not _fits(value, _own_order(value), order))
        lack = "is none of its categories" if isinstance(other, Literal) else "does not have the same categories"
        problem = f"{render(other)} {lack}"
    return Error(f"{render(subject)} is an ordered categorical, but {problem}. {advice(subject)}")
