"""Encode keys as bytes that are equal exactly when pandas matches the keys, whatever each partition's dtype.

Text is its UTF-8. Any other value starts with the byte 0xFF, which UTF-8 never uses, and a letter for its kind.
"""

from __future__ import annotations

import datetime as dt
import enum
import math
import numbers
import struct
import uuid
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.dataframes.conversion.carriers import expanded
from joinshuffle.errors import Error
from joinshuffle.plan.types import BLOB, TEXT

_Words = np.ndarray[Any, Any]

_WHOLE, _FLOAT, _NAIVE, _ZONED, _SPAN = (ord(letter) for letter in "iftzs")
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SECOND = _NANOSECONDS["s"]


@dataclass(frozen=True)
class Canonical:
    """Encodes one key of one side. Missing keys become NULL."""

    name: str  # for errors
    dates_are_times: bool = False  # A date matches its midnight on a side that holds times.

    def __call__(self, series: pd.Series) -> pa.Array | pa.ChunkedArray:
        dtype = series.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return expanded(self(pd.Series(series.cat.categories)), series.cat.codes.to_numpy())
        is_missing = series.isna().to_numpy()
        is_whole = dtype.kind in "bi" or (dtype.kind == "u" and dtype.itemsize < 8)
        if dtype.kind == "f":
            return _floats(series.to_numpy(np.float64, na_value=0), is_missing)
        if is_whole:
            return _packed(_WHOLE, is_missing, series.to_numpy(np.int64, na_value=0))
        if dtype.kind in "mM" and not pa.types.is_date((times := pa.array(series, from_pandas=True)).type):
            return _times(times, is_missing)
        if pd.api.types.infer_dtype(series, skipna=True) == "string":
            try:
                return pa.array(series, from_pandas=True).cast(TEXT).cast(BLOB)
            except UnicodeError:  # Text with a lone surrogate is encoded one value at a time.
                pass
        return self._one_by_one(series.to_numpy(object), is_missing)

    def _one_by_one(self, objects: _Words, is_missing: _Words) -> pa.Array:
        distinct: dict[Any, int] = {}
        codes = np.full(len(objects), -1, np.int32)
        try:
            codes[~is_missing] = [distinct.setdefault((type(key), key), len(distinct)) for key in objects[~is_missing]]
        except TypeError as problem:
            raise Error(f"Cannot merge on {self.name}: {problem}. Convert its values to tuples or text.") from None
        return expanded(pa.array([self._encoded(key) for _, key in distinct], BLOB), codes)

    def _encoded(self, key: Any) -> bytes:
        if isinstance(key, str):
            return key.encode(errors="surrogatepass")
        if isinstance(key, tuple | frozenset):
            parts = [self._encoded(part) for part in key]
            return _listed("T", parts) if isinstance(key, tuple) else _listed("S", sorted(parts))
        if pd.api.types.is_scalar(key) and pd.isna(key):  # It is inside a tuple, where None, NaN and NaT differ.
            return _listed("0", [b"nan" if isinstance(key, numbers.Number) else repr(key).encode()])
        if isinstance(key, dt.date | dt.timedelta | np.datetime64 | np.timedelta64):
            return self._time(key)
        if isinstance(key, numbers.Real | Decimal | np.bool_):
            return _number(key.item() if isinstance(key, np.generic) else key)
        match key:
            case bytes():
                return _listed("b", [key])
            case uuid.UUID():
                return _listed("u", [key.bytes])
            case complex():
                return _listed("c", [_number(key.real), _number(key.imag)]) if key.imag else _number(key.real)
            case dt.time(tzinfo=None):
                return _listed("h", [key.isoformat().encode()])
            case pd.Period():
                return _listed("p", [key.freqstr.encode(), _number(key.ordinal)])
            case pd.Interval():
                return _listed("v", [self._encoded(part) for part in (key.closed, key.left, key.right)])
            case enum.Enum():
                return _listed("e", [f"{type(key).__module__} {type(key).__qualname__} {key.name}".encode()])
        raise Error(
            f"Cannot merge on {self.name}: it holds {type(key).__name__} objects, whose equality only Python knows. "
            "Convert them to tuples, numbers or text."
        )

    def _time(self, key: Any) -> bytes:
        if isinstance(key, dt.date) and not isinstance(key, dt.datetime) and not self.dates_are_times:
            return _listed("d", [key.isoformat().encode()])
        is_span = isinstance(key, dt.timedelta | np.timedelta64)
        time = pd.Timedelta(key) if is_span else pd.Timestamp(key)
        kind = _SPAN if is_span else _ZONED if time.tzinfo else _NAIVE
        nanoseconds = int(time.asm8.view(np.int64)) * _NANOSECONDS[time.unit]
        return struct.pack("<BBqq", 0xFF, kind, *divmod(nanoseconds, _SECOND))


def _number(key: Any) -> bytes:
    exact = Fraction(key) if abs(key) != math.inf else None
    if exact is not None and exact.denominator == 1 and -(2**63) <= exact < 2**63:
        return struct.pack("<BBq", 0xFF, _WHOLE, int(exact))
    if exact is None or (abs(exact) < 2**1023 and float(exact) == exact) or isinstance(key, float):
        return struct.pack("<BBd", 0xFF, _FLOAT, float(key))
    return _listed("r", [hex(part).encode() for part in exact.as_integer_ratio()])


def _listed(kind: str, parts: list[bytes]) -> bytes:
    return b"\xff" + kind.encode() + b"".join(struct.pack("<q", len(part)) + part for part in parts)


def _floats(floats: _Words, is_missing: _Words) -> pa.Array:
    is_whole = (floats == np.trunc(floats)) & (floats >= -(2.0**63)) & (floats < 2.0**63)
    # NaN has many bit patterns, which must all give one key.
    bits = np.where(np.isnan(floats), np.nan, floats).view(np.int64)
    words = np.where(is_whole, np.where(is_whole, floats, 0).astype(np.int64), bits)
    return _packed(np.where(is_whole, _WHOLE, _FLOAT), is_missing, words)


def _times(times: pa.Array | pa.ChunkedArray, is_missing: _Words) -> pa.Array:
    kind = _SPAN if pa.types.is_duration(times.type) else _ZONED if times.type.tz else _NAIVE
    tick = _NANOSECONDS[times.type.unit]
    seconds, ticks = np.divmod(np.asarray(times.cast(pa.int64()).fill_null(0)), _SECOND // tick)
    return _packed(kind, is_missing, seconds, ticks * tick)


def _packed(kind: int | _Words, is_missing: _Words, *words: _Words) -> pa.Array:
    rows = np.empty(len(is_missing), [("mark", "u1"), ("kind", "u1"), ("words", "<i8", (len(words),))])
    rows["mark"], rows["kind"], rows["words"] = 0xFF, kind, np.column_stack(words)
    offsets = np.arange(len(rows) + 1, dtype=np.int64) * rows.itemsize
    validity = pa.array(~is_missing).buffers()[1]
    return pa.Array.from_buffers(BLOB, len(rows), [validity, pa.py_buffer(offsets), pa.py_buffer(rows.view(np.uint8))])
