"""Which partition of an exchange each row goes to."""

from joinshuffle.columns.batch import Batch
from joinshuffle.expressions import evaluate_all
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.placement import partitions_of, row_hashes
from joinshuffle.plan.distribution import Hashed


def hash_partitions(batch: Batch, target: Hashed) -> Array:
    keys = target.expressions
    hashes = row_hashes(evaluate_all(keys, batch), [key.type for key in keys], batch.rows)
    return partitions_of(hashes, target.partitions)
