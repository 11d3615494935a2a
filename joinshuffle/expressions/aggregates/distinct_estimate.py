"""Implements APPROX_COUNT_DISTINCT from each group's least hashes, which are the same in any order of the rows.

Hashes are spread evenly, so the share of their range that the least few take up tells how many there are in all.
"""

import numpy as np
import pyarrow as pa

from joinshuffle.columns.views import values
from joinshuffle.expressions import call
from joinshuffle.expressions.aggregates.definitions import (
    AggregateCall,
    AggregateFunction,
    MeasureFunction,
    OrderKey,
    computed,
)
from joinshuffle.expressions.aggregates.records import Records, in_order, is_present, record, unlisted, value_of
from joinshuffle.kernels.compiler import Array, empty, grown
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.types import BIGINT

_KEPT = 1 << 14  # Smaller counts are exact. The standard error of larger ones is 1 / sqrt(_KEPT), or 0.8%.


class LeastHashes(Records):
    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self._limits = empty(0, np.int64)  # A group that is full takes no hash above its limit.

    def _promising(self, ids: Array, records: pa.Array) -> Array:
        self._limits = grown(self._limits, self._groups, np.iinfo(np.int64).max)
        return np.asarray(values(value_of(records), np.int64) <= self._limits[ids])

    def _survivors(self, ids: Array, records: pa.Array) -> Array:
        rows = in_order(ids, records, distinct=True)
        counts = np.bincount(ids := ids[rows])
        places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[ids]
        is_last = places == _KEPT - 1
        self._limits[ids[is_last]] = values(value_of(records), np.int64)[rows[is_last]]
        return rows[places < _KEPT]


def _estimate(lists: pa.Array) -> pa.Array:
    ids, records = unlisted(lists)
    counts = np.bincount(ids, minlength=len(lists))
    hashes, ends = values(value_of(records), np.int64), np.cumsum(counts)
    for group in np.flatnonzero(counts == _KEPT):
        share = (int(hashes[ends[group] - _KEPT : ends[group]].max()) + 2**63) / 2**64
        counts[group] = max(round((_KEPT - 1) / share), _KEPT)
    return pa.array(counts, BIGINT)


def _bind(use: AggregateCall) -> Expr:
    value, _ = use.block.ranked(use.arguments[0], "APPROX_COUNT_DISTINCT of")
    records = record([OrderKey(call("hash", value))], is_present(value))
    hashes = use.block.measure("least_hashes", [records], pa.large_list(records.type))
    return computed("distinct_estimate", _estimate, [hashes], BIGINT)


AGGREGATES = {"approx_count_distinct": AggregateFunction(_bind, is_holistic=True)}
MEASURES = {"least_hashes": MeasureFunction(LeastHashes, merged_by="least_hashes", is_count=False, width=256)}
