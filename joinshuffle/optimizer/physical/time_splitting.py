"""Decide whether an ASOF join should be cut into ranges of time, because a hash of its keys would leave tasks idle."""

from collections import Counter

from joinshuffle.optimizer.asof_conditions import asof_terms
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.estimates.join_rows import distinct_among
from joinshuffle.optimizer.estimates.selectivity import describe
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.nodes import Join, Staged
from joinshuffle.strategies.offer import TimeSplit, table_bytes

_LEAST_BYTES = 8 << 20  # For fewer, a guess about the keys is not worth the further stages.
# A key is split if it has more than this share of all rows, or more rows than so many average partitions.
_MOST_SHARE, _MOST_PARTITIONS = 0.4, 2


def time_split(join: Join, estimator: Estimator, sizing: Sizing) -> TimeSplit | None:
    """Returns the reason to split the join by time, or None if there is none or the join cannot be split."""
    terms, probe, build = asof_terms(join), estimator.of(join.left), estimator.of(join.right)
    if terms.others and join.kind.keeps_unmatched_right:
        return None  # Any later range may match a right row, so no one task would know that it is unmatched.
    if not terms.keys:
        return TimeSplit.NO_KEYS
    partitions = sizing.partitions(table_bytes(build), probe.nbytes)
    rows: Counter[int | None] = Counter()
    for side in join.children if sizing.settings["exec.enable_adaptive"] else ():
        rows.update({key.hash: key.rows for key in side.hot_keys} if isinstance(side, Staged) else {})
    if max(rows.values(), default=0) > min(_MOST_SHARE, _MOST_PARTITIONS / partitions) * (probe.rows + build.rows):
        return TimeSplit.HOT_KEY
    distinct = distinct_among([describe(key.left, probe.columns) for key in terms.keys], probe.rows)
    is_large = probe.nbytes + build.nbytes > _LEAST_BYTES
    return TimeSplit.FEW_KEYS if is_large and distinct <= partitions else None
