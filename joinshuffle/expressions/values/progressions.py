"""Counts the terms of series of integers or timestamps, and computes any of them without the others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import flags, from_values
from joinshuffle.columns.views import values
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.values import intervals
from joinshuffle.kernels import calendar_steps
from joinshuffle.kernels.compiler import Array, frozen
from joinshuffle.plan.types import INTERVAL

MOST_TERMS = 2**62
_MOST_DAYS = 10**8  # A longer step does not fit 64 bits of microseconds.


@dataclass(frozen=True)
class Progressions:
    """Holds a series for each row. It is empty if an argument is NULL, or if its step does not lead to its stop."""

    kind: pa.DataType
    starts: Array
    months: Array  # Each step is these months, and then these ticks.
    ticks: Array
    lengths: Array

    @staticmethod
    def of(start: pa.Array, stop: pa.Array, step: pa.Array, *, includes_stop: bool) -> Progressions:
        valid = flags(start.is_valid()) & flags(stop.is_valid()) & flags(step.is_valid())
        starts, stops = values(start, np.int64), values(stop, np.int64)
        months, ticks = _steps(step, valid)
        # As unsigned numbers, even the distance between the ends of BIGINT is exact.
        distances = np.where(ticks > 0, stops - starts, starts - stops).view(np.uint64)
        whole, rest = np.divmod(distances, np.where(ticks, np.abs(ticks), 1).view(np.uint64))
        leads_there = (ticks != 0) & (months == 0) & np.where(ticks > 0, starts <= stops, starts >= stops)
        if (whole[leads_there] >= MOST_TERMS).any():
            raise Error(f"Overflow: a series cannot have more than {MOST_TERMS:,} terms")
        lengths = np.where(leads_there, whole.view(np.int64) + (includes_stop | (rest > 0)), 0)
        if months.any():
            calendar_steps.count_terms(starts, stops, months, ticks, includes_stop, lengths)
        return Progressions(start.type, starts, months, ticks, lengths)

    def at(self, rows: Array, positions: Array) -> pa.Array:
        """Returns the term at each position, from 0, of each row's series. It is NULL beyond the end."""
        is_inside = positions < self.lengths[rows]
        terms = self.starts[rows] + self.ticks[rows] * positions
        if self.months.any():
            reached = frozen(np.minimum(positions, self.lengths[rows]))
            calendar_steps.fill_terms(self.starts, self.months, self.ticks, frozen(rows), reached, terms)
        return from_values(terms, self.kind) if is_inside.all() else pa.array(terms, mask=~is_inside).view(self.kind)


def _steps(step: pa.Array, valid: Array) -> tuple[Array, Array]:
    """Returns the months and the ticks of each step. Both are 0 in a row that is not valid."""
    if step.type != INTERVAL:
        return frozen(np.zeros(len(step), np.int64)), frozen(values(step, np.int64) * valid)
    months, days, nanoseconds = fields = np.stack([values(field, np.int64) for field in intervals.fields(step)]) * valid
    if ((fields > 0).any(axis=0) & (fields < 0).any(axis=0)).any():
        raise UnsupportedError("A series whose INTERVAL has both positive and negative parts is not supported")
    if (np.abs(days) > _MOST_DAYS).any():
        raise Error("Overflow: the INTERVAL of a series is too long")
    return frozen(months), frozen(days * calendar_steps.DAY + np.sign(nanoseconds) * (np.abs(nanoseconds) // 1000))
