"""Implements casts to text, in DuckDB's spelling."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns import periods
from joinshuffle.columns.library_versions import if_else
from joinshuffle.columns.views import values
from joinshuffle.errors import UnsupportedError
from joinshuffle.expressions.casts import uuids
from joinshuffle.expressions.values import decimals, intervals
from joinshuffle.expressions.values.domains import DAY_SECONDS, is_counted, is_instant, is_span, scale, tick, ticks_of
from joinshuffle.expressions.values.vectors import only_where, per_distinct
from joinshuffle.plan.types import BLOB, BOOLEAN, DOUBLE, INTERVAL, JSON, TEXT, UUID, is_period, is_utc_time

_YEAR_1 = -719_162 * DAY_SECONDS
_YEAR_10000 = 2_932_897 * DAY_SECONDS


def can_spell(kind: pa.DataType) -> bool:
    return kind in (BOOLEAN, BLOB, INTERVAL, UUID, JSON) or any(
        member(kind) for member in (is_counted, pa.types.is_floating, is_utc_time, is_period)
    )


def spell(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(kind):
        return _decimal(array, kind)
    if pa.types.is_floating(kind):
        return _float(array)
    if is_instant(kind):
        return _instant(array)
    if pa.types.is_time(kind):
        return _without_trailing_zeros(array.cast(TEXT))
    if is_span(kind):
        return per_distinct(array if kind == INTERVAL else intervals.from_duration(array), intervals.spell, TEXT)
    if kind == UUID:
        return uuids.spell(array)
    if is_period(kind):
        return periods.spell(array, kind)
    if is_utc_time(kind):
        return _joined(spell(array, array.type), "+00")
    if kind == BLOB:
        return per_distinct(array, _blob, TEXT)
    return array.cast(TEXT)


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(
        *(pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, ""))
    )


def _decimal(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Formats decimals from their unscaled digits, since Arrow writes small decimals with an exponent."""
    signed = decimals.as_whole(array).cast(TEXT)
    if not kind.scale:
        return signed
    digits = pc.ascii_lpad(pc.ascii_ltrim(signed, "-"), min(kind.scale + 1, kind.precision), "0")
    unsigned = pc.binary_replace_slice(digits, -kind.scale, -kind.scale, ".")
    return if_else(pc.starts_with(signed, "-"), _joined("-", unsigned), unsigned)


def _float(array: pa.Array) -> pa.Array:
    # NumPy lays a double out as DuckDB does. A FLOAT goes by way of the double with the same shortest digits.
    doubles = array if array.type == DOUBLE else array.cast(TEXT).cast(DOUBLE)
    text = values(doubles, np.float64).astype(np.str_)
    numbers = values(array, f"f{array.type.byte_width}")
    text[np.isnan(numbers) & np.signbit(numbers)] = "-nan"
    return only_where(array.is_valid(), pa.array(text, TEXT))


def _instant(array: pa.Array) -> pa.Array:
    kind = array.type
    for extreme in pc.min_max(ticks_of(array)).as_py().values():
        if extreme is not None and not _YEAR_1 <= extreme * tick(kind) < _YEAR_10000:
            raise UnsupportedError("Casting a date outside the years 1 to 9999 to VARCHAR is not supported")
    if not pa.types.is_timestamp(kind):
        return array.cast(TEXT)
    text = array.view(pa.timestamp(kind.unit)).cast(TEXT)
    if scale(kind):
        text = _without_trailing_zeros(text)
    return _joined(text, "+00") if kind.tz else text


def _without_trailing_zeros(text: pa.Array) -> pa.Array:
    return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")


def _blob(blob: pa.Scalar) -> str:
    return "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b"\\'\"" else f"\\x{byte:02X}" for byte in blob.as_py()
    )
