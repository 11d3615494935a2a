"""One running value per group, for each aggregate function. All but `Count` give NULL for a group with no values."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import (
    concatenated,
    decoded,
    from_values,
    narrowed,
    nulls,
    offsets_and_bytes,
    row_numbers,
    row_numbers_or_null,
    valid_flags,
    values,
)
from joinshuffle.errors import Error
from joinshuffle.kernels import accumulate
from joinshuffle.kernels.compiler import Array, empty, frozen, full, grown
from joinshuffle.keys.words import (
    from_ordered_words,
    is_word,
    ordered_blobs_of,
    ordered_words_of,
    wide_words_of,
    words_of,
)
from joinshuffle.plan.nodes import Measure
from joinshuffle.plan.types import MOMENTS, is_bytes, stored


class Accumulator(ABC):
    def __init__(self) -> None:
        self._groups = 0
        self._seen: Array | None = None  # which groups have a value; None until there is a NULL

    def add(self, ids: Array, groups: int, array: pa.Array) -> None:
        """`groups` is how many there are so far."""
        if array.null_count and self._seen is None:
            self._seen = full(self._groups, True, np.bool_)
        if (valid := valid_flags(array)) is not None:
            ids, array = frozen(ids[valid]), array.drop_null()
        self._groups = groups
        if self._seen is not None:
            self._seen = grown(self._seen, groups)
            self._seen[ids] = True
        self._add(ids, array)

    def result(self) -> pa.Array:
        array = self._result()
        if self._seen is None:
            return array
        return pc.if_else(pa.array(self._seen[: self._groups]), array, pa.scalar(None, array.type))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self).values() if isinstance(part, np.ndarray))

    @abstractmethod
    def _add(self, ids: Array, array: pa.Array) -> None:
        """No value is NULL."""

    @abstractmethod
    def _result(self) -> pa.Array: ...


class Count(Accumulator):
    def __init__(self) -> None:
        super().__init__()
        self._counts = empty(0, np.int64)

    def add(self, ids: Array, groups: int, array: pa.Array) -> None:
        """With `array` None, counts rows."""
        valid = None if array is None else valid_flags(array)
        self._groups = groups
        self._add(ids if valid is None else frozen(ids[valid]), array)

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._counts = grown(self._counts, self._groups)
        if self._groups == 1:
            self._counts[0] += len(ids)
        else:
            accumulate.count_rows(ids, self._counts)

    def _result(self) -> pa.Array:
        return from_values(self._counts[: self._groups], pa.int64())


class PlainSum(Accumulator):
    """Of doubles, or of counts, which cannot overflow."""

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__()
        self._kind = kind
        self._sums = empty(0, np.float64 if pa.types.is_floating(kind) else np.int64)

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._sums = grown(self._sums, self._groups)
        if self._groups == 1:  # a running total in memory would make each addition wait for the last
            with np.errstate(all="ignore"):
                self._sums[0] += values(array, self._sums.dtype).sum()
        else:
            accumulate.add(ids, values(array, self._sums.dtype), self._sums)

    def _result(self) -> pa.Array:
        return from_values(self._sums[: self._groups], self._kind)


class ExactSum(Accumulator):
    """Of integers and decimals, in 128 bits. The high word is only touched when the low one overflows."""

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__()
        self._kind = kind
        self._sums, self._carries = empty(0, np.int64), empty(0, np.int64)
        self._wide = False

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._sums, self._carries = grown(self._sums, self._groups), grown(self._carries, self._groups)
        array = narrowed(array)
        if pa.types.is_decimal(array.type) or array.type == pa.uint64():
            low, high = wide_words_of(array)
            self._wide = True
            if accumulate.add_with_carry(ids, frozen(high + (low < 0)), self._carries, empty(self._groups, np.int64)):
                raise self._overflow()
        else:
            low = words_of(array)
        self._wide |= accumulate.add_with_carry(ids, low, self._sums, self._carries)

    def _result(self) -> pa.Array:
        low = self._sums[: self._groups]
        if not self._wide:
            return from_values(low, pa.int64())
        totals = from_values(np.stack([low, self._carries[: self._groups] - (low < 0)], axis=1).ravel(), self._kind)
        try:
            totals.validate(full=True)
        except pa.ArrowInvalid:
            raise self._overflow() from None
        return totals

    def _overflow(self) -> Error:
        return Error(f"Overflow: a SUM does not fit in {self._kind.precision} digits. Cast its argument to DOUBLE.")


class Moments(Accumulator):
    """Count, mean and the sum of squared deviations, which unlike a sum of squares keeps its digits."""

    def __init__(self) -> None:
        super().__init__()
        self._counts, self._means, self._squares = empty(0, np.int64), empty(0, np.float64), empty(0, np.float64)

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._counts, self._means, self._squares = (
            grown(part, self._groups) for part in (self._counts, self._means, self._squares)
        )
        if array.type == MOMENTS:
            given = [values(array.field(field.name), field.type.to_pandas_dtype()) for field in MOMENTS]
        else:
            given = [frozen(full(len(ids), 1, np.int64)), values(array, np.float64), frozen(np.zeros(len(ids)))]
        weights, means, spreads = given
        accumulate.add_moments(ids, weights, means, spreads, self._counts, self._means, self._squares)

    def _result(self) -> pa.Array:
        parts = [part[: self._groups] for part in (self._counts, self._means, self._squares)]
        return pa.StructArray.from_arrays(parts, fields=list(MOMENTS))


class WordExtreme(Accumulator):
    """MIN or MAX of values that are one word. The least word is the complement of the largest complement."""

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
    """MIN or MAX of text, blobs and wide decimals. Rivals pile up, and are now and then cut to one per group."""

    def __init__(self, kind: pa.DataType, largest: bool) -> None:
        super().__init__()
        self._sign = 1 if largest else -1
        self._rivals = [(empty(0, np.int32), nulls(0, kind))]
        self._piled = 0

    @property
    def nbytes(self) -> int:
        return sum(ids.nbytes + array.nbytes for ids, array in self._rivals)

    def _add(self, ids: Array, array: pa.Array) -> None:
        if self._groups < len(ids):
            ids, array = self._survivors(ids, decoded(array))
        self._rivals.append((ids, decoded(array)))
        self._piled += len(ids)
        if self._piled > 2 * self._groups:
            self._rivals, self._piled = [self._survivors(*self._joined())], 0

    def _result(self) -> pa.Array:
        ids, array = self._joined()
        return array.take(row_numbers_or_null(self._winners(ids, array)))

    def _joined(self) -> tuple[Array, pa.Array]:
        return np.concatenate([ids for ids, _ in self._rivals]), concatenated([array for _, array in self._rivals])

    def _survivors(self, ids: Array, array: pa.Array) -> tuple[Array, pa.Array]:
        winners = self._winners(ids, array)
        rows = winners[winners >= 0]
        return ids[rows], array.take(row_numbers(rows))

    def _winners(self, ids: Array, array: pa.Array) -> Array:
        best = full(self._groups, -1, np.int32)
        blobs = array if is_bytes(array.type) else ordered_blobs_of(array)
        accumulate.best_bytes(frozen(ids), *offsets_and_bytes(blobs), self._sign, best)
        return best


def accumulator(measure: Measure, merging: bool) -> Accumulator:
    """When `merging`, its input is what accumulators of the same measure gave."""
    kind = stored(measure.column.type)
    if measure.function == "count":
        return PlainSum(kind) if merging else Count()
    if measure.function == "moments":
        return Moments()
    if measure.function == "sum":
        return PlainSum(kind) if pa.types.is_floating(kind) else ExactSum(kind)
    return (WordExtreme if is_word(kind) else BytesExtreme)(kind, largest=measure.function == "max")
