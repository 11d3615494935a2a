"""Keep a bounded sample of a table's rows, as text, while the table is surveyed in parts."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from joinshuffle.kernels.compiler import Array
from joinshuffle.sources.files.location import File
from joinshuffle.sources.sampling import SAMPLE_ROWS, generator

_ROW_BYTES = 512  # A sample of longer rows has fewer of them.


class Draw(NamedTuple):
    file: File
    offset: int  # of the block that these rows are from
    texts: pa.Table
    lots: Array


class Reservoir:
    """Each row draws a random number, and the lowest stay. So the reservoirs of parts add up to one of the whole."""

    def __init__(self, rows: int = SAMPLE_ROWS) -> None:
        self._most = rows
        self._limit = 1.0  # Of the rows seen, exactly those with a lower number are here.
        self._draws: list[Draw] = []
        self._rows = self._bytes = 0

    def add(self, file: File, offset: int, texts: pa.Table, seed: int) -> None:
        self._take(Draw(file, offset, texts, generator(seed).random(len(texts))))

    def absorb(self, other: Reservoir, files: Collection[File] | None = None) -> None:
        """Takes in another reservoir's rows, or only those from these files."""
        self._limit = min(self._limit, other._limit)
        for draw in other._draws:
            if files is None or draw.file in files:
                self._take(draw)

    def thin(self) -> None:
        """Drops the rows beyond the reservoir's size. It may hold twice as many in between."""
        most = min(self._most, max(self._rows * self._most * _ROW_BYTES // max(self._bytes, 1), 1))
        if self._rows > most:
            lots = np.concatenate([draw.lots for draw in self._draws])
            self._limit = min(self._limit, float(np.partition(lots, most)[most]))
        draws, self._draws, self._rows, self._bytes = self._draws, [], 0, 0
        for draw in draws:
            self._keep(draw)

    def draws(self) -> list[Draw]:
        self.thin()
        return self._draws

    def _take(self, draw: Draw) -> None:
        self._keep(draw)
        if self._rows > 2 * self._most or self._bytes > 2 * self._most * _ROW_BYTES:
            self.thin()

    def _keep(self, draw: Draw) -> None:
        if (stay := draw.lots < self._limit).any():
            kept = draw if stay.all() else draw._replace(texts=draw.texts.filter(stay), lots=draw.lots[stay])
            self._draws.append(kept)
            self._rows, self._bytes = self._rows + len(kept.texts), self._bytes + kept.texts.get_total_buffer_size()
