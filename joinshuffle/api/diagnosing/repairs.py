"""Know what can keep two keys of given types apart, and the SQL that removes each cause.

The same SQL counts the near misses and is shown to the user, so the two cannot disagree.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from joinshuffle.common.quoting import quoted_text
from joinshuffle.expressions.values.domains import is_exact, is_instant, is_number, scale
from joinshuffle.plan.types import DATE, DOUBLE, TEXT

CAUSES = ("whitespace", "case", "leading_zeros", "rounding", "time_of_day")  # Repairs apply in this order.

_UNCHANGED = "{}"
# RE2's \s is only ASCII. The rest are Unicode's spaces, the zero-width space and the byte order mark.
_WITHOUT_SPACES = r"regexp_replace({}, '[\s\v\x85\pZ\x{{200B}}\x{{FEFF}}]', '', 'g')"
_WITHOUT_ZEROS = r"regexp_replace({}, '^0+(\w)', '\1')"  # It leaves the last zero of 000, and that of 0.5.
_FLOAT_PLACES = 6
_UNITS = {0: "second", 3: "millisecond", 6: "microsecond"}


@dataclass(frozen=True)
class Repair:
    """A repair has SQL for each side's key, in which {} stands for the key."""

    cause: str
    left: str
    right: str


def repaired(repairs: Iterable[Repair], side: str, key: str) -> str:
    for repair in repairs:
        key = (repair.left if side == "left" else repair.right).format(key)
    return key


def repairs_for(left: pa.DataType, right: pa.DataType) -> list[Repair]:
    if left == right == TEXT:
        forms = {"whitespace": _WITHOUT_SPACES, "case": "lower({})", "leading_zeros": _WITHOUT_ZEROS}
        return [Repair(cause, form, form) for cause, form in forms.items()]
    found = []
    if is_number(left) and is_number(right):
        found = [Repair("rounding", _rounded(left, right), _rounded(right, left))]
    elif is_instant(left) and is_instant(right):
        found = [
            Repair("rounding", _truncated(left, right), _truncated(right, left)),
            Repair("time_of_day", _day(left, right), _day(right, left)),
        ]
    return [repair for repair in found if (repair.left, repair.right) != (_UNCHANGED, _UNCHANGED)]


def _rounded(own: pa.DataType, other: pa.DataType) -> str:
    """Returns the SQL that takes a number to the precision of the coarser side."""
    if is_exact(own) and is_exact(other):
        return _to_places(scale(other)) if scale(other) < scale(own) else _UNCHANGED
    if is_exact(own):
        return _UNCHANGED if scale(own) <= _FLOAT_PLACES else _to_places(_FLOAT_PLACES).format("CAST({} AS DOUBLE)")
    if is_exact(other):
        return _to_places(min(scale(other), _FLOAT_PLACES))
    if own == other:
        return _to_places(_FLOAT_PLACES)
    return "TRY_CAST({} AS FLOAT)" if own == DOUBLE else _UNCHANGED


def _to_places(places: int) -> str:
    return f"round({{}}, {places})" if places else "round({})"


def _truncated(own: pa.DataType, other: pa.DataType) -> str:
    """Returns the SQL that drops the digits of a timestamp which the other side cannot hold."""
    if DATE in (own, other) or scale(own) <= scale(other):
        return _UNCHANGED
    return f"date_trunc('{_UNITS[scale(other)]}', {{}})"


def _day(own: pa.DataType, other: pa.DataType) -> str:
    """Returns the SQL for an instant's date: in the keys' time zone if they have just one, and otherwise in UTC."""
    if own == DATE:
        return _UNCHANGED
    if own.tz in (None, "UTC") or (other != DATE and other.tz != own.tz):
        return "CAST({} AS DATE)"
    zone = f"UTC{own.tz}" if own.tz[0] in "+-" else own.tz
    return f"CAST(timezone({quoted_text(zone)}, {{}}) AS DATE)"
