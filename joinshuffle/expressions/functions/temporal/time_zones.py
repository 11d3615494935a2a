"""Converts between instants and the clock time of a zone, for `AT TIME ZONE` and `timezone(zone, t)`.

The rules come from `zoneinfo`, since Arrow's kernels know no daylight saving after the last change that a zone's file
lists. They are looked up for each distinct day, and not for each row.
"""

import datetime
import functools
import re
import zoneinfo
from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_values
from joinshuffle.common.spelling import suggestion
from joinshuffle.errors import Error
from joinshuffle.expressions.casts.coercion import implicit_cast
from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.functions.temporal.date_parts import Counts, zero_filled
from joinshuffle.expressions.values.domains import DAY_SECONDS, is_instant
from joinshuffle.expressions.values.vectors import Value, as_arrays, null_where_any, wrong_types
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, NULL, TEXT, TIMESTAMP

_ZONED = pa.timestamp("us", "UTC")
_FIXED_OFFSET = re.compile(r"utc([+-])([01]?[0-9])(?::?([0-5][0-9]))?")
_EPOCH = datetime.datetime(1970, 1, 1)
_CYCLE_SECONDS = 146_097 * DAY_SECONDS  # The calendar repeats every 400 years, weekdays included.


def bind(name: str, args: Sequence[Expr]) -> Expr:
    (zone,), moment = converted(name, args[:1], [TEXT]), args[1]
    if moment.type != NULL and not is_instant(moment.type):
        raise Error(f"{wrong_types('AT TIME ZONE', [moment])}: write CAST(... AS TIMESTAMP) or TIMESTAMPTZ")
    if isinstance(zone, Literal) and zone.scalar.is_valid:
        _zone(zone.scalar.as_py())
    if getattr(moment.type, "tz", None):
        return Call(name, (zone, implicit_cast(moment, _ZONED)), TIMESTAMP)
    return Call(name, (zone, implicit_cast(moment, TIMESTAMP)), _ZONED)


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    zones, moments = as_arrays(args)
    offset_at, sign = (_offset_of_clock_time, -1) if call.type == _ZONED else (_offset_of_instant, 1)
    seconds, offsets = zero_filled(moments) // 10**6, np.zeros(len(moments), np.int64)
    coded = zones.dictionary_encode()
    codes = coded.indices.fill_null(-1).to_numpy()
    for code, name in enumerate(coded.dictionary.to_pylist()):
        rows = codes == code
        offsets[rows] = _offsets(seconds[rows], functools.partial(offset_at, _zone(name)))
    shifts = null_where_any([zones], from_values(sign * offsets * 10**6, BIGINT, moments))
    return pc.add_checked(moments.view(BIGINT), shifts).view(call.type)


@functools.cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def _zone(name: str) -> datetime.tzinfo:
    if fixed := _FIXED_OFFSET.fullmatch(name.lower()):
        offset = datetime.timedelta(hours=int(fixed[2]), minutes=int(fixed[3] or 0))
        return datetime.timezone(offset if fixed[1] == "+" else -offset)
    if name.lower() not in _zone_names():
        raise Error(f"Unknown time zone {name!r}{suggestion(name, _zone_names().values())}")
    return zoneinfo.ZoneInfo(_zone_names()[name.lower()])


def _offsets(seconds: Counts, offset_at: Callable[[int], int]) -> Counts:
    """Returns the offset for each of the seconds, given that it changes at most once in a day."""

    def of_day(start: int) -> tuple[int, int, int]:
        day = range(start, start + DAY_SECONDS)
        before, after = offset_at(day[0]), offset_at(day[-1])
        change = 0 if before == after else bisect_left(day, True, key=lambda second: offset_at(second) == after)
        return before, after, start + change

    days = pa.array(seconds // DAY_SECONDS).dictionary_encode()
    rules = np.array([of_day(day * DAY_SECONDS) for day in days.dictionary.to_pylist()], np.int64)
    before, after, change = rules[days.indices.to_numpy()].T
    offsets: Counts = np.where(seconds < change, before, after)
    return offsets


def _within_calendar(second: int) -> datetime.datetime:
    """Returns a time that Python can hold, at which every zone has the same offset as at this second."""
    if abs(second) > 2 * _CYCLE_SECONDS:
        second = second % _CYCLE_SECONDS + (_CYCLE_SECONDS if second > 0 else -2 * _CYCLE_SECONDS)
    return _EPOCH + datetime.timedelta(seconds=second)


def _seconds(offset: datetime.timedelta | None) -> int:
    return int(offset.total_seconds()) if offset else 0


def _offset_of_instant(zone: datetime.tzinfo, second: int) -> int:
    return _seconds(_within_calendar(second).replace(tzinfo=datetime.UTC).astimezone(zone).utcoffset())


def _offset_of_clock_time(zone: datetime.tzinfo, second: int) -> int:
    """Where the clocks skip a time or show it twice, this takes the later of the two instants, as DuckDB does."""
    return min(_seconds(zone.utcoffset(_within_calendar(second).replace(fold=fold))) for fold in (0, 1))
