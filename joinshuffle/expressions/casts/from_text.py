"""Implements casts from text. Text that does not spell a value of the type gives NULL.

Arrow reads the usual spelling of each type. The others that DuckDB accepts, such as `1_000` or `2020/1/2`, are read in
Python, once for each distinct text.
"""

import contextlib
import decimal
import re
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns import periods
from joinshuffle.columns.encodings import plain
from joinshuffle.errors import UnsupportedError
from joinshuffle.expressions.casts import uuids
from joinshuffle.expressions.values import decimals, intervals
from joinshuffle.expressions.values.domains import DAY_SECONDS, from_ticks, is_exact, is_instant, scale, whole_digits
from joinshuffle.expressions.values.vectors import only_where, per_distinct
from joinshuffle.plan.types import (
    BLOB,
    BOOLEAN,
    DATE,
    INTERVAL,
    MAX_PRECISION,
    TEXT,
    UUID,
    is_period,
    is_utc_time,
    sql_name,
    stored,
)

_SPACE = " \t\n\v\f\r"
_DIGITS = r"\d+(?:_\d+)*"
_NUMBER = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?{_DIGITS})?", re.ASCII | re.I)
_OTHER_BASE = re.compile(r"0x[0-9a-f]+(_[0-9a-f]+)*|0b[01]+(_[01]+)*", re.I)
_NOT_FINITE = re.compile(r"[+-]?(inf|infinity|nan)", re.I)
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:\.(?P<fraction>\d*))?)?"
_ZONE = r"(?:Z| (?i:UTC)|(?P<sign>[+-])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?| (?P<zone>[A-Za-z][\w/+-]*))?"
_DAY = r"(?P<year>-?\d{2,7})(?P<separator>[-/\\ ])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)"
_INSTANT = re.compile(rf"{_DAY}(?:[ T]\s*{_CLOCK}{_ZONE})?", re.ASCII)
_TIME = re.compile(rf"(?:{_DAY}[ T]\s*)?{_CLOCK}{_ZONE}", re.ASCII)
_SPECIAL_INSTANT = re.compile(r"-?inf(inity)?|epoch|.*\d \(BC\).*", re.I)
_BLOB = re.compile(r"(?:[\x00-\x5b\x5d-\x7f]|\\x[0-9a-fA-F]{2})*")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


def can_parse(kind: pa.DataType) -> bool:
    return kind in (BOOLEAN, BLOB, INTERVAL, UUID) or any(
        member(kind)
        for member in (is_exact, is_instant, pa.types.is_floating, pa.types.is_time, is_utc_time, is_period)
    )


