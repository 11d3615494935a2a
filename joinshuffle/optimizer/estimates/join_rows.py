"""Estimate a join's rows, assuming that keys are uniform and that those of one side are among the other's."""

import math
from collections import defaultdict
from collections.abc import Sequence

from joinshuffle.optimizer.estimates.selectivity import Columns, describe, selectivity
from joinshuffle.optimizer.join_keys import keys_and_residual
from joinshuffle.plan.estimate import ColumnEstimate
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.nodes import Join

MOST_ROWS = 1e30  # keeps products of many tables finite
_LEAST_UNMATCHED = 0.1

_KeyPair = tuple[ColumnEstimate, ColumnEstimate]


def key_domain(pairs: Sequence[_KeyPair]) -> float:
    """Returns n such that one pair of rows in n matches on all these keys.

    Several keys between the same two tables are one composite key, which has no more values than either has rows.
    """
    by_tables: defaultdict[tuple[int, int], list[_KeyPair]] = defaultdict(list)
    for left, right in pairs:
        by_tables[left.table_id, right.table_id].append((left, right))
    total = 1.0
    for keys in by_tables.values():
        domains = [max(left.domain, right.domain) for left, right in keys]
        total *= max(min(math.prod(domains), *(side.table_rows for side in keys[0])), *domains)
    return min(total, MOST_ROWS)


def combinations(keys: Sequence[ColumnEstimate]) -> float:
    """Returns how many values these columns could take together."""
    by_table: defaultdict[int, list[ColumnEstimate]] = defaultdict(list)
    for key in keys:
        by_table[key.table_id].append(key)
    counts = (min(math.prod(key.domain for key in same), same[0].table_rows) for same in by_table.values())
    return min(max(math.prod(counts), 1.0), MOST_ROWS)


def distinct_among(keys: Sequence[ColumnEstimate], rows: float) -> float:
    """Returns how many values these columns take together in so many rows, drawn at random from their tables."""
    possible = combinations(keys)
    table_rows = max([possible, *(key.table_rows for key in keys)])
    return max(possible * _at_least_once(rows / table_rows, table_rows / possible), 1.0)


def _at_least_once(chance: float, tries: float) -> float:
    return 1.0 if chance >= 1 else -math.expm1(tries * math.log1p(-chance))


def rows_per_left_row(join: Join, right_rows: float, columns: Columns) -> float:
    """Returns the output rows expected for each left row, for any kind of join that emits its left side.

    Unmatched rows of the right side are not counted.
    """
    if join.kind is JoinKind.LEFT_MARK or join.kind.is_asof:
        return 1.0
    keys, residual = keys_and_residual(join.conditions, join.left.columns)
    pairs = [(describe(key.left, columns), describe(key.right, columns)) for key in keys]
    domain, passing = key_domain(pairs), selectivity(residual, columns)
    if join.kind.emits_right:
        return max(right_rows / domain * passing, float(join.kind.keeps_unmatched_left))
    present = distinct_among([right for _, right in pairs], right_rows)
    matched = min(present / domain, 1.0) * _at_least_once(passing, max(right_rows / present, 1.0))
    return matched if join.kind is JoinKind.LEFT_SEMI else max(1 - matched, _LEAST_UNMATCHED)


def joined_rows(join: Join, left_rows: float, right_rows: float, columns: Columns) -> float:
    if not join.kind.emits_left:
        return joined_rows(join.mirrored(), right_rows, left_rows, columns)
    return max(left_rows * rows_per_left_row(join, right_rows, columns), right_rows * join.kind.keeps_unmatched_right)
