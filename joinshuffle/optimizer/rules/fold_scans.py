"""Read a large table once for several scans of it, if together they want few of its rows.

    t WHERE a ... t WHERE b    ->    s WHERE a ... s WHERE b, where s is t WHERE a OR b
    t JOIN d ... t JOIN e      ->    s JOIN d ... s JOIN e, where s is the rows of t with a key of d or of e

Each scan is replaced with rows that include all those that matter to it, and keeps its own conditions and joins. Scans
stay apart if they would skip different row groups, or if a LIMIT may stop them early.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from joinshuffle.expressions import call, can_fail, render
from joinshuffle.optimizer.estimates.sampled_filters import sample_of, table_columns
from joinshuffle.optimizer.key_paths import scans_with, strict_keys
from joinshuffle.optimizer.rules.prune_columns import narrow_shared_ctes
from joinshuffle.optimizer.rules.push_filters import filtered
from joinshuffle.optimizer.thinning import STAGE_COST, KeyOrigin, KeyOrigins, filtered_scans, scan_cost, thinned
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column, Expr, columns_of, conjunction, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Filter, Join, Limit, Project, Query, Scan, Shared, new_shared_key
from joinshuffle.plan.recursion import Recursion
from joinshuffle.plan.types import BOOLEAN

_STORING, _REREADING = 3.0, 2.0  # the costs of a narrow shared row; the second is for each of its readers
_NARROW_BYTES = 32
_ORIGIN_SHARE = 0.3  # A copy that gives keys may cost this share of the scan, and adds this share of a stage.
_MOST_PASSING = 0.6
_FOLD_COST = 5 * STAGE_COST  # A shared scan runs alone, and every plan that follows has a copy of it for each reader.

_Term = tuple[Expr, str]  # an expression in the table's terms, with its text, by which 0.0 and -0.0 differ


@dataclass
class _Read:
    """A read is a scan, with what is known of the rows that matter to it."""

    node: Node  # the scan, or the filter above it
    scan: Scan
    conditions: dict[_Term, Expr]
    keys: dict[_Term, tuple[KeyOrigin, float]] = field(default_factory=dict)  # each with the share that passes
    skipping_keys: list[tuple[Expr, float]] = field(default_factory=list)  # those by which the table is clustered
    skips: dict[Hashable, float] = field(default_factory=dict)  # what rules out row groups, and the share it leaves


def fold_scans(query: Query) -> Node:
    plan = _folded(query.plan, KeyOrigins())
    return plan if plan is query.plan else narrow_shared_ctes(replace(query, plan=plan))


def _folded(region: Node, origins: KeyOrigins) -> Node:
    """Folds scans outside the region's shared CTEs, and then those within each, since only one copy of it runs."""
    nodes, changed = list(_read_whole(region)), dict[Node, Node]()
    for group in _groups(_reads(region, nodes, origins), origins):
        changed |= _shared(group, origins)

    def rewrite(node: Node) -> Node:
        if isinstance(node, Shared):
            return node.map_children(lambda child: _folded(child, origins))
        return node if isinstance(node, Recursion) else changed.get(node) or node.map_children(rewrite)

    return rewrite(region)


def _read_whole(node: Node, may_stop: bool = False) -> Iterator[Node]:
    """Yields the region's joins, and its scans that run to their end. It leaves out all that a hint governs."""
    if isinstance(node, Shared | Recursion) or (isinstance(node, Join) and node.hints):
        return
    if isinstance(node, Join) or (isinstance(node, Scan) and not may_stop):
        yield node
    may_stop = isinstance(node, Limit) or (may_stop and not (isinstance(node, Unary) and node.traits.holds_rows))
    for child in node.children:
        yield from _read_whole(child, may_stop)


def _reads(region: Node, nodes: Sequence[Node], origins: KeyOrigins) -> list[_Read]:
    by_table: defaultdict[int, list[Scan]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, Scan) and not node.source.bucket_fields and scan_cost(node) < math.inf:
            by_table[id(node.source)].append(node)
    scans = [scan for same in by_table.values() for scan in same if (len(same) - 1) * scan_cost(scan) > _FOLD_COST]
    if not scans:
        return []
    above = filtered_scans(region)
    reads = {
        scan: _Read(above[scan], scan, {_term(scan, test): test for test in _conditions(above[scan])})
        for scan in scans
        if not any(map(can_fail, _conditions(above[scan])))  # It would meet rows that runtime filters spare it.
    }
    for join in (node for node in nodes if isinstance(node, Join)):
        for turned in (join, join.mirrored()) if join.kind.is_pairwise else (join,):
            if not turned.kind.keeps_unmatched_left and turned.kind is not JoinKind.LEFT_NULL_AWARE_ANTI:
                _note_keys(turned, reads, origins)
    for read in reads.values():
        _note_skips(read, origins)
    return list(reads.values())


def _term(scan: Scan, expression: Expr) -> _Term:
    return (neutral := substitute(expression, table_columns(scan))), render(neutral)


def _is_clustered(scan: Scan, expression: Expr) -> bool:
    return bool((sampled := sample_of(scan, expression.columns)) and sampled[1])


def _conditions(node: Node) -> tuple[Expr, ...]:
    return node.conditions if isinstance(node, Filter) else ()


def _note_keys(join: Join, reads: Mapping[Scan, _Read], origins: KeyOrigins) -> None:
    """Tell the reads on the join's left side which keys its right side has."""
    for pair in strict_keys(join):
        for scan, key in scans_with(join.left, pair.left).items():
            if (read := reads.get(scan)) is None:
                continue
            term = _term(scan, key)
            for origin in origins.within(join.right, pair.right, _ORIGIN_SHARE * scan_cost(scan)):
                passing = origins.passing(origin.rows, origin.key, scan, key)
                if passing <= (read.keys[term][1] if term in read.keys else _MOST_PASSING):
                    read.keys[term] = origin, passing
            if _is_clustered(scan, key):
                read.skipping_keys.append((key, origins.passing(join.right, pair.right, scan, key)))


