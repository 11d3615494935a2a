"""Implements MIN, MAX and the aggregates that reduce to them. Their measures take any comparable type, and give it."""

from functools import partial

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import concatenated, decoded, nulls, row_numbers, row_numbers_or_null
from joinshuffle.columns.views import offsets_and_bytes
from joinshuffle.expressions.aggregates.accumulator import Accumulator
from joinshuffle.expressions.aggregates.definitions import AggregateCall, AggregateFunction, MeasureFunction
from joinshuffle.expressions.aggregates.picking import first_present
from joinshuffle.kernels import accumulate
from joinshuffle.kernels.compiler import Array, empty, frozen, full, grown
from joinshuffle.keys.words import (
    from_ordered_words,
    is_word,
    ordered_blobs_of,
    ordered_words_of,
)
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.types import is_bytes


class WordExtreme(Accumulator):
    """Computes MIN or MAX of values that fit one 64-bit word. MIN is the complement of the largest complement."""

    def __init__(self, kind: pa.DataType, largest: bool) -> None:
        super().__init__()
        self._kind, self._largest = kind, largest
        self._best = empty(0, np.int64)

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._best = grown(self._best, self._groups, np.iinfo(np.int64).min)
        words = ordered_words_of(array)
        accumulate.keep_largest(ids, words if self._largest else frozen(~words), self._best)

    def _result(self) -> pa.Array:
        best = self._best[: self._groups]
        return from_ordered_words(best if self._largest else ~best, self._kind)


class BytesExtreme(Accumulator):
    """Computes MIN or MAX of text, blobs and wide decimals. It collects candidates, and prunes to one per group."""

    def __init__(self, kind: pa.DataType, largest: bool) -> None:
        super().__init__()
        self._sign = 1 if largest else -1
        self._candidates = [(empty(0, np.int32), nulls(0, kind))]
        self._piled = 0

    @property
    def nbytes(self) -> int:
        return sum(ids.nbytes + array.nbytes for ids, array in self._candidates)

    def _add(self, ids: Array, array: pa.Array) -> None:
        if self._groups < len(ids):
            ids, array = self._survivors(ids, decoded(array))
        self._candidates.append((ids, decoded(array)))
        self._piled += len(ids)
        if self._piled > 2 * self._groups:
            self._candidates, self._piled = [self._survivors(*self._joined())], 0

    def _result(self) -> pa.Array:
        ids, array = self._joined()
        return array.take(row_numbers_or_null(self._winners(ids, array)))

    def _joined(self) -> tuple[Array, pa.Array]:
        return np.concatenate([ids for ids, _ in self._candidates]), concatenated(
            [array for _, array in self._candidates]
        )

    def _survivors(self, ids: Array, array: pa.Array) -> tuple[Array, pa.Array]:
        winners = self._winners(ids, array)
        rows = winners[winners >= 0]
        return ids[rows], array.take(row_numbers(rows))

    def _winners(self, ids: Array, array: pa.Array) -> Array:
        best = full(self._groups, -1, np.int32)
        blobs = array if is_bytes(array.type) else ordered_blobs_of(array)
        accumulate.best_bytes(frozen(ids), *offsets_and_bytes(blobs), self._sign, best)
        return best


def _extreme(function: str, use: AggregateCall, value: Expr, any_order: bool = False) -> Expr:
    """Binds a MIN or MAX measure of `value`. DISTINCT cannot change an extreme, so it is left out."""
    ranked, restore = use.block.ranked(value, f"{use.name.upper()} of", any_order=any_order)
    return restore(use.block.measure(function, [ranked], ranked.type))


def _any_value(use: AggregateCall) -> Expr:
    """Without ORDER BY it is the least value, so that the answer does not depend on the plan."""
    return first_present(use) if use.order else _extreme("min", use, use.arguments[0], any_order=True)


def _accumulator(kind: pa.DataType, largest: bool) -> Accumulator:
    return (WordExtreme if is_word(kind) else BytesExtreme)(kind, largest)


AGGREGATES = {
    "min": AggregateFunction(lambda use: _extreme("min", use, use.arguments[0]), unsupported_arity=2),
    "max": AggregateFunction(lambda use: _extreme("max", use, use.arguments[0]), unsupported_arity=2),
    "any_value": AggregateFunction(_any_value),
    "bool_and": AggregateFunction(lambda use: _extreme("min", use, use.condition())),
    "bool_or": AggregateFunction(lambda use: _extreme("max", use, use.condition())),
}
MEASURES = {
    "min": MeasureFunction(partial(_accumulator, largest=False), merged_by="min", is_count=False),
    "max": MeasureFunction(partial(_accumulator, largest=True), merged_by="max", is_count=False),
}
