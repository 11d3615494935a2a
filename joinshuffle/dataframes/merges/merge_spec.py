"""A merge's spec holds its arguments, and decides how many partitions it has and which rows go in each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from joinshuffle.cluster.dask_internals.frame_expressions import is_small_pandas, spec_of
from joinshuffle.cluster.dask_internals.frame_merges import kept_side
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.cluster.kept_results import Lease
from joinshuffle.common.caching import cached_property
from joinshuffle.dataframes.merges.merge_dtypes import is_padded
from joinshuffle.dataframes.merges.merge_layout import Layout, Slot
from joinshuffle.errors import deep_recursion
from joinshuffle.execution.driver.dealing import MANY_PARTITIONS, PARTITION_BYTES
from joinshuffle.sources.dask.dask_table import FrameColumn

_CELL_BYTES = 32  # This allows for short text.


class Nearness(NamedTuple):
    """This holds the arguments of `merge_asof` that say which right row is a left row's match."""

    direction: str
    tolerance: Any
    allow_exact_matches: bool


@dataclass(frozen=True, eq=False)
class MergeSpec:
    inputs: tuple[Step, Step]
    layout: Layout
    meta: pd.DataFrame
    token: str
    lower: Callable[[Step], Step]
    npartitions: int | None = None
    broadcast: bool | None = None
    nearness: Nearness | None = None
    original: Step | None = None  # This is Dask's merge, if we stand in for one. Its dtypes and partitions then hold.
    lease: Lease = field(default_factory=Lease)

    @property
    def kind(self) -> str:
        return "merge_asof" if self.nearness else "merge"

    @property
    def metas(self) -> list[pd.DataFrame]:
        return [side.meta for side in self.inputs]

    @cached_property
    def divisions(self) -> tuple[Any, ...]:
        with deep_recursion():
            if known := self.known_divisions:
                return known
            count = self.npartitions or (self.original.npartitions if self.original else self._ample_count())
        return (None,) * (count + 1)

    @cached_property
    def known_divisions(self) -> tuple[Any, ...] | None:
        """Return the divisions of the result's index, or None if they are unknown."""
        levels = self.layout.index
        if len(levels) != 1 or not any(slot.position == 0 for slot in levels[0][1]):
            return None
        if self.original:
            return self.original.divisions if self.original.divisions[0] is not None else None
        if self.npartitions:
            return None
        both_indexes = self.layout.keys == [(Slot(0, 0), Slot(1, 0))]
        known = [_known(side) if side.meta.index.nlevels == 1 else None for side in self.inputs]
        if both_indexes and not self.nearness and known[0] and known[1]:
            united = tuple(sorted({*known[0], *known[1]}))
            return united * 2 if len(united) == 1 else united
        slots = levels[0][1]
        is_one_index = len(slots) == 1 and not is_padded(self.layout.kind, slots[0].side)
        return known[slots[0].side] if is_one_index else None

    @property
    def kept_side(self) -> int | None:
        """Return the side whose partitions the result must have, as in Dask's merge with a small side."""
        if self.original is None or (self.npartitions and not self.known_divisions):
            return None
        return kept_side(self.original)

    def _ample_count(self) -> int:
        """Return enough partitions for a result of unknown size. Small ones cost little, and large ones kill workers.

        An earlier merge has allowed for that already, so the count does not grow along a chain.
        """
        given = max(side.npartitions for side in self.inputs)
        if (rows := self._most_rows()) is not None:
            return max(given, math.ceil(rows * (self.meta.shape[1] + 1) * _CELL_BYTES / PARTITION_BYTES))
        ample = [side.npartitions * (1 if any(map(spec_of, side.walk())) else 2) for side in self.inputs]
        return max(*ample, MANY_PARTITIONS)

    def _most_rows(self) -> int | None:
        """Return a bound on the result's rows if the sides are small pandas frames, and otherwise None."""
        if not all(map(is_small_pandas, self.inputs)):
            return None
        lengths = [len(side.pandas_data) for side in self.inputs]
        if self.nearness:
            return lengths[0]
        pairs = lengths[0] * self._most_repeats(1)
        if pairs > lengths[0]:
            pairs = min(pairs, lengths[1] * self._most_repeats(0))
        return pairs + sum(lengths)

    def _most_repeats(self, side: int) -> int:
        """Return a bound on the rows that share a key. Objects are not counted, as unlike ones may be equal keys."""
        data, meta = self.inputs[side].pandas_data, self.inputs[side].meta
        keys = [FrameColumn.at(meta, pair[side].position).of(data) for pair in self.layout.keys]
        codes = (pd.factorize(key, use_na_sentinel=False)[0] for key in keys if key.dtype != "object")
        return min((int(np.bincount(each).max(initial=0)) for each in codes), default=len(data))


def _known(side: Step) -> tuple[Any, ...] | None:
    return None if pd.isna(list(side.divisions)).any() else side.divisions
