"""Defines the values that the implementations of functions work on, and the helpers that they share."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.library_versions import if_else
from joinshuffle.columns.taking import taken
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import FALSE, TRUE, Call, Expr
from joinshuffle.plan.types import BOOLEAN, INTEGER, sql_name

# A value is a column in any encoding, or a constant of its engine type.
Value: TypeAlias = pa.Array | pa.Scalar

_Result = TypeVar("_Result")


class Scope(Protocol):
    """Describes the evaluator to a function that computes its own arguments."""

    def value(self, expression: Expr) -> Value: ...

    def evaluate(self, expression: Expr) -> pa.Array: ...

    def where(self, expression: Expr, needed: pa.Array | None) -> Value:
        """Computes the expression in the `needed` rows (all, if None). Other rows hold anything, and raise no error."""


def per_call(compute: Callable[[Call], _Result]) -> Callable[[Call], _Result]:
    """Caches a result for as long as the call lives. The key is its identity, since hashing a call walks all of it."""
    known: dict[int, _Result] = {}

    @functools.wraps(compute)
    def remembered(call: Call) -> _Result:
        key = id(call)
        if key not in known:
            known[key] = compute(call)
            weakref.finalize(call, known.pop, key, None)
        return known[key]

    return remembered


def wrong_types(name: str, args: Sequence[Expr]) -> Error:
    return Error(f"Cannot apply {name.upper()} to {' and '.join(sql_name(arg.type) for arg in args)}")


def repeated(value: Value, rows: int) -> pa.Array:
    return pa.repeat(value, rows) if isinstance(value, pa.Scalar) else value


def row_count(values: Sequence[Value]) -> int:
    """Returns the length of the arrays among the values."""
    return next(len(value) for value in values if isinstance(value, pa.Array))


def as_arrays(values: Sequence[Value]) -> list[pa.Array]:
    """Returns the values as arrays, with constants repeated to the length of the arrays among them."""
    rows = row_count(values)
    return [repeated(value, rows) for value in values]


def only_where(keep: pa.Array, array: pa.Array) -> pa.Array:
    """Returns the array with NULL in the rows where `keep` is not true."""
    return array if keep.true_count == len(keep) else if_else(keep, array, pa.scalar(None, array.type))


def null_where_any(args: Sequence[Value], result: pa.Array) -> pa.Array:
    """Sets a result that was computed without regard to NULLs to NULL wherever an array argument is."""
    present = [arg.is_valid() for arg in args if isinstance(arg, pa.Array) and arg.null_count]
    return only_where(functools.reduce(pc.and_, present), result) if present else result


def is_true(condition: pa.Array) -> pa.Array:
    return pc.and_kleene(condition, condition.is_valid()) if condition.null_count else condition


def through_dictionary(results: pa.Array, coded: pa.Array) -> pa.Array:
    """Returns each row's result, given the result for each value in the dictionary of `coded`."""
    if results.type == BOOLEAN and not results.null_count:
        # Comparing codes is several times quicker than gathering bits.
        if results.true_count == 1:
            return pc.equal(coded.indices, pc.index(results, TRUE.scalar).cast(INTEGER))
        if results.false_count == 1:
            return pc.not_equal(coded.indices, pc.index(results, FALSE.scalar).cast(INTEGER))
    return taken(results, coded.indices)


def per_distinct(array: pa.Array, compute: Callable[[pa.Scalar], object], kind: pa.DataType) -> pa.Array:
    """Calls `compute` once for each distinct value. It serves the rare spellings that Arrow has no kernel for."""
    coded = array.dictionary_encode()
    return pa.array([compute(value) for value in coded.dictionary], kind).take(coded.indices)
