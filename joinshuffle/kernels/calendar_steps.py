"""Walks series of timestamps whose step has months.

Each term is the one before plus the step, so the 31st becomes the 28th in February and stays so. No formula gives the
n-th term. Timestamps are in microseconds, and rows whose step has no months are left alone.
"""

from joinshuffle.kernels.compiler import Array, helper, kernel

DAY = 86_400_000_000
_LAST_DAY = 106_751_990  # A later day does not fit a timestamp.
_MARCH_OF_YEAR_0 = -719_468  # in days since 1970
_DAYS_IN_400_YEARS = 146_097


@helper
def _first_day(month: int) -> int:
    """Returns the day on which a month starts. Months count from March of the year 0, so a leap day ends a year."""
    year = month // 12
    return _MARCH_OF_YEAR_0 + 365 * year + year // 4 - year // 100 + year // 400 + (153 * (month % 12) + 2) // 5


@helper
def _next(moment: int, months: int, ticks: int) -> int:
    """Returns the next term, or the same one if the next does not fit a timestamp."""
    day = moment // DAY
    month = (day - _MARCH_OF_YEAR_0) * 4800 // _DAYS_IN_400_YEARS + 1
    while _first_day(month) > day:
        month -= 1
    moved = min(_first_day(month + months) + day - _first_day(month), _first_day(month + months + 1) - 1)
    if abs(moved + ticks // DAY) >= _LAST_DAY:
        return moment
    return moved * DAY + moment % DAY + ticks


@kernel
def count_terms(starts: Array, stops: Array, months: Array, ticks: Array, includes_stop: bool, lengths: Array) -> None:
    for row in range(len(starts)):
        if months[row]:
            moment, stop, count = starts[row], stops[row], 0
            while (moment < stop if months[row] > 0 else moment > stop) or (includes_stop and moment == stop):
                count += 1
                moment, before = _next(moment, months[row], ticks[row]), moment
                if moment == before:
                    break
            lengths[row] = count


@kernel
def fill_terms(starts: Array, months: Array, ticks: Array, rows: Array, positions: Array, terms: Array) -> None:
    """Computes terms. The positions of one row must be together, and ascend."""
    row, reached, moment = -1, 0, 0
    for i in range(len(rows)):
        if months[rows[i]]:
            if rows[i] != row:
                row, reached, moment = rows[i], 0, starts[rows[i]]
            while reached < positions[i]:
                moment, reached = _next(moment, months[row], ticks[row]), reached + 1
            terms[i] = moment
