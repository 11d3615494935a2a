"""This module lays out the bars that show a notebook's reader the rows of each partition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_LEAST_BAR_PIXELS = 2
_UNEVEN_OVER_MEAN = 1.5


@dataclass(frozen=True)
class Bar:
    partition: int
    rows: int
    left: float
    width: float
    height: float
    stands_out: bool


class BarChart:
    """The chart has a bar for each partition.

    If there are too many, a bar shows the largest of several, so that no peak is lost.
    """

    def __init__(self, rows: Sequence[int], width: int = 120, height: int = 18) -> None:
        self.width, self.height = width, height  # These are pixels.
        self.partitions_per_bar = max(math.ceil(len(rows) * _LEAST_BAR_PIXELS / width), 1)
        starts, most = range(0, len(rows), self.partitions_per_bar), max(rows, default=0)
        step = width / max(len(starts), 1)
        gap = 1 if step > 4 else 0
        is_uneven = most * len(rows) > _UNEVEN_OVER_MEAN * sum(rows)
        self.bars: list[Bar] = []
        for position, start in enumerate(starts):
            count = max(rows[start : start + self.partitions_per_bar])
            tall = max(height * count / most, 1) if count else 0
            stands_out = is_uneven and count == most
            self.bars.append(Bar(rows.index(count, start), count, position * step, step - gap, tall, stands_out))
