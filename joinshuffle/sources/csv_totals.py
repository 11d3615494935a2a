"""Noticing a spreadsheet's last row of totals. Read as data, it would double every sum."""

import contextlib
import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.plan.types import DOUBLE, TEXT
from joinshuffle.sources.csv_values import Spelling, parsed, present

_LABEL = r"(?i)\b((sub)?totals?|totale|totaal|sum)\b|summe\b|gesamt"
_UNITS = r"[\p{Sc}%\s]"  # currency signs, per cent and spaces


class LastRow(NamedTuple):
    """The last row of a block that is not empty."""

    cells: list[str]
    empty_rows_below: int

    @classmethod
    def of(cls, columns: Sequence[pa.Array]) -> "LastRow | None":
        is_filled = functools.reduce(pc.or_, (column.is_valid() for column in columns))
        if not is_filled.true_count:
            return None
        at = pc.indices_nonzero(is_filled)[-1].as_py()
        return cls([(column[at].as_py() or "").strip() for column in columns], len(is_filled) - at - 1)


def is_row_of_totals(cells: Sequence[str], blocks: Iterable[Sequence[pa.Array]]) -> bool:
    """Whether a row starts with a word like Total, and its figures are the sums of their columns, or some the means.

    `blocks` has the columns of the whole file. It is only read if the row has such a word.
    """
    label_at = next((at for at, cell in enumerate(cells) if cell), 0)
    if not re.search(_LABEL, cells[label_at]):
        return False
    sums: dict[tuple[int, str], _Sum] = defaultdict(_Sum)  # by column and decimal mark
    for columns in blocks:
        is_data = pc.invert(pc.match_substring_regex(columns[label_at], _LABEL).fill_null(False))  # not a subtotal
        for at, column in enumerate(columns):
            for mark, figures in _readings(column.filter(is_data)):
                sums[at, mark].add(figures)

    has_sum = False
    for at, cell in enumerate(cells):
        stated = [
            (sums[at, mark], figures[0].as_py(), sum(map(str.isdigit, cell.partition(mark)[2])))
            for mark, figures in _readings(pa.array([cell], TEXT))
            if len(figures)
        ]
        if any(above.adds_up_to(figure, places) for above, figure, places in stated):
            has_sum = has_sum or any(figure for _, figure, _ in stated)  # A zero proves nothing.
        elif stated and not any(above.averages(figure, places) for above, figure, places in stated):
            return False
    return has_sum


@dataclass
class _Sum:
    """A column's running sum. It is compared with a figure that is rounded to so many decimal `places`."""

    total: float = 0
    count: int = 0

    def add(self, figures: pa.Array) -> None:
        self.total += pc.sum(figures, min_count=0).as_py()
        self.count += len(figures)

    def adds_up_to(self, figure: float, places: int) -> bool:
        # A spreadsheet adds exact values and shows rounded ones, so each row can add a little error.
        slack = math.sqrt(self.count) * 10.0**-places if places else 0.5
        return math.isclose(figure, self.total, rel_tol=1e-12, abs_tol=slack)

    def averages(self, figure: float, places: int) -> bool:
        return self.count > 0 and abs(figure - self.total / self.count) <= 10.0**-places / 2


def _readings(texts: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """The texts as numbers, under each decimal mark that fits them all. Texts without a digit are left out."""
    texts = texts.filter(pc.match_substring_regex(texts, r"\d"))
    texts = present(pc.replace_substring_regex(texts, _UNITS, ""))
    for mark in ".,":
        with contextlib.suppress(ValueError):
            yield mark, parsed(texts, Spelling(DOUBLE, mark))
