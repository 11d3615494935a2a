"""Implements CASE, COALESCE and NULLIF. A branch raises no error for the rows that an earlier one takes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import MAX_DICTIONARY_VALUE_BYTES, decoded
from joinshuffle.columns.library_versions import if_else
from joinshuffle.expressions.casts.coercion import as_condition, unify
from joinshuffle.expressions.functions.logical import comparison
from joinshuffle.expressions.values import decimals
from joinshuffle.expressions.values.domains import is_decimal
from joinshuffle.expressions.values.literals import TypedLiteral, is_null, null
from joinshuffle.expressions.values.vectors import Scope, Value, is_true, repeated
from joinshuffle.plan.expressions import TRUE, Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, INTEGER, NULL, is_bytes, stored


def bind_case(name: str, args: Sequence[Expr]) -> Expr:
    if len(args) % 2 == 0:
        args = [*args, null(NULL)]
    *results, otherwise = unify([*args[1::2], args[-1]])
    branches: list[Expr] = []
    for condition, result in zip(map(as_condition, args[:-1:2]), results, strict=True):
        if not isinstance(condition, Literal):
            branches += (condition, result)
        elif condition == TRUE:
            otherwise = result
            break
    if branches and otherwise.type != NULL:
        return Call("case", (*branches, otherwise), otherwise.type)
    return _typed(otherwise)


def bind_coalesce(name: str, args: Sequence[Expr]) -> Expr:
    unified = unify(args)
    candidates = [arg for arg in unified if not is_null(arg)]
    if len(candidates) > 1 and unified[0].type != NULL and not isinstance(candidates[0], Literal):
        return Call(name, tuple(candidates), unified[0].type)
    return _typed((candidates or unified)[0])


def bind_nullif(name: str, args: Sequence[Expr]) -> Expr:
    return bind_case("case", (comparison.bind("=", args), null(args[0].type), args[0]))


def _typed(expression: Expr) -> Expr:
    return TypedLiteral.of(expression.scalar, expression.type) if isinstance(expression, Literal) else expression


def run_case(call: Call, scope: Scope) -> Value:
    taken: list[pa.Array] = []
    results: list[Value] = []
    remaining = None
    for condition, result in zip(call.args[:-1:2], call.args[1::2], strict=True):
        if remaining is None:
            rows = is_true(scope.evaluate(condition))
            remaining = pc.invert(rows)
        else:
            rows = is_true(pc.and_(remaining, scope.where(condition, remaining)))
            remaining = pc.and_not(remaining, rows)
        if not rows.true_count:
            continue
        if not remaining.true_count:
            return _choose(taken, [*results, scope.where(result, rows)], call.type)
        taken.append(rows)
        results.append(scope.where(result, rows))
    return _choose(taken, [*results, scope.where(call.args[-1], remaining)], call.type)


def run_coalesce(call: Call, scope: Scope) -> Value:
    taken: list[pa.Array] = []
    results: list[Value] = [scope.evaluate(call.args[0])]
    remaining = results[0].is_null()
    for arg in call.args[1:]:
        if not remaining.true_count:
            break
        taken.append(repeated(pc.is_valid(results[-1]), len(remaining)))
        results.append(scope.where(arg, remaining))
        remaining = pc.and_(remaining, pc.is_null(results[-1]))
    return _choose(taken, results, call.type)


def _choose(taken: Sequence[pa.Array], results: Sequence[Value], kind: pa.DataType) -> Value:
    """Returns for each row the result of the first branch that takes it, or else the last result."""
    if not taken:
        return results[0]
    if is_decimal(kind := stored(kind)):
        results = decimals.aligned(results, kind)
    elif is_bytes(kind):
        if all(_is_codable(result, len(taken[0])) for result in results):
            return _choose_codes(taken, results)
        results = [decoded(result) for result in results]
    elif pa.types.is_nested(kind):
        return _choose_rows(taken, results)
    if len(taken) == 1:
        return if_else(taken[0], *results)
    return pc.case_when(pc.make_struct(*taken), *results)


def _choose_rows(taken: Sequence[pa.Array], results: Sequence[Value]) -> pa.Array:
    """Chooses among nested values by their row numbers, since Arrow's conditionals refuse some of those types."""
    arrays = [repeated(result, 1) for result in results]
    starts = np.cumsum([0, *map(len, arrays[:-1])])
    numbers = [
        pa.array(np.arange(len(result)) + start) if isinstance(result, pa.Array) else pa.scalar(start)
        for result, start in zip(results, starts, strict=True)
    ]
    return pa.concat_arrays(arrays).take(_choose(taken, numbers, BIGINT))


def _is_codable(result: Value, rows: int) -> bool:
    if isinstance(result, pa.Scalar):
        return not result.is_valid or result.as_buffer().size <= MAX_DICTIONARY_VALUE_BYTES
    return pa.types.is_dictionary(result.type) and len(result.dictionary) <= rows


def _choose_codes(taken: Sequence[pa.Array], results: Sequence[Value]) -> pa.Array:
    """Chooses among constants and dictionaries without copying text."""
    vocabularies = [result.dictionary if isinstance(result, pa.Array) else pa.repeat(result, 1) for result in results]
    merged = pa.concat_arrays(vocabularies).dictionary_encode()
    codes: list[Value] = []
    start = 0
    for result, vocabulary in zip(results, vocabularies, strict=True):
        new_codes = merged.indices.slice(start, len(vocabulary))
        codes.append(new_codes.take(result.indices) if isinstance(result, pa.Array) else new_codes[0])
        start += len(vocabulary)
    return pa.DictionaryArray.from_arrays(_choose(taken, codes, INTEGER), merged.dictionary, safe=False)
