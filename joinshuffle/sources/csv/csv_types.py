"""Choose each CSV column's type, by ruling out each `Spelling` (a type and its notation) that some value lacks."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error
from joinshuffle.plan.types import DOUBLE, MAX_PRECISION, TEXT, is_numeric
from joinshuffle.sources.csv.csv_options import CsvOptions, option
from joinshuffle.sources.csv.csv_values import Spelling, may_have, parsed, present

_WHOLE = Spelling(pa.int64())
_LONG_WHOLE = Spelling(pa.decimal128(MAX_PRECISION, 0))
_DATE_FORMATS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_TIME_OF_DAY = re.compile("%[HIc]")
_CODE = r"^[-+]?0\d|^\+\d{7,}$"  # postcodes and phone numbers, which a number would not keep as they are
_BEYOND_DOUBLE = r"^-?(\d{17,}|9\d{15})([.,]\d+)?$"


class _Sighting(NamedTuple):
    value: str
    origin: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.origin}, line {self.line}"

    def lower_by(self, lines: int) -> _Sighting:
        return self._replace(line=self.line + lines)


class ColumnSurvey:
    """A survey tracks the spellings that all values of one column have fitted so far."""

    def __init__(self, name: str, options: CsvOptions) -> None:
        self._name = name
        self._stated = options.types.get(name.lower())
        self._is_text = self._stated in (pa.string(), TEXT)
        self.spellings = [] if self._is_text else _candidates(self._stated, options.decimal, options.date_format)
        self._is_blank = True  # no value but those that stand for a missing one
        self._marked: _Sighting | None = None  # the first value that two spellings might read differently
        self._long: _Sighting | None = None
        self._misfits: dict[Spelling, _Sighting] = {}  # what ruled out each spelling of a stated type

    def add(self, texts: pa.Array, origin: str, line_of: Callable[[str], int]) -> None:
        if not self.spellings or not len(texts := present(texts).drop_null()):
            return
        self._is_blank = False

        def sighting(value: str) -> _Sighting:
            return _Sighting(value, origin, line_of(value))

        def first(pattern: str) -> _Sighting | None:
            found = texts.filter(pc.match_substring_regex(texts, pattern))
            return sighting(found[0].as_py()) if len(found) else None

        fitting = self._fitting(texts)
        if self._stated:
            self._misfits |= {
                spelling: sighting(_first_misfit(texts, spelling)) for spelling in set(self.spellings) - set(fitting)
            }
        self._narrow(fitting, self._misfits)
        if self.spellings and self.spellings[0].notation and not self._marked:
            self._marked = first("[.,]" if is_numeric(self.spellings[0].kind) else ".")
        if not self._stated and not self._long and any(spelling.kind == DOUBLE for spelling in self.spellings):
            self._long = first(_BEYOND_DOUBLE) if pc.max(pc.binary_length(texts)).as_py() > 15 else None

    def extend(self, later: ColumnSurvey, lines: int = 0) -> None:
        """Takes in the survey of the values that follow, whose line numbers are too low by `lines`."""
        misfits = {spelling: misfit.lower_by(lines) for spelling, misfit in later._misfits.items()}
        self._misfits = misfits | self._misfits
        if self.spellings != later.spellings:
            self._narrow([spelling for spelling in self.spellings if spelling in later.spellings], misfits)
        self._is_blank &= later._is_blank
        self._marked = self._marked or (later._marked.lower_by(lines) if later._marked else None)
        self._long = self._long or (later._long.lower_by(lines) if later._long else None)

    def _narrow(self, fitting: list[Spelling], misfits: Mapping[Spelling, _Sighting]) -> None:
        if self._stated and not fitting:
            last = max((misfits[spelling] for spelling in self.spellings), key=lambda misfit: misfit.line)
            raise Error(
                f"{last.place}: {last.value!r} in column {self._name} is not a {self._stated}. Correct it, or pass "
                f"the option decimal or date_format, or {option('null_values', [last.value])}."
            )
        self.spellings = fitting

    def _fitting(self, texts: pa.Array) -> list[Spelling]:
        first = texts[0].as_py()
        spellings = [spelling for spelling in self.spellings if may_have(first, spelling)]
        if not self._stated:
            if numbers := [spelling for spelling in spellings if is_numeric(spelling.kind)]:
                if pc.match_substring_regex(texts, _CODE).true_count:
                    spellings = [spelling for spelling in spellings if spelling not in numbers]
                elif _fits(texts, _WHOLE):  # the usual case, and then so does every other spelling of a number
                    return numbers
            if pc.is_in(texts, pa.array(["0", "1"], TEXT)).true_count:
                spellings = [spelling for spelling in spellings if spelling.kind != pa.bool_()]
        return [spelling for spelling in spellings if _fits(texts, spelling)]

    @property
    def readings(self) -> list[Spelling]:
        """Returns the spellings that fit and give different values: more than one if the column is ambiguous."""
        if self._is_blank or not self.spellings:
            return [Spelling(self._stated or TEXT)]
        best = self.spellings[0]
        if not best.notation or not self._marked:
            return [best]
        rivals = [other for other in self.spellings if other.notation not in ("", best.notation)]
        rivals = [rival for rival in rivals if _convention(rival) != _convention(best)]
        return [best, *rivals[:1]]

    @property
    def convention(self) -> str:
        """Returns the decimal mark or the order of dates that this column's values prove, or "" if they prove none."""
        return _convention(self.readings[0]) if self._marked and len(self.readings) == 1 else ""

    def chosen(self, conventions: set[str], commas_delimit: bool) -> Spelling:
        """Returns the column's spelling, or raises if it is ambiguous or would lose digits.

        `conventions` are those of the table's unambiguous columns, and decide between two readings.
        """
        readings = self.readings
        if len(readings) > 1:
            assert self._marked is not None
            if commas_delimit and "," not in self._marked.value:
                conventions = conventions | {"."}
            if len(usual := [reading for reading in readings if _convention(reading) in conventions]) != 1:
                name = "decimal" if is_numeric(readings[0].kind) else "date_format"
                raise Error(
                    f"{self._marked.place}: {self._marked.value!r} in column {self._name} can be read in two ways. "
                    f"Pass {' or '.join(option(name, reading.notation) for reading in readings)}."
                )
            readings = usual
        if readings[0].kind == DOUBLE and self._long:
            if not self._marked:
                return Spelling(TEXT)  # more digits than a decimal holds
            raise Error(
                f"{self._long.place}: {self._long.value!r} in column {self._name} would lose digits as a double. "
                f'Pass {option("types", {self._name: "decimal(38, 6)"})}, or "text" or "double".'
            )
        return readings[0]


