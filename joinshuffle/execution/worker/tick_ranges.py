"""Test a column of whole numbers, decimals, dates or times against constants in one pass.

These are the commonest conditions, and a scan tests them on the small dictionary of every row group. The evaluator's
fixed cost is then several times that of the test itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from joinshuffle.columns.encodings import valid_flags
from joinshuffle.columns.taking import word_type
from joinshuffle.columns.views import values
from joinshuffle.expressions.values.domains import exact_value, is_counted, tick
from joinshuffle.kernels import bitmap
from joinshuffle.kernels.compiler import Array, empty, frozen
from joinshuffle.plan.expressions import Call, Column, Expr, Literal

_LEAST, _GREATEST = -(2**63), 2**63 - 1


class TickRange(NamedTuple):
    """Both ends are inclusive, and are counted in the steps of the column's type."""

    column: Column
    low: int
    high: int

    @staticmethod
    def of(conditions: Sequence[Expr]) -> TickRange | None:
        """Returns the range of these conditions on one column, or None unless all compare it with constants."""
        low, high = _LEAST, _GREATEST
        for condition in conditions:
            match condition:
                case Call("<" | "<=" | "=" | ">=" | ">" as name, (Column() as column, Literal(scalar))) if (
                    is_counted(column.type) and scalar.type == column.type and scalar.is_valid
                ):
                    ticks = int(exact_value(scalar) / tick(column.type))
                    low = low if "<" in name else max(low, ticks + (name == ">"))
                    high = high if ">" in name else min(high, ticks - (name == "<"))
                case _:
                    return None
        return TickRange(column, low, high) if low <= high else None

    def rows_in(self, array: pa.Array) -> Array | None:
        """Returns the positions of the values in the range, or None if they are not stored as signed words."""
        if (word := word_type(array)) is None or pa.types.is_unsigned_integer(array.type):
            return None
        rows = empty(len(array), "int32")
        rows = rows[: bitmap.list_between(self.low, self.high, values(array, word), rows)]
        return frozen(rows if (valid := valid_flags(array)) is None else rows[valid[rows]])
