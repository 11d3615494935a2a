"""Pass a probe side's keys to the scans of its build side. Runtime filters go the other way.

    trades ASOF JOIN quotes USING (symbol, t)    ->    the scan of quotes drops the symbols that no trade has

It is legal where a runtime filter would be with the sides swapped. The keys come from a copy of any part of the probe
side that has them all, such as a filtered dimension. So they reach any table that the join graph's equalities lead to.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from joinshuffle.optimizer.key_paths import scans_with, strict_keys
from joinshuffle.optimizer.thinning import STAGE_COST, KeyOrigin, KeyOrigins, filtered_scans, is_off_limits, thinned
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Join, Query, Scan, tables_under

_HELD_ROW = 5.0  # the cost of a row that is decoded, exchanged, and then hashed or sorted
_MOST_PASSING = 0.5
_MARGIN = 2.0  # Estimates are rough, so the saving must be this many times the cost.
_FEWEST_ROWS = _MARGIN * STAGE_COST / _HELD_ROW


class _Transfer(NamedTuple):
    gain: float
    key: Expr
    origin: KeyOrigin
    passing: float


def transfer_keys(query: Query) -> Node:
    if not any(isinstance(node, Scan) and node.source.rows >= _FEWEST_ROWS for node in query.plan.walk()):
        return query.plan
    origins, reads = KeyOrigins(), filtered_scans(query.plan)
    found: defaultdict[Node, list[_Transfer]] = defaultdict(list)
    for join in _free_joins(query.plan):
        for read, transfer in _transfers(join, reads, origins):
            found[read].append(transfer)

    def rewrite(node: Node) -> Node:
        if node not in found:
            return node.map_children(rewrite)
        best = max(found[node], key=lambda transfer: transfer.gain)
        tables = ", ".join(tables_under(best.origin.rows)) or "the values"
        why = f"added to thin a build side, of which the keys of {tables} should leave {best.passing:.1%}"
        return thinned(node, best.key, [best.origin], why)

    return rewrite(query.plan) if found else query.plan


def _free_joins(node: Node) -> Iterator[Join]:
    if not is_off_limits(node):
        if isinstance(node, Join):
            yield node
        for child in node.children:
            yield from _free_joins(child)


def _transfers(join: Join, reads: dict[Scan, Node], origins: KeyOrigins) -> Iterator[tuple[Node, _Transfer]]:
    estimate = origins.estimate
    if join.kind.is_pairwise and estimate(join.right).rows > estimate(join.left).rows:
        join = join.mirrored()
    if join.kind.keeps_unmatched_right or join.kind is JoinKind.LEFT_NULL_AWARE_ANTI:
        return
    holders = (node for node in join.right.walk() if isinstance(node, Unary) and node.traits.holds_rows)
    held = estimate(join.right).rows + sum(estimate(node.child).rows for node in holders)
    for pair in strict_keys(join) if held >= _FEWEST_ROWS else ():
        for scan, key in scans_with(join.right, pair.right).items():
            work = _HELD_ROW * min(estimate(reads[scan]).rows, held)
            for origin in origins.within(join.left, pair.left, work / _MARGIN):
                passing = origins.passing(origin.rows, origin.key, join.right, pair.right)
                gain = work * (1 - passing) - _MARGIN * (origin.cost + STAGE_COST)
                if gain > 0 and passing <= _MOST_PASSING:
                    yield reads[scan], _Transfer(gain, key, origin, passing)
