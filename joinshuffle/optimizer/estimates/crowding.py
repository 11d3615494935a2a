"""Tell how many rows of a join's side each row of the other side would be compared with."""

import math
from collections.abc import Sequence

import numpy as np

from joinshuffle.expressions import evaluate_all
from joinshuffle.keys.placement import row_hashes
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.estimates.join_rows import combinations
from joinshuffle.optimizer.estimates.sampled_filters import sample_of
from joinshuffle.optimizer.estimates.selectivity import describe
from joinshuffle.plan.expressions import Column, Expr, columns_of
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Aggregate, Join, Limit, OneRow, Scan, Sort, Union, Values


def most_rows(node: Node) -> float:
    """Returns a number of rows that the node cannot exceed. Unlike an estimate, it is never too low."""
    match node:
        case Scan() if node.source.is_counted:
            return node.source.rows
        case Values():
            return node.rows
        case OneRow() | Aggregate(keys=()):
            return 1
        case Limit(count=int(count)) | Sort(limit=int(count)):
            return count
        case Unary() if not node.traits.adds_rows:
            return most_rows(node.child)
        case Union():
            return sum(map(most_rows, node.inputs))
        case Join() if not node.kind.emits_right:
            return most_rows(node.left)
    return math.inf


def rows_per_key(side: Node, keys: Sequence[Expr], estimator: Estimator) -> float:
    """Returns with how many rows of the side a row shares its keys, on average. One hot key can make that many."""
    estimate, columns = estimator.of(side), columns_of(keys)
    evenly = 1 / combinations([describe(key, estimate.columns) for key in keys])
    scans = [node for node in side.walk() if isinstance(node, Scan) and not columns.isdisjoint(node.columns)]
    if not columns <= {column for scan in scans for column in scan.columns}:
        return estimate.rows * evenly
    hottest = math.prod(_commonest_share(scan, [c for c in scan.columns if c in columns]) for scan in scans)
    return estimate.rows * max(evenly, hottest**2)


def _commonest_share(scan: Scan, columns: Sequence[Column]) -> float:
    """Returns the share of the table's sample that has the most frequent values of these columns."""
    sampled = sample_of(scan, columns)
    if sampled is None or not (sample := sampled[0]).rows:
        return 0.0
    hashes = row_hashes(evaluate_all(columns, sample), [column.type for column in columns], sample.rows)
    return int(np.unique(hashes, return_counts=True)[1].max()) / sample.rows
