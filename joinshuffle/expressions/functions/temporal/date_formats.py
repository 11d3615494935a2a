"""Implements STRFTIME and STRPTIME, in English and in UTC.

Both are built from Arrow's other kernels. Its own depend on the C library's locale and have no %f, and pyarrow 20 reads
30 February as a day of March.
"""

import functools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.library_versions import if_else
from joinshuffle.columns.views import values
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts.coercion import implicit_cast
from joinshuffle.expressions.functions.signatures import constant_text, converted
from joinshuffle.expressions.functions.temporal.date_parts import Counts, part
from joinshuffle.expressions.functions.temporal.dates import DAY_MICROSECONDS, days_of
from joinshuffle.expressions.values.domains import is_instant
from joinshuffle.expressions.values.literals import null
from joinshuffle.expressions.values.remainders import remainder
from joinshuffle.expressions.values.vectors import Value, null_where_any, wrong_types
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import BIGINT, DATE, NULL, TEXT, TIMESTAMP

_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
# These map each specifier to the part that it shows, and to that part's names (from 1 on) or its width.
_NAMED = {
    "%B": ("month", _MONTHS.split()),
    "%b": ("month", [name[:3] for name in _MONTHS.split()]),
    "%A": ("isodow", _WEEKDAYS.split()),
    "%a": ("isodow", [name[:3] for name in _WEEKDAYS.split()]),
    "%p": ("half of day", ["AM", "PM"]),
}
_NUMBERED = {
    "%Y": ("year", 4),
    "%y": ("year of century", 2),
    "%m": ("month", 2),
    "%d": ("day", 2),
    "%H": ("hour", 2),
    "%I": ("hour of half", 2),
    "%M": ("minute", 2),
    "%S": ("second", 2),
    "%f": ("fraction", 6),
    "%j": ("doy", 3),
    "%V": ("week", 2),
    "%u": ("isodow", 1),
    "%w": ("dow", 1),
}
_NUMBERED |= {f"%-{letter}": (_NUMBERED[f"%{letter}"][0], 1) for letter in "ymdHIMSj"}
_READABLE = ("%Y", "%y", "%m", "%b", "%B", "%d", "%H", "%I", "%p", "%M", "%S", "%f")
_SPACE = r"[ \t-\r]"


def _tokens(layout: str) -> list[str]:
    """Splits a format into specifiers, runs of spaces, and the text between them."""
    return re.findall(rf"%-?.?|{_SPACE}+|[^% \t-\r]+", layout, re.DOTALL)


def _is_specifier(token: str) -> bool:
    return token.startswith("%") and token != "%%"


def _checked_layout(name: str, arg: Expr, known: Sequence[str]) -> str | None:
    layout = constant_text(arg, f"format of {name.upper()}")
    for token in filter(_is_specifier, _tokens(layout or "")):
        if token not in known:
            raise UnsupportedError(f"The specifier {token} of {name.upper()} is not supported")
    return layout


def bind_strftime(name: str, args: Sequence[Expr]) -> Expr:
    moment, layout = reversed(args) if is_instant(args[1].type) else args
    if moment.type != NULL and not is_instant(moment.type):
        raise wrong_types(name, args)
    if _checked_layout(name, layout, [*_NAMED, *_NUMBERED]) is None:
        return null(TEXT)
    return Call(name, (implicit_cast(moment, DATE) if moment.type == NULL else moment, layout), TEXT)


def run_strftime(call: Call, args: Sequence[Value]) -> pa.Array:
    moments, nothing = args[0], pa.scalar("", TEXT)
    pieces = [_written(moments, token) for token in _tokens(args[1].as_py())]
    blank = null_where_any([moments], pa.repeat(nothing, len(moments)))
    return pc.binary_join_element_wise(blank, *pieces, nothing)


def _written(moments: pa.Array, token: str) -> Value:
    if token in _NAMED:
        field, names = _NAMED[token]
        return pa.array(["", *names], TEXT).take(_field(moments, field))
    if token in _NUMBERED:
        field, width = _NUMBERED[token]
        numbers = _field(moments, field)
        digits = numbers.cast(TEXT)
        return if_else(pc.less(numbers, 0), digits, pc.ascii_lpad(digits, width, "0"))
    return pa.scalar(token.replace("%%", "%"), TEXT)