def parse(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == BOOLEAN:
        positions = pc.index_in(pc.ascii_lower(text), pa.array(_BOOLEANS.keys(), TEXT))
        return pa.array(_BOOLEANS.values()).take(positions)
    if kind == UUID:
        return uuids.parse(text)
    if is_period(kind):
        return per_distinct(text, lambda value: periods.parse(value.as_py(), kind), stored(kind))
    if is_utc_time(kind):
        return per_distinct(text, lambda value: _read_utc_time(value.as_py(), stored(kind)), stored(kind))
    pattern, read = _spellings(kind)
    usual = pa.nulls(len(text), kind)
    # A few texts are read sooner than a pattern is compiled. If Arrow meets 30 February, Python reads them all.
    if pattern and len(text) > 4:
        with contextlib.suppress(pa.ArrowInvalid):
            usual = _read_usual(only_where(pc.match_substring_regex(text, f"^(?:{pattern})$"), text), kind)
    if usual.null_count == text.null_count:
        return usual
    others = per_distinct(only_where(usual.is_null(), text), lambda value: read(value.as_py(), kind), kind)
    return pc.coalesce(usual, others)


def _spellings(kind: pa.DataType) -> tuple[str | None, Callable[[str, pa.DataType], object]]:
    """Returns a pattern for the spellings that Arrow reads as DuckDB does, and a function that reads all others."""
    if pa.types.is_integer(kind):
        return r"-?\d{1,20}", _read_exact
    if pa.types.is_decimal(kind):
        return rf"-?\d{{1,{max(whole_digits(kind), 1)}}}(\.\d+)?", _read_exact
    if pa.types.is_floating(kind):
        return r"-?\d+(\.\d+)?([eE][+-]?\d{1,2})?", _read_float
    if kind == DATE:
        return r"\d{4}-\d\d-\d\d", _read_instant
    if pa.types.is_timestamp(kind):
        # Nanoseconds reach only from 1677 to 2262.
        year = r"(?:1[7-9]|2[01])\d\d" if kind.unit == "ns" else r"\d{4}"
        fraction = rf"(\.\d{{1,{scale(kind)}}})?" if scale(kind) else ""
        return rf"{year}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d{fraction}(Z|\+00|\+00:00)?)?)?", _read_instant
    if kind == BLOB:
        return r"[\x00-\x5b\x5d-\x7f]*", _read_blob
    if kind == INTERVAL:
        return None, lambda text, _: intervals.parse(text)
    return None, _read_time


def _read_usual(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(kind):
        return pc.replace_substring_regex(text, r"(Z|\+00|\+00:00)$", "").cast(pa.timestamp(kind.unit)).view(kind)
    if pa.types.is_decimal(kind):
        # The digit after the last one kept is the only one that decides the rounding.
        cut = pc.replace_substring_regex(text, rf"(\.\d{{{kind.scale + 1}}})\d+", r"\1")
        source = pa.decimal256(2 * MAX_PRECISION, kind.scale + 1)
        return plain(decimals.rescaled(cut.cast(source), source, kind), kind)
    return text.cast(kind)


def _read_exact(text: str, kind: pa.DataType) -> pa.Scalar | None:
    text = text.strip(_SPACE)
    if pa.types.is_integer(kind) and _OTHER_BASE.fullmatch(text):
        return from_ticks(int(text, 0), kind)
    if not _NUMBER.fullmatch(text):
        return None
    context = decimal.Context(MAX_PRECISION, decimal.ROUND_HALF_UP, traps=[decimal.InvalidOperation])
    try:
        value = decimal.Decimal(text, context)
        rounded = context.quantize(value, decimal.Decimal(f"1e-{scale(kind)}"))
    except decimal.InvalidOperation:
        return None
    if value < 0 and pa.types.is_unsigned_integer(kind):
        return None
    return from_ticks(int(context.scaleb(rounded, scale(kind))), kind)


def _read_float(text: str, kind: pa.DataType) -> float | None:
    text = text.strip(_SPACE)
    return float(text) if _NUMBER.fullmatch(text) or _NOT_FINITE.fullmatch(text) else None


def _read_blob(text: str, kind: pa.DataType) -> bytes | None:
    return text.encode().decode("unicode_escape").encode("latin-1") if _BLOB.fullmatch(text) else None


def _read_instant(text: str, kind: pa.DataType) -> pa.Scalar | None:
    text = text.strip(_SPACE)
    match = _INSTANT.fullmatch(text)
    if _SPECIAL_INSTANT.fullmatch(text) or (match and match["zone"]):
        raise UnsupportedError(f"Reading '{text}' as {sql_name(kind)} is not supported")
    if not match:
        return None
    days, seconds = _days(match), _seconds(match, max(scale(kind), 6))
    if days is None or seconds is None:
        return None
    if kind == DATE:
        return from_ticks(days, kind)
    if kind.tz and match["sign"]:
        offset = int(match["zone_hour"]) * 3600 + int(match["zone_minute"] or 0) * 60
        seconds -= offset if match["sign"] == "+" else -offset
    ticks = (days * DAY_SECONDS + seconds) * 10 ** scale(kind)
    return from_ticks(int(ticks + Fraction(1 if ticks > 0 else -1, 2)), kind)


def _read_time(text: str, kind: pa.DataType) -> pa.Scalar | None:
    match = _TIME.fullmatch(text.strip(_SPACE))
    seconds = _seconds(match, scale(kind)) if match else None
    if seconds == DAY_SECONDS:
        raise UnsupportedError("The time 24:00:00 is not supported")
    return None if seconds is None else from_ticks(int(seconds * 10 ** scale(kind)), kind)


def _read_utc_time(text: str, kind: pa.DataType) -> pa.Scalar | None:
    match = _TIME.fullmatch(text.strip(_SPACE))
    is_elsewhere = match and (match["zone"] or int(match["zone_hour"] or 0) or int(match["zone_minute"] or 0))
    return None if is_elsewhere else _read_time(text, kind)


def _days(match: re.Match[str]) -> int | None:
    try:
        day = np.datetime64(f"{int(match['year']):04}-{int(match['month']):02}-{int(match['day']):02}", "D")
    except ValueError:
        return None
    return int(day.astype(np.int64))


def _seconds(match: re.Match[str], digits: int) -> Fraction | None:
    """Returns the seconds since midnight, cut after `digits` decimal places, or None if there is no such time."""
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    seconds = hour * 3600 + minute * 60 + second + Fraction(f"0.{(match['fraction'] or '')[:digits]}")
    return seconds if minute < 60 and second < 60 and seconds <= DAY_SECONDS else None
