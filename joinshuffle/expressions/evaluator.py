"""Computes expressions over a batch."""

import contextlib
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import decoded, nulls, plain, row_numbers_or_null
from joinshuffle.columns.views import values
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.analysis import can_fail, is_costly
from joinshuffle.expressions.functions.function_table import FUNCTIONS
from joinshuffle.expressions.rendering import render
from joinshuffle.expressions.values import decimals
from joinshuffle.expressions.values.domains import is_decimal
from joinshuffle.expressions.values.vectors import Value, is_true, repeated, through_dictionary
from joinshuffle.kernels.compiler import full
from joinshuffle.plan.expressions import TRUE, Call, Column, Expr, Literal, conjuncts
from joinshuffle.plan.types import BOOLEAN, sql_name, stored

_FEW_ROWS = 0.25  # Below this share of a batch, it pays to copy rows out for a costly function.


class Evaluator:
    """Computes expressions over one batch, and each common subexpression once."""

    def __init__(self, batch: Batch, *, optimistic: bool = True) -> None:
        self._batch = batch
        self._optimistic = optimistic
        self._by_identity: dict[int, tuple[Call, Value]] = {}  # Holding the call keeps its id from being reused.
        self._by_arguments: dict[Hashable, Value] = {}

    def evaluate(self, expression: Expr) -> pa.Array:
        """Returns the expression's value for each row, in any encoding."""
        if not self._batch.rows and not isinstance(expression, Column):
            return nulls(0, expression.type)
        value = self.value(expression)
        if isinstance(value, pa.Scalar) and is_decimal(value.type):
            value = decimals.narrow(value)
        return repeated(value, self._batch.rows)

    def value(self, expression: Expr) -> Value:
        """Does what `evaluate` does, but leaves a constant as a scalar."""
        if isinstance(expression, Column):
            return self._batch[expression]
        if isinstance(expression, Literal):
            return expression.scalar
        if id(expression) in self._by_identity:
            return self._by_identity[id(expression)][1]
        run_lazily = FUNCTIONS[expression.name].run_lazily
        try:
            result = (
                run_lazily(expression, self)
                if run_lazily
                else self._shared(expression, [*map(self.value, expression.args)])
            )
        except (ArithmeticError, pa.ArrowException) as cause:
            raise _explained(cause, expression) from None
        self._by_identity[id(expression)] = (expression, result)
        return result

    def _shared(self, call: Call, args: Sequence[Value]) -> Value:
        # Equal subexpressions have given the very same arrays, so there is no need to compare trees.
        key = (call.name, call.type, *map(_identity, call.args, args))
        if key not in self._by_arguments:
            self._by_arguments[key] = _apply(call, args)
        return self._by_arguments[key]

    def where(self, expression: Expr, needed: pa.Array | None) -> Value:
        """Computes the expression in the `needed` rows (all, if None). Other rows hold anything, and raise no error."""
        if needed is None or not isinstance(expression, Call) or needed.true_count == len(needed):
            return self.value(expression)
        if not (is_costly(expression) and needed.true_count < _FEW_ROWS * len(needed) and self._has_plain(expression)):
            if not can_fail(expression):
                return self.value(expression)
            if self._optimistic:
                # Most of what can fail does not, and trying every row is quicker than copying some out.
                with contextlib.suppress(Error):
                    return self.value(expression)
        rows = pc.indices_nonzero(needed)
        # The subset is not optimistic, or nested guards would retry a real error an exponential number of times.
        subset = Evaluator(self._batch.select(expression.columns).take(rows), optimistic=False)
        positions = full(len(needed), -1, np.int32)
        positions[values(rows, np.int64)] = np.arange(len(rows), dtype=np.int32)
        return pc.take(subset.evaluate(expression), row_numbers_or_null(positions), boundscheck=False)

    def _has_plain(self, call: Call) -> bool:
        return not all(pa.types.is_dictionary(self._batch[column].type) for column in call.columns)


def _identity(expression: Expr, value: Value) -> Hashable:
    return (id(value), expression.type) if isinstance(value, pa.Array) else Literal(value, expression.type)


def _apply(call: Call, args: Sequence[Value]) -> Value:
    function = FUNCTIONS[call.name]
    assert function.run is not None
    if function.strict and any(isinstance(arg, pa.Scalar) and not arg.is_valid for arg in args):
        return pa.scalar(None, stored(call.type))
    arrays = [arg for arg in args if isinstance(arg, pa.Array)]
    if not arrays:
        return plain(function.run(call, [pa.repeat(args[0], 1), *args[1:]]), call.type)[0]
    coded = arrays[0]
    if len(arrays) == 1 and pa.types.is_dictionary(coded.type):
        # The value that fails may be one that no row has.
        with contextlib.suppress(Error, ArithmeticError, pa.ArrowInvalid):
            if 0 < len(coded.dictionary) <= len(coded):
                whole = coded if function.strict else _with_null_in_dictionary(coded)
                results = function.run(call, [whole.dictionary if arg is coded else arg for arg in args])
                return through_dictionary(results, whole)
    return function.run(call, [decoded(arg) for arg in args])


def _with_null_in_dictionary(coded: pa.Array) -> pa.Array:
    if not coded.null_count:
        return coded
    dictionary = pa.concat_arrays([coded.dictionary, pa.nulls(1, coded.dictionary.type)])
    return pa.DictionaryArray.from_arrays(coded.indices.fill_null(len(coded.dictionary)), dictionary, safe=False)


def _explained(cause: Exception, call: Call) -> Error:
    if isinstance(cause, ZeroDivisionError):
        return Error(f"Division by zero in {render(call)}")
    if isinstance(cause, OverflowError) or "overflow" in str(cause):
        return Error(f"Overflow in {render(call)}: the result does not fit {sql_name(call.type)}")
    if isinstance(cause, pa.ArrowNotImplementedError):
        return UnsupportedError(f"{render(call)} is not supported for {sql_name(call.type)}: {cause}")
    return Error(f"Cannot compute {render(call)}: {cause}")


def evaluate(expression: Expr, batch: Batch) -> pa.Array:
    return Evaluator(batch).evaluate(expression)


def evaluate_all(expressions: Iterable[Expr], batch: Batch) -> list[pa.Array]:
    return list(map(Evaluator(batch).evaluate, expressions))


def mask(conditions: Iterable[Expr], batch: Batch) -> pa.BooleanArray:
    """Returns a mask, with no NULLs, of the rows where every condition is true.

    A condition that can fail sees only the rows that pass all the safe ones, and the fallible ones before it.
    """
    parts = [part for condition in conditions for part in conjuncts(condition)]
    parts.sort(key=lambda part: 2 if can_fail(part) else is_costly(part))
    evaluator = Evaluator(batch)
    passed = is_true(evaluator.evaluate(parts[0] if parts else TRUE).cast(BOOLEAN))
    for part in parts[1:]:
        if not passed.true_count:
            break
        passed = is_true(pc.and_(passed, evaluator.where(part, passed)))
    return passed