def _note_skips(read: _Read, origins: KeyOrigins) -> None:
    """Note what lets the read skip row groups, if the table is stored in the order of a column that it tests."""
    scan = read.scan
    if tests := {term: test for term, test in read.conditions.items() if _is_clustered(scan, test)}:
        rows = origins.estimate(Filter(scan, tuple(tests.values()))).rows
        read.skips[frozenset(tests)] = rows / origins.estimate(scan).rows
    for key, passing in read.skipping_keys:
        origin, copied = read.keys.get(term := _term(scan, key), (None, 1.0))
        if passing < _MOST_PASSING * copied:  # No copy gives these keys, so the read has no like.
            read.skips[scan.id] = passing
        elif origin:
            read.skips[term, origin.likeness] = min(
                origins.domain(origin.rows, origin.key) / origins.domain(scan, key), 1
            )


def _groups(reads: Sequence[_Read], origins: KeyOrigins) -> Iterator[list[_Read]]:
    """Yields the groups that pay. Each starts with the most selective read left, and takes all that add gain."""
    similar: defaultdict[Hashable, list[_Read]] = defaultdict(list)
    for read in reads:
        similar[id(read.scan.source), frozenset(read.skips)].append(read)
    for rest in similar.values():
        rest.sort(key=lambda read: _kept_share([read], origins))
        while len(rest) > 1:
            group, gain = [rest.pop(0)], -math.inf
            for read in list(rest):
                if (with_it := _gain([*group, read], origins)) > max(gain, -2 * _FOLD_COST):
                    group, gain, rest = [*group, read], with_it, [other for other in rest if other is not read]
            if gain > 0:
                yield group


def _common_keys(group: Sequence[_Read]) -> dict[_Term, tuple[list[KeyOrigin], float]]:
    """Returns the keys by which all the reads are thinned, each with its origins and the share that passes any."""
    common = {}
    for term in (term for term in group[0].keys if all(term in read.keys for read in group)):
        distinct = {read.keys[term][0].likeness: read.keys[term] for read in group}.values()
        if (passing := sum(share for _, share in distinct)) <= _MOST_PASSING:
            common[term] = [origin for origin, _ in distinct], passing
    return common


def _kept_share(group: Sequence[_Read], origins: KeyOrigins) -> float:
    filters = {frozenset(read.conditions): origins.estimate(read.node).rows for read in group}
    passing = min(sum(filters.values()) / origins.estimate(group[0].scan).rows, 1.0)
    return passing * math.prod(share for _, share in _common_keys(group).values())


def _gain(group: Sequence[_Read], origins: KeyOrigins) -> float:
    scan = group[0].scan
    spared = (len(group) - 1) * scan_cost(scan) * math.prod(group[0].skips.values())
    width = sum(scan.source.statistics(name).width for name in {name for r in group for _, name in r.scan.fields})
    rows = scan.source.rows * _kept_share(group, origins) * max(width / _NARROW_BYTES, 1)
    copies = [origin for own, _ in _common_keys(group).values() for origin in own]
    stages = _FOLD_COST + STAGE_COST * _ORIGIN_SHARE * len(copies)
    return spared - rows * (_STORING + _REREADING * len(group)) - sum(origin.cost for origin in copies) - stages


def _shared(group: Sequence[_Read], origins: KeyOrigins) -> dict[Node, Node]:
    """Returns what replaces each read: the shared rows, less those that its own conditions drop."""
    first = group[0].scan
    columns = {name: replace(c.twin(), table=first.table) for read in group for c, name in read.scan.fields}
    fields = tuple((columns[name], name) for name in first.source.schema.names if name in columns)
    scan = Scan(first.table, first.table, first.source, fields)
    as_scanned = {neutral: column for column, neutral in table_columns(scan).items()}

    def placed(term: _Term) -> Expr:
        return substitute(term[0], as_scanned)

    common = [term for term in group[0].conditions if all(term in read.conditions for read in group)]
    own = [tuple(term for term in read.conditions if term not in common) for read in group]
    tests = {terms: [placed(term) for term in terms] for terms in own}
    rows = filtered(scan, [*map(placed, common), *_any_of(list(tests.values()))])
    for term, (sources, _) in _common_keys(group).items():
        rows = thinned(rows, placed(term), sources)
    marks = {terms: Column(render(conjunction(tests[terms])), BOOLEAN) for terms in tests if terms}
    rows = Project.adding(rows, *((mark, conjunction(tests[terms])) for terms, mark in marks.items()))
    why = f"one scan for {len(group)}, which together should want {_kept_share(group, origins):.1%} of the rows"
    whole = Shared(rows, new_shared_key(), f"scan of {scan.table}", rows.columns, is_requested=True, why=why)
    changed: dict[Node, Node] = {}
    for read, terms in zip(group, own, strict=True):
        use, renamed = fresh_copy(whole)
        items = tuple((column, renamed[columns[name]]) for column, name in read.scan.fields)
        changed[read.node] = Project(filtered(use, [renamed[marks[terms]]] if terms else []), items)
    return changed


def _any_of(branches: Sequence[Sequence[Expr]]) -> Iterator[Expr]:
    """Yields the OR of the branches, after what it implies of single columns, which a scan tests much faster."""
    if all(branches):
        for column in sorted(columns_of(branches[0]), key=lambda column: column.id):
            if all(parts := [[test for test in branch if test.columns == {column}] for branch in branches]):
                yield call("or", *dict.fromkeys(map(conjunction, parts)))
        yield call("or", *map(conjunction, branches))
