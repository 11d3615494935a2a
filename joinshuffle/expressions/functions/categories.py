"""Turns the values of an ordered categorical into their positions among its categories, and back."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from joinshuffle.columns.boundary import positions_in, shown_value, to_engine
from joinshuffle.columns.encodings import plain
from joinshuffle.errors import Error
from joinshuffle.expressions.rendering import render
from joinshuffle.expressions.values.vectors import Value
from joinshuffle.plan.expressions import Call, Column, Expr, Literal
from joinshuffle.plan.types import INTEGER, is_period, is_scalar_key, sql_name


@dataclass(frozen=True, eq=False, kw_only=True)
class Categories(Literal):
    """Passes a column's categories as a call's last argument. Its scalar is a digest that tells lists apart."""

    column: Column

    @classmethod
    def of_column(cls, column: Column) -> Self:
        digest = hashlib.sha256(pa.record_batch([column.categories], ["categories"]).serialize()).hexdigest()
        return cls(pa.scalar(digest, pa.large_string()), column=column)


def column_of(call: Call) -> Column:
    """Returns the column whose categories the call uses."""
    categories = call.args[-1]
    assert isinstance(categories, Categories)
    return categories.column


def bind(name: str, args: Sequence[Expr]) -> Expr:
    categories = args[-1]
    assert isinstance(categories, Categories)
    return Call(name, tuple(args), INTEGER if name == "category_position" else categories.column.type)


def run_position(call: Call, args: Sequence[Value]) -> pa.Array:
    column = column_of(call)
    values = plain(args[0], column.type)
    positions = positions_in(values, column.categories)
    if positions.null_count > values.null_count:
        stray = shown_value(values.filter(positions.is_null()).drop_null(), column.type)
        raise Error(f"{render(call.args[0])} holds {stray!r}, which is none of its categories. {advice(call.args[0])}")
    return positions


def run_at(call: Call, args: Sequence[Value]) -> pa.Array:
    return to_engine(column_of(call).categories, call.type).take(args[0])


def bind_by_value(name: str, args: Sequence[Expr]) -> Expr:
    """Builds a call that gives the same values, without the order of their categories."""
    return Call(name, tuple(args), args[0].type)


def advice(value: Expr) -> str:
    if is_scalar_key(value.type) and not is_period(value.type):
        return f"To order it by value, write CAST(... AS {sql_name(value.type)})."
    return "Give all its parts the same categories."
