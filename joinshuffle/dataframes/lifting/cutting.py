"""Choose where a tree of steps is cut: the steps under the cut become queries, and those above it stay Dask's.

The cut is as high as the steps can be lifted. It is lowered where two queries would have to agree in more than the
order of their rows.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from joinshuffle.cluster.dask_internals.frame_expressions import spec_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.lifting.facts import Facts
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.order_steps import divisions_of
from joinshuffle.dataframes.lifting.results import Result, gap_queries, result_of, unknowns_in
from joinshuffle.dataframes.lifting.rows import ONE_ROW, Lifted, Rows
from joinshuffle.dataframes.lifting.step_table import RULES
from joinshuffle.dataframes.lifting.watching import watched_steps
from joinshuffle.plan.nodes import Query

_ALIGNED = "Dask aligns its rows with others of the same merge"
_ROUNDED = "it shares a sum of floats with a step that is left to Dask"
_DIVIDED = "its divisions are Dask's own"


@dataclass(frozen=True)
class Cut:
    lifter: Lifter
    results: Sequence[Result]
    gap_queries: Mapping[Hashable, Query]
    above: Mapping[Step, str]  # the steps that could be lifted, and why they are not

    @property
    def queries(self) -> list[Query]:
        return [*(result.query for result in self.results), *self.gap_queries.values()]


@dataclass(frozen=True)
class _Limits:
    subsets: frozenset[Rows]  # These cannot be results.
    sums: frozenset[Rows]  # Nothing that is made from these can be a result, since each run rounds them its own way.


def cut(roots: Sequence[Step], facts: Facts) -> Cut:
    """Cut the trees. A step that turns out to need what only Dask can give is added to the facts' refusals."""
    facts.watched = watched_steps(roots, facts.watched)
    while True:
        lifter, limits = Lifter(RULES, facts), _Limits(frozenset(), frozenset())
        while True:
            above: dict[Step, str] = {}
            groups = _highest(lifter, roots, limits, above)
            if limits == (limits := _tightened(lifter, groups, limits)):
                break
        results = [result_of(lifter, list(group), list(group.values())) for group in groups]
        found = Cut(lifter, results, gap_queries(lifter), above)
        if not (refusals := {name: why for q in found.queries for name, why in unknowns_in(lifter, q).items()}):
            return found
        assert refusals.keys() - facts.refusals.keys()
        facts.refusals |= refusals


def _highest(
    lifter: Lifter, roots: Sequence[Step], limits: _Limits, above: dict[Step, str]
) -> list[dict[Step, Lifted]]:
    """Return the highest steps that can be results, grouped by their rows."""
    groups: defaultdict[Rows, dict[Step, Lifted]] = defaultdict(dict)
    seen, pending, merged = set(), list(reversed(roots)), _steps_over_merges(roots)
    while pending:
        if (step := pending.pop()) in seen or step not in merged:
            continue
        seen.add(step)
        if isinstance(lifted := lifter.attempt(step), Lifted):
            if not (objection := _objection(lifter, step, lifted, limits)):
                groups[lifted.rows][step] = lifted
                continue
            above[step] = objection
        pending += reversed(step.inputs)
    return list(groups.values())


def _steps_over_merges(roots: Sequence[Step]) -> set[Step]:
    known: dict[Step, bool] = {}

    def has_merge(step: Step) -> bool:
        if step not in known:
            known[step] = any([spec_of(step), *map(has_merge, step.inputs)])
        return known[step]

    for root in roots:
        has_merge(root)
    return {step for step, found in known.items() if found}


def _objection(lifter: Lifter, step: Step, lifted: Lifted, limits: _Limits) -> str | None:
    """Say why a lifted step cannot be a result. A merge always can, since Dask sees nothing under it."""
    rows = lifted.rows
    if not step.inputs:
        return None
    if rows in limits.subsets:
        return _ALIGNED
    if limits.sums and not limits.sums.isdisjoint(_made_from(lifter, lifted) - {rows}):
        return _ROUNDED
    divisions = divisions_of(lifter, step)
    is_placed = len(divisions) == 2 or (rows.place is not None and rows.place.partitions == len(divisions) - 1)
    return None if is_placed or divisions[0] is None else _DIVIDED


def _made_from(lifter: Lifter, lifted: Lifted) -> set[Rows]:
    reduced = lifter.reduced_rows(expression for value in lifted.values for expression in value.expressions)
    return {ancestor for rows in (lifted.rows, *reduced) for ancestor in rows.ancestry()} - {ONE_ROW}


def _tightened(lifter: Lifter, groups: Sequence[Mapping[Step, Lifted]], limits: _Limits) -> _Limits:
    """Return limits under which no two of these groups need to agree."""
    if len(groups) < 2:
        return limits
    chains = [list(_supersets(next(iter(group.values())).rows)) for group in groups]
    uses = Counter(rows for chain in chains for rows in chain)
    # Rows stay unfiltered where the filters of two groups part.
    subsets = {chain[0] for chain in chains if uses[chain[0]] < uses[chain[-1]]}
    sources = [set().union(*(_made_from(lifter, each) for each in group.values())) for group in groups]
    readers = Counter(rows for each in sources for rows in each if rows.is_rounded)
    return _Limits(limits.subsets | subsets, limits.sums | {rows for rows, count in readers.items() if count > 1})


def _supersets(rows: Rows) -> Iterator[Rows]:
    """Yield the rows, and those that they were filtered from, and so on."""
    yield rows
    while rows.is_subset:
        yield (rows := rows.inputs[0])
