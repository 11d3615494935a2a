"""Finds the value that lies a share of the way between two others, rounded as DuckDB rounds it."""

from decimal import Context, Decimal

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import flags, from_values, narrowed, plain
from joinshuffle.columns.views import values
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.types import INTERVAL, MAX_PRECISION

_EXACT_IN_A_DOUBLE = 2**53
_MICROS_PER_DAY = 86_400_000_000
_INTERVAL = np.dtype([("months", np.int32), ("days", np.int32), ("nanos", np.int64)])


def between(low: pa.Array, high: pa.Array, shares: Array) -> pa.Array:
    """Takes floats, decimals, intervals, or times of 64 bits, and gives the same type."""
    kind = low.type
    with np.errstate(all="ignore"):
        if pa.types.is_floating(kind):
            start, end = (values(array.cast(pa.float64()), np.float64) for array in (low, high))
            mixed = np.where((start == end) | (shares == 0), start, start * (1 - shares) + end * shares)
            return from_values(mixed.astype(kind.to_pandas_dtype()), kind, low)
        if pa.types.is_decimal(kind):
            return _decimals(low, high, shares)
        if kind == INTERVAL:
            micros = _ticks(_micros(low), _micros(high), shares)
            parts, rest = np.zeros(len(low), _INTERVAL), np.fmod(micros, _MICROS_PER_DAY)
            parts["days"], parts["nanos"] = (micros - rest) // _MICROS_PER_DAY, rest * 1000
            return from_values(parts.view(np.int64), kind, low)
        return from_values(_ticks(values(low, np.int64), values(high, np.int64), shares), kind, low)


def _micros(intervals: pa.Array) -> Array:
    parts = values(intervals, _INTERVAL)
    return np.asarray(
        (parts["months"].astype(np.int64) * 30 + parts["days"]) * _MICROS_PER_DAY + parts["nanos"] // 1000
    )


def _ticks(start: Array, end: Array, shares: Array) -> Array:
    """Rounds halves away from zero. Ticks that a double cannot hold are moved from the start, to lose no digits."""
    mixed = start * (1 - shares) + end * shares
    rounded = np.trunc(mixed + np.copysign(0.5, mixed)).astype(np.int64)
    gap = end.view(np.uint64) - start.view(np.uint64)  # It may not fit a signed word.
    gap, sign = np.where(end < start, -gap, gap), np.where(end < start, -1, 1)
    moved = start + sign * np.round(gap * shares).astype(np.uint64).view(np.int64)
    return np.where(np.abs(mixed) < _EXACT_IN_A_DOUBLE / 2, np.where(start == end, start, rounded), moved)


def _decimals(low: pa.Array, high: pa.Array, shares: Array) -> pa.Array:
    """Drops the digits beyond the type's scale."""
    words = [narrowed(array) for array in (low, high)]
    if all(array.type == pa.int64() for array in words):
        start, end = (values(array, np.int64) * flags(low.is_valid()) for array in words)
        if max(-int(start.min()), -int(end.min()), int(start.max()), int(end.max())) < _EXACT_IN_A_DOUBLE:
            return plain(from_values((start + (end - start) * shares).astype(np.int64), pa.int64(), low), low.type)
    wide, unit = Context(2 * MAX_PRECISION, "ROUND_DOWN"), Decimal(1).scaleb(-low.type.scale)
    mixed = [
        None if first is None else wide.quantize(wide.fma(wide.subtract(last, first), Decimal(share), first), unit)
        for first, last, share in zip(low.to_pylist(), high.to_pylist(), shares.tolist(), strict=True)
    ]
    return pa.array(mixed, low.type)
