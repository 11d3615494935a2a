"""Choose the partition of a hash exchange that each row goes to."""

from joinshuffle.columns.batch import Batch
from joinshuffle.execution.exchange.hot_key_finder import HotKeyFinder
from joinshuffle.expressions import evaluate_all
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.placement import partitions_of, row_hashes
from joinshuffle.plan.distribution import Hashed


def hash_partitions(batch: Batch, target: Hashed, finder: HotKeyFinder | None = None) -> Array:
    keys = target.expressions
    arrays = evaluate_all(keys, batch)
    hashes = row_hashes(arrays, [key.type for key in keys], batch.rows)
    ids = partitions_of(hashes, target.partitions)
    if finder:
        finder.route(arrays, hashes, ids)
    return ids
