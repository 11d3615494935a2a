"""Checksum a result on the workers, so that two results can be compared in any order without being collected."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import plain
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.placement import row_hashes
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import DOUBLE, NULL, TEXT, is_comparable

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_VALUE_TOLERANCE = 1e-9  # of one float: relative, or absolute below 1
_SUM_TOLERANCE = 1e-13  # for the rounding of the checksum itself


@dataclass(frozen=True)
class Checksum:
    rows: int = 0
    hashes: int = 0  # the sum of the rows' hashes, in which all but finite floats take part
    floats: float = 0.0  # the sum of the finite floats, each weighted by its row's hash and its column
    magnitude: float = 0.0  # the same sum, without signs

    def __add__(self, other: Checksum) -> Checksum:
        hashes = (self.hashes + other.hashes) % 2**64
        return Checksum(self.rows + other.rows, hashes, self.floats + other.floats, self.magnitude + other.magnitude)

    def matches(self, other: Checksum) -> bool:
        allowed = _VALUE_TOLERANCE * math.sqrt(self.rows) + _SUM_TOLERANCE * self.magnitude
        return (self.rows, self.hashes) == (other.rows, other.hashes) and abs(self.floats - other.floats) <= allowed


@dataclass(frozen=True)
class SumUp:
    """This sink returns the checksum of a task's rows."""

    columns: tuple[Column, ...]

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> Checksum:
        return sum(map(self._of, batches), Checksum())

    def _of(self, batch: Batch) -> Checksum:
        hashes, floats = np.ones(batch.rows, np.uint64), []
        for column in self.columns:
            array = plain(batch[column], column.type)
            if pa.types.is_floating(column.type):
                numbers = array.cast(DOUBLE).fill_null(0).to_numpy()
                is_finite = np.isfinite(numbers)
                # On this scale an error in the last digits is equally small for any size of number.
                floats.append(np.arcsinh(np.where(is_finite, numbers, 0)))
                words = row_hashes([pa.array(np.where(is_finite, 0, numbers))], [DOUBLE], batch.rows)
            else:
                words = _words(array)
            hashes = _mixed(hashes + words + array.is_valid().to_numpy(zero_copy_only=False))
        total, magnitude, weights = 0.0, 0.0, hashes
        for numbers in floats:
            weights = _mixed(weights)
            terms = numbers * (0.5 + weights / 2.0**65)
            total, magnitude = total + float(terms.sum()), magnitude + float(np.abs(terms).sum())
        return Checksum(batch.rows, int(hashes.sum()), total, magnitude)


def _words(array: pa.Array) -> Array:
    if array.type == NULL:
        return np.zeros(len(array), np.uint64)
    if not is_comparable(array.type):  # Other values only ever pass through a query, so their text is exact.
        array = pa.array([None if value is None else repr(value) for value in array.to_pylist()], TEXT)
    return row_hashes([array], [array.type], len(array))


def _mixed(words: Array) -> Array:
    product: Array = (words ^ (words >> np.uint64(32))) * _MIXER
    product ^= product >> np.uint64(29)
    return product