def _field(moments: pa.Array, field: str) -> pa.Array:
    match field:
        case "year of century":
            return remainder(pc.abs(part(moments, "year")), 100)
        case "half of day":
            return pc.add(pc.divide(part(moments, "hour"), 12), 1)
        case "hour of half":
            return pc.add(remainder(pc.add(part(moments, "hour"), 11), 12), 1)
        case "fraction":
            return remainder(part(moments, "microsecond"), 10**6)
    return part(moments, field)


def bind_strptime(name: str, args: Sequence[Expr]) -> Expr:
    args = converted(name, args, [TEXT, TEXT])
    layout = _checked_layout(name, args[1], _READABLE)
    if layout is None:
        return null(TIMESTAMP)
    fields = [(_NAMED.get(token) or _NUMBERED[token])[0] for token in filter(_is_specifier, _tokens(layout))]
    if len({field.split()[0] for field in fields}) < len(fields):
        raise UnsupportedError(f"A format that gives a field twice is not supported: '{layout}'")
    return Call(name, args, TIMESTAMP)


def _pattern(token: str) -> str:
    if token in _NAMED:
        return f"(?i:{'|'.join(_NAMED[token][1])})"
    if token in _NUMBERED:
        return rf"\d{{1,{_NUMBERED[token][1]}}}"
    return f"{_SPACE}+" if re.match(_SPACE, token) else re.escape(token.replace("%%", "%"))


def run_strptime(call: Call, args: Sequence[Value]) -> pa.Array:
    text, layout = args[0], args[1].as_py()
    tokens = _tokens(layout)
    # Every group is optional, so that none gives back digits to a later one. An empty group is then a mismatch.
    groups = "".join(f"(?P<token{number}>{_pattern(token)})?" for number, token in enumerate(tokens))
    *found, rest = pc.extract_regex(text.fill_null(""), rf"\A{_SPACE}*{groups}{_SPACE}*(?P<rest>(?s:.*))").flatten()
    matched = functools.reduce(pc.and_, [pc.not_equal(piece, "") for piece in found], pc.equal(rest, ""))
    fields = {token: _read(piece, token) for token, piece in zip(tokens, found, strict=True) if _is_specifier(token)}
    moments = _assembled(fields, len(text))
    row = pc.index(null_where_any([text], pc.and_(matched, moments.is_valid())), False).as_py()
    if row >= 0:
        raise Error(f"Cannot read '{text[row]}' as a timestamp with the format '{layout}'")
    return null_where_any([text], moments)


def _read(piece: pa.Array, token: str) -> Counts:
    if token in _NAMED:
        names = pa.array(["", *map(str.lower, _NAMED[token][1])], TEXT)
        return values(pc.index_in(pc.ascii_lower(piece), names).fill_null(0).cast(BIGINT), np.int64)
    digits = pc.ascii_rpad(piece, 6 if token == "%f" else 1, "0")
    return values(digits.cast(BIGINT), np.int64)


def _assembled(fields: dict[str, Counts], rows: int) -> pa.Array:
    """Builds timestamps from parsed fields, with NULL where the fields name no valid date and time."""

    def field(*tokens: str, default: int = 0) -> Counts:
        return next((fields[token] for token in tokens if token in fields), np.full(rows, default))

    years = field("%Y", default=1900)
    if "%y" in fields:
        years = fields["%y"] + np.where(fields["%y"] < 69, 2000, 1900)
    hours, minutes, seconds = field("%H", "%I"), field("%M"), field("%S")
    valid = (hours <= (12 if "%I" in fields or "%p" in fields else 23)) & (minutes < 60) & (seconds < 60)
    valid &= field("%I", default=1) > 0
    if "%p" in fields:
        hours = hours % 12 + 12 * (fields["%p"] - 1)
    clock = pa.array(((hours * 60 + minutes) * 60 + seconds) * 10**6 + field("%f"), mask=~valid)
    days = days_of(years, field("%m", "%b", "%B", default=1), field("%d", default=1))
    return pc.add(pc.multiply(days, DAY_MICROSECONDS), clock).view(TIMESTAMP)
