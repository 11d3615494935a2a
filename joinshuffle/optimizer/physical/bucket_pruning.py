"""An equality on every bucket column names the one bucket that can have the rows."""

import itertools
import math
from collections.abc import Sequence

import pyarrow as pa

from joinshuffle.expressions import without_widening
from joinshuffle.keys.placement import partitions_of, row_hashes
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.nodes import Scan

_MOST_COMBINATIONS = 10_000


def wanted_buckets(scan: Scan, conditions: Sequence[Expr]) -> frozenset[int] | None:
    """Returns the buckets that can have a row that passes the conditions, or None if any bucket can."""
    choices: dict[Expr, list[pa.Scalar]] = {}
    for condition in conditions if scan.bucket_columns else ():
        if isinstance(condition, Call) and condition.name in ("=", "<=>", "in"):
            subject, *items = condition.args
            if all(isinstance(item, Literal) and item.type == subject.type for item in items):
                choices[without_widening(subject)] = [item.scalar for item in items if isinstance(item, Literal)]
    values = [choices.get(column) for column in scan.bucket_columns]
    lists = [scalars for scalars in values if scalars]
    if not lists or len(lists) < len(values) or math.prod(map(len, lists)) > _MOST_COMBINATIONS:
        return None
    arrays = [pa.array(column, column[0].type) for column in zip(*itertools.product(*lists), strict=True)]
    hashes = row_hashes(arrays, [array.type for array in arrays], len(arrays[0]))
    return frozenset(partitions_of(hashes, scan.partitions).tolist())