def chosen_spellings(columns: Mapping[str, ColumnSurvey], commas_delimit: bool) -> dict[str, Spelling]:
    conventions = {column.convention for column in columns.values()}
    return {name: column.chosen(conventions, commas_delimit) for name, column in columns.items()}


def _convention(spelling: Spelling) -> str:
    """Returns what a table's columns can be expected to share: the decimal mark, or whether the day comes first."""
    return spelling.notation[:3].replace("%B", "%b")


@functools.lru_cache
def _candidates(stated: pa.DataType | None, decimal: str | None, date_format: str | None) -> list[Spelling]:
    """Returns the spellings to try, the preferred first."""
    marks = decimal or ".,"
    formats = ("", date_format) if date_format else ("", *_DATE_FORMATS)
    if stated and is_numeric(stated):
        return [Spelling(stated, mark) for mark in marks]
    if stated:
        has_date = pa.types.is_date(stated) or pa.types.is_timestamp(stated)
        return [Spelling(stated, notation) for notation in (formats if has_date else [""])]
    zone = "UTC" if "%z" in (date_format or "") else None
    times = [
        *(Spelling(pa.date32(), notation) for notation in formats if not _TIME_OF_DAY.search(notation)),
        *(Spelling(pa.timestamp(unit, zone)) for zone in (None, "UTC") for unit in ("us", "ns")),
        *(Spelling(pa.timestamp("us", zone), notation) for notation in formats[1:]),
    ]
    numbers = [_WHOLE, _LONG_WHOLE, *(Spelling(kind, mark) for mark in marks for kind in (pa.int64(), DOUBLE))]
    return [*numbers, *times, Spelling(pa.bool_()), Spelling(pa.time64("us"))]


def _fits(texts: pa.Array, spelling: Spelling) -> bool:
    try:
        parsed(texts[:1], spelling)  # most spellings fail here, cheaply
        parsed(texts, spelling)
    except ValueError:
        return False
    return True


def _first_misfit(texts: pa.Array, spelling: Spelling) -> str:
    if not _fits(texts[:1], spelling):
        return str(texts[0].as_py())
    while len(texts) > 1:
        half = len(texts) // 2
        texts = texts[half:] if _fits(texts[:half], spelling) else texts[:half]
    return str(texts[0].as_py())
