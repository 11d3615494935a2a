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
from dataclasses import replace

from joinshuffle.expressions import call, render
from joinshuffle.optimizer.estimates.sampled_filters import table_columns
from joinshuffle.optimizer.repeated_reads import MOST_PASSING, Read, Term, repeated_reads
from joinshuffle.optimizer.rules.prune_columns import narrow_shared_ctes
from joinshuffle.optimizer.rules.push_filters import filtered
from joinshuffle.optimizer.thinning import STAGE_COST, KeyOrigin, KeyOrigins, scan_cost, thinned
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column, Expr, columns_of, conjunction, substitute
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Project, Query, Scan, Shared, new_shared_key
from joinshuffle.plan.recursion import Recursion
from joinshuffle.plan.types import BOOLEAN

_STORING, _REREADING = 3.0, 2.0  # the costs of a narrow shared row; the second is for each of its readers
_NARROW_BYTES = 32
_SCANNED_BYTES = 24  # To decode so many is the unit of cost.
_PAGE_ROWS = 20_000
_FOLD_COST = 5 * STAGE_COST  # A shared scan runs alone, and every plan that follows has a copy of it for each reader.
_COPY_COST = 0.3 * STAGE_COST  # The copies that give keys run side by side.
_MOST_READERS = 16  # The plan grows with their square.


def fold_scans(query: Query) -> Node:
    plan = _folded(query.plan, KeyOrigins())
    return plan if plan is query.plan else narrow_shared_ctes(replace(query, plan=plan))


def _folded(region: Node, origins: KeyOrigins) -> Node:
    """Folds scans outside the region's shared CTEs, and then those within each, since only one copy of it runs."""
    changed: dict[Node, Node] = {}
    for group in _groups(repeated_reads(region, origins, _FOLD_COST), origins):
        changed |= _shared(group, origins)

    def rewrite(node: Node) -> Node:
        if isinstance(node, Shared):
            return node.map_children(lambda child: _folded(child, origins))
        return node if isinstance(node, Recursion) else changed.get(node) or node.map_children(rewrite)

    return rewrite(region)


def _groups(reads: Sequence[Read], origins: KeyOrigins) -> Iterator[list[Read]]:
    """Yields the groups that pay. Each starts with the most selective read left, and takes all that add gain."""
    similar: defaultdict[Hashable, list[Read]] = defaultdict(list)
    for read in reads:
        similar[id(read.scan.source), frozenset(read.skips)].append(read)
    for rest in similar.values():
        rest.sort(key=lambda read: _kept_share([read], origins))
        while len(rest) > 1:
            group, gain = [rest.pop(0)], -math.inf
            for read in rest[: _MOST_READERS - 1]:
                if (with_it := _gain([*group, read], origins)) > max(gain, -2 * _FOLD_COST):
                    group, gain, rest = [*group, read], with_it, [other for other in rest if other is not read]
            if gain > 0:
                yield group


def _common_keys(group: Sequence[Read]) -> dict[Term, tuple[list[KeyOrigin], float]]:
    """Returns the keys by which all the reads are thinned, each with its origins and the share that passes any."""
    common = {}
    for term in (term for term in group[0].keys if all(term in read.keys for read in group)):
        distinct = {read.keys[term][0].likeness: read.keys[term] for read in group}.values()
        if (passing := sum(share for _, share in distinct)) <= MOST_PASSING:
            common[term] = [origin for origin, _ in distinct], passing
    return common


def _kept_share(group: Sequence[Read], origins: KeyOrigins) -> float:
    filters = {frozenset(read.conditions): origins.estimate(read.node).rows for read in group}
    passing = min(sum(filters.values()) / origins.estimate(group[0].scan).rows, 1.0)
    return passing * math.prod(share for _, share in _common_keys(group).values())


def _gain(group: Sequence[Read], origins: KeyOrigins) -> float:
    scan = group[0].scan
    widths = {name: scan.source.statistics(name).width for read in group for _, name in read.scan.fields}
    width, row_cost = sum(widths.values()), scan_cost(scan) / scan.source.rows
    # What a format costs beyond Parquet goes on parsing whole rows.
    spared = (len(group) - 1) * max(row_cost - 1, 0) + min(row_cost, 1) * _spared_decoding(group, widths, origins)
    spared *= scan.source.rows * math.prod(group[0].skips.values())
    rows = scan.source.rows * _kept_share(group, origins) * max(width / _NARROW_BYTES, 1)
    copies = [origin for own, _ in _common_keys(group).values() for origin in own]
    stages = _FOLD_COST + _COPY_COST * len(copies)
    return spared - rows * (_STORING + _REREADING * len(group)) - sum(origin.cost for origin in copies) - stages


def _spared_decoding(group: Sequence[Read], widths: Mapping[str, float], origins: KeyOrigins) -> float:
    """Returns the saving for each row of the table, which may be a loss.

    A scan skips the pages that have none of its rows. A shared scan decodes every reader's columns in all its rows.
    """

    def touched(share: float) -> float:
        return -math.expm1(-share * _PAGE_ROWS)

    scans = dict.fromkeys(widths, 0.0)  # how many times each column is decoded by separate scans
    for read in group:
        filtering = origins.estimate(read.node).rows / origins.estimate(read.scan).rows
        share = min([_kept_share([read], origins), *(filtering * passing for _, passing in read.joined)])
        for _, name in read.scan.fields:
            scans[name] += 1 if name in read.tested else touched(share)
    together, tested = touched(_kept_share(group, origins)), set().union(*(read.tested for read in group))
    spared = (max(widths[name], 8) * (count - (1 if name in tested else together)) for name, count in scans.items())
    return sum(spared) / _SCANNED_BYTES


def _shared(group: Sequence[Read], origins: KeyOrigins) -> dict[Node, Node]:
    """Returns what replaces each read: the shared rows, less those that its own conditions drop."""
    first = group[0].scan
    columns = {name: replace(c.twin(), table=first.table) for read in group for c, name in read.scan.fields}
    fields = tuple((columns[name], name) for name in first.source.schema.names if name in columns)
    scan = Scan(first.table, first.table, first.source, fields)
    as_scanned = {neutral: column for column, neutral in table_columns(scan).items()}

    def placed(term: Term) -> Expr:
        return substitute(term, as_scanned)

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
