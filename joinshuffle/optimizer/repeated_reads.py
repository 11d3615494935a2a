"""Find the scans that read one table, and what is known of the rows that matter to each."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from joinshuffle.expressions import can_fail
from joinshuffle.optimizer.estimates.sampled_filters import sample_of, table_columns
from joinshuffle.optimizer.key_paths import scans_with, strict_keys
from joinshuffle.optimizer.thinning import KeyOrigin, KeyOrigins, filtered_scans, is_off_limits, scan_cost
from joinshuffle.plan.expressions import Expr, substitute
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Filter, Join, Limit, Scan, Shared

_ORIGIN_SHARE = 0.3  # A copy that gives keys may cost this share of the scan.
MOST_PASSING = 0.6  # Keys that pass more of the rows are not worth a copy.

Term = Expr  # over the `table_columns`, so that it is the same in every scan of the table


@dataclass
class Read:
    """A read is a scan, with what is known of the rows that matter to it."""

    node: Node  # the scan, or the filter above it
    scan: Scan
    conditions: dict[Term, Expr]
    keys: dict[Term, tuple[KeyOrigin, float]] = field(default_factory=dict)  # each with the share that passes
    joined: list[tuple[Expr, float]] = field(default_factory=list)  # every join's key, with the share that it matches
    skips: dict[Hashable, float] = field(default_factory=dict)  # what rules out row groups, and the share it leaves

    @property
    def tested(self) -> set[str]:
        """Returns the fields that are decoded in every row, to find those that matter."""
        return {column.name for term in (*self.conditions, *self.keys) for column in term.columns}


def repeated_reads(region: Node, origins: KeyOrigins, least_cost: float) -> list[Read]:
    """Returns the reads of the tables whose further scans cost more than that. It enters no shared CTE."""
    nodes, by_table = list(_read_whole(region)), defaultdict[int, list[Scan]](list)
    for node in nodes:
        if isinstance(node, Scan) and not node.source.bucket_fields and scan_cost(node) < math.inf:
            by_table[id(node.source)].append(node)
    scans = [scan for same in by_table.values() for scan in same if (len(same) - 1) * scan_cost(scan) > least_cost]
    if not scans:
        return []
    above = filtered_scans(region)
    reads = {
        scan: Read(above[scan], scan, {_term(scan, test): test for test in _conditions(above[scan])})
        for scan in scans
        if not any(map(can_fail, _conditions(above[scan])))  # It would meet rows that runtime filters spare it.
    }
    for join in (node for node in nodes if isinstance(node, Join)):
        for turned in (join, join.mirrored()) if join.kind.is_pairwise else (join,):
            if not turned.kind.keeps_unmatched_left:
                _note_keys(turned, reads, origins)
    for read in reads.values():
        _note_skips(read, origins)
    return list(reads.values())


def _read_whole(node: Node, may_stop: bool = False) -> Iterator[Node]:
    """Yields the region's joins, and its scans that run to their end."""
    if isinstance(node, Shared) or is_off_limits(node):
        return
    if isinstance(node, Join) or (isinstance(node, Scan) and not may_stop):
        yield node
    may_stop = isinstance(node, Limit) or (may_stop and not (isinstance(node, Unary) and node.traits.holds_rows))
    for child in node.children:
        yield from _read_whole(child, may_stop)


def _term(scan: Scan, expression: Expr) -> Term:
    return substitute(expression, table_columns(scan))


def _is_clustered(scan: Scan, expression: Expr) -> bool:
    return bool((sampled := sample_of(scan, expression.columns)) and sampled[1])


def _conditions(node: Node) -> tuple[Expr, ...]:
    return node.conditions if isinstance(node, Filter) else ()


def _note_keys(join: Join, reads: Mapping[Scan, Read], origins: KeyOrigins) -> None:
    """Tell the reads on the join's left side which keys its right side has."""
    for pair in strict_keys(join):
        for scan, key in scans_with(join.left, pair.left).items():
            if (read := reads.get(scan)) is None:
                continue
            term = _term(scan, key)
            for origin in origins.within(join.right, pair.right, _ORIGIN_SHARE * scan_cost(scan)):
                passing = origins.passing(origin.rows, origin.key, scan, key)
                if passing <= (read.keys[term][1] if term in read.keys else MOST_PASSING):
                    read.keys[term] = origin, passing
            read.joined.append((key, origins.passing(join.right, pair.right, scan, key)))


def _note_skips(read: Read, origins: KeyOrigins) -> None:
    """Note what lets the read skip row groups, if the table is stored in the order of a column that it tests."""
    scan = read.scan
    if tests := {term: test for term, test in read.conditions.items() if _is_clustered(scan, test)}:
        rows = origins.estimate(Filter(scan, tuple(tests.values()))).rows
        read.skips[frozenset(tests)] = rows / origins.estimate(scan).rows
    for key, passing in (found for found in read.joined if _is_clustered(scan, found[0])):
        origin, copied = read.keys.get(term := _term(scan, key), (None, 1.0))
        if passing < MOST_PASSING * copied:  # No copy gives these keys, so the read has no like.
            read.skips[scan.id] = passing
        elif origin:
            read.skips[term, origin.likeness] = min(
                origins.domain(origin.rows, origin.key) / origins.domain(scan, key), 1
            )
