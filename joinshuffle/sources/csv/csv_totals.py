"""Detect a spreadsheet's last row of totals. If it were read as data, it would double every sum."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.plan.types import DOUBLE, TEXT
from joinshuffle.sources.csv.csv_values import Spelling, parsed, present

_LABEL = r"(?i)\b((sub)?totals?|totale|totaal|sum)\b|summe\b|gesamt"
_UNITS = r"[\p{Sc}%\s]"  # currency signs, per cent and spaces


def may_be_totals(cells: Sequence[str]) -> bool:
    """Tells whether a row starts with a word like Total, and has a digit."""
    return bool(re.search(_LABEL, next(filter(None, cells), "")) and re.search(r"\d", "".join(cells)))


def is_row_of_totals(cells: Sequence[str], blocks: Iterable[Sequence[pa.Array]]) -> bool:
    """Tells whether the figures of a row that `may_be_totals` sum up their columns.

    At least one figure must be its column's sum, and each other one a sum or a mean.
    """
    label_at = next((at for at, cell in enumerate(cells) if cell), 0)
    readings = product(range(len(cells)), ".,")  # each column under each decimal mark
    stated = {(at, mark): found[0] for at, mark in readings if (found := _numbers(pa.array([cells[at]], TEXT), mark))}
    sums = dict.fromkeys(stated, (0.0, 0))
    for columns in blocks:
        is_data = pc.invert(pc.match_substring_regex(columns[label_at], _LABEL).fill_null(False))  # not a subtotal
        for (at, mark), (total, count) in sums.items():
            numbers = _numbers(columns[at].filter(is_data), mark)
            sums[at, mark] = total + sum(numbers), count + len(numbers)

    has_sum, unexplained = False, {at for at, _ in stated}
    for (at, mark), (total, count) in sums.items():
        figure, step = stated[at, mark], 10.0 ** -sum(map(str.isdigit, cells[at].partition(mark)[2]))
        # A spreadsheet adds exact values and shows rounded ones, so each row can add a little error.
        is_sum = math.isclose(figure, total, rel_tol=1e-11, abs_tol=math.sqrt(count) * step if step < 1 else 0.5)
        has_sum |= is_sum and figure != 0
        if is_sum or (count and abs(figure - total / count) <= step / 2):
            unexplained.discard(at)
    return has_sum and not unexplained


def _numbers(texts: pa.Array, decimal_mark: str) -> list[float]:
    """Reads the texts that have a digit. It gives nothing if one of them is not a number."""
    texts = pc.replace_substring_regex(texts.filter(pc.match_substring_regex(texts, r"\d")), _UNITS, "")
    try:
        return list(parsed(present(texts), Spelling(DOUBLE, decimal_mark)).to_pylist())
    except ValueError:
        return []
