"""Find the problems that a run shows, each with its evidence and a fix to paste."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dask.utils import format_bytes

from joinshuffle.explain.advice import suggestions
from joinshuffle.explain.advice.calls import DataFrameQuery
from joinshuffle.explain.advice.expectations import Estimates
from joinshuffle.explain.advice.hint_cost import costly_hints_as_measured
from joinshuffle.explain.advice.one_row_per_key import one_row_per_key
from joinshuffle.explain.advice.sides import scans_under
from joinshuffle.explain.advice.suggestions import Remedy
from joinshuffle.explain.measurements import Measurements, key_text, skew, unstaged
from joinshuffle.expressions import render
from joinshuffle.plan.estimate import needed_bytes
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.join_terms import JoinKind, JoinMethod
from joinshuffle.plan.metrics import Mode
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Exchange, GroupLimit, Join
from joinshuffle.settings import AUTO, MAX_PARTITIONS, SETTINGS
from joinshuffle.sql import BoundQuery
from joinshuffle.strategies import strategy_of

_SKEWED = 1.5  # the largest partition, over the mean
_FEWEST_EXCESS_ROWS = 5_000  # in that partition
_FLIPPED = 4  # build rows, over probe rows
_EXPLODED = 4  # output rows, over the rows of both inputs
_MISESTIMATED = 10  # the greater of estimated and actual rows, over the lesser
_FEWEST_ROWS = 100_000  # A smaller excess costs less than reading about it.
_MOST_NAMED = 3  # tables of one side
_MEMORY, _TABLE_SIZE = "planner.memory.max_query_memory_per_node", "exec.max_hash_table_size"


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    suggestion: str


def findings(measured: Measurements, estimates: Estimates) -> list[Finding]:
    """Returns the problems that the run shows. Checks that compare totals are made only once the run is complete."""
    run = _Diagnosis(measured, estimates)
    joins = [join for join in measured.joins if not join.only_thins]  # No hint can name the others.
    found = [finding for join in joins for finding in run.skew(join)]
    if measured.is_complete:
        found += [finding for check in (run.flip, run.explosion) for join in joins for finding in check(join)]
    found += [finding for _, node in measured.outline for finding in run.spill(node)]
    if measured.is_complete:
        found += [*(finding for join in joins for finding in run.misestimate(join)), *run.costly_hint()]
    return found


def describe(join: Join) -> str:
    """Names the join by its tables, aliases and keys, as in "orders o with shops on o.shop = shops.id"."""
    method = _method(join)
    terms = [f"{render(key.left)} = {render(key.right)}" for key in method.keys] or list(map(render, method.residual))
    name = f"{_tables(join.left)} with {_tables(join.right)}" + (f" on {' and '.join(terms)}" if terms else "")
    return " ".join(name.splitlines())  # A literal may hold a line break.


class _Diagnosis:
    def __init__(self, measured: Measurements, estimates: Estimates) -> None:
        self._measured, self._estimates = measured, estimates
        self._query, self._settings = measured.run.query, measured.run.settings

    def skew(self, join: Join) -> Iterator[Finding]:
        strategy, rows = strategy_of(join), self._measured.partition_rows(join)
        mean = sum(rows) / max(len(rows), 1)
        if strategy.replicates_build or max(rows, default=0) < max(_SKEWED * mean, mean + _FEWEST_EXCESS_ROWS):
            return
        if self._estimates.was_cut_short(join) and self._estimates.was_cut_short(join.left):
            return
        message = f"In the {self._name(join)}, one task had {max(rows):,} rows where the mean is {mean:,.0f}"
        message += f" (skew {skew(rows):.0f})."
        if hot := [key for _, key in self._measured.hot_keys(join) if not key.is_spread][:5]:
            message += f" Hot keys: {', '.join(f'{key_text(key.values)} (about {key.rows:,} rows)' for key in hot)}."
        adapting = {} if self._settings["exec.enable_adaptive"] else {"exec.enable_adaptive": True}
        # Only an exchange splits hot keys, so adapting does nothing for a side that stays where it is.
        if adapting and all(isinstance(unstaged(side), Exchange) for side in join.children):
            remedy = Remedy(suggestions.setting(self._query, adapting))
        elif join.kind is JoinKind.FULL:  # A FULL join cannot be broadcast, but a shuffle of its own splits hot keys.
            remedy = Remedy(suggestions.setting(self._query, {"planner.join_strategy": "shuffle", **adapting}))
        else:
            build = join.left if join.kind.keeps_unmatched_right else join.right
            remedy = self._pin(join, build, "broadcast") or self._set("planner.join_strategy", "broadcast")
        yield _finding("skew", message, remedy)

    def flip(self, join: Join) -> Iterator[Finding]:
        if not self._is_flipped(join):
            return
        built, probed = self._measured.build_rows(join), self._measured.probe_rows(join)
        message = (
            f"In the {self._name(join)}, the larger side built the table: "
            f"{built:,} rows of {_tables(join.right)} were held, "
            f"in up to {format_bytes(self._measured.peak_bytes(join))} a task, "
            f"for {probed:,} rows of {_tables(join.left)} to probe."
        )
        if remedy := self._pin(join, join.left, None) or self._replanning(join):
            yield _finding("flipped_join", message + self._whereabouts(join.hints), remedy)

    def _is_flipped(self, join: Join) -> bool:
        method, share = _method(join), self._estimates.passing_share(join.left)
        if (
            not join.kind.is_pairwise
            or method.algorithm != "hash"
            or self._estimates.was_cut_short(join.left)
            or not share
        ):
            return False
        probed = self._measured.probe_rows(join) / share  # As the build side, it would not have been filtered.
        return self._measured.build_rows(join) > max(_FLIPPED * probed, probed + _FEWEST_ROWS)

    def explosion(self, join: Join) -> Iterator[Finding]:
        keys, rows = _method(join).keys, self._measured.rows(join)
        built, probed = self._measured.build_rows(join), self._measured.probe_rows(join)
        if not keys or rows < max(_EXPLODED * (built + probed), _FEWEST_ROWS):
            return
        message = f"The {self._name(join)} made {rows:,} rows from {probed:,} and {built:,}, "
        message += "because keys repeat on both sides."
        if worst := self._measured.duplicated_keys(join):
            named = (f"{key_text(key)} (gave about {count:,} rows)" for key, count in worst)
            message += f" Most duplicated keys: {', '.join(named)}."
        else:
            message += f" No key stands out: a probe row matched {rows / max(probed, 1):,.0f} rows on average."
        yield _finding("explosion", message, one_row_per_key(self._query, join))

    def spill(self, node: Node) -> Iterator[Finding]:
        spilled, measured = self._measured.spilled_bytes(node), self._measured
        if not spilled or not (isinstance(node, Join) or (isinstance(node, Unary) and node.traits.holds_rows)):
            return
        tasks, peak = measured.of(node), measured.peak_bytes(node)
        kind = "sort" if isinstance(node, GroupLimit) else type(node).__name__.lower()
        name = self._name(node) if isinstance(node, Join) else kind
        message = (
            f"The {name} spilled {format_bytes(spilled)} in {sum(task.spilled_bytes > 0 for task in tasks)} of "
            f"{len(tasks)} tasks ({measured.mode(node).name.lower()}, depth {measured.depth(node)}), "
            f"after holding up to {format_bytes(peak)} in one."
        )
        needed = peak + max(needed_bytes(task.build_rows or task.rows, task.spilled_bytes) for task in tasks)
        cause, remedy = self._more_room(node, needed)
        yield _finding("spill", f"{message} {cause}", remedy)

    def _more_room(self, node: Node, needed: float) -> tuple[str, Remedy]:
        """Returns an explanation of a spill, and what would avoid it.

        `needed` is about the bytes that the largest task would have to hold.
        """
        tasks, entries = self._measured.of(node), self._settings[_TABLE_SIZE]
        limits: dict[str, tuple[str, object]] = {}  # Each has its value as shown, and the value that lifts it.
        if entries < min(max(task.build_rows or task.rows for task in tasks), SETTINGS[_TABLE_SIZE].default):
            limits[_TABLE_SIZE] = f"{entries:,}", SETTINGS[_TABLE_SIZE].default
        if self._settings[_MEMORY] != AUTO and self._settings[_MEMORY] < needed * len(tasks):
            limits[_MEMORY] = format_bytes(self._settings[_MEMORY]), AUTO
        if limits:
            cause = ", and ".join(f"{name} is {shown}" for name, (shown, _) in limits.items())
            lifted = {name: value for name, (_, value) in limits.items()}
            return f"{cause}.", Remedy(suggestions.setting(self._query, lifted))
        is_divisible = not isinstance(node, Join)
        if isinstance(node, Join) and _method(node).keys and node.kind is not JoinKind.LEFT_NULL_AWARE_ANTI:
            if not strategy_of(node).partitions_by_key:
                shuffled = self._pin(node, node.right, "shuffle") or self._set("planner.join_strategy", "shuffle")
                return "A shuffle gives each task only a part of the build side.", shuffled
            is_divisible = strategy_of(node).repartitions and self._measured.mode(node) is not Mode.BAILOUT
        if is_divisible:
            count = len(tasks) * math.ceil(needed / max(self._measured.peak_bytes(node), 1))
            return "More partitions are smaller.", self._set("exec.shuffle_partitions", min(count, MAX_PARTITIONS))
        limit = math.ceil(3 * needed / 2**30) + 1
        return "Its rows cannot be divided further.", Remedy(f"dask worker --nthreads 1 --memory-limit {limit}GiB")

    def misestimate(self, join: Join) -> Iterator[Finding]:
        """Yields a finding if a wrong row estimate misled the planner about this join.

        Other wrong estimates appear only on their operators' lines of the profile.
        """
        side = next((side for side in join.children if self._is_misestimated(side)), None)
        if side is None or not (better := self._better_plan(join)):
            return
        consequence, build, strategy = better
        message = (
            f"In the {self._name(join)}, {self._estimates.rows(side):,.0f} rows of {_tables(side)} were "
            f"expected and {self._measured.rows(unstaged(side)):,} came, so {consequence}."
        )
        if remedy := self._pin(join, build, strategy) or self._replanning(join):
            yield _finding("misestimate", message, remedy)

    def _is_misestimated(self, side: Node) -> bool:
        expected, actual = self._estimates.rows(side), self._measured.rows(unstaged(side))
        if expected is None or (actual < expected and not self._estimates.is_whole(side)):
            return False
        least, most = sorted((expected, actual))
        return most > max(_MISESTIMATED * least, least + _FEWEST_ROWS)

    def _better_plan(self, join: Join) -> tuple[str, Node, str | None] | None:
        """Returns the effect of a wrong estimate, and the build side and strategy that the measured sizes call for."""
        strategy, planned = strategy_of(join), self._measured.planned(join)
        built, probed = self._measured.build_rows(join), self._measured.probe_rows(join)
        if join.hints:
            return None
        if strategy is not strategy_of(planned) or set(planned.right.columns) != set(join.right.columns):
            known = strategy.name if strategy.replicates_build or strategy.repartitions else None
            return "the join had to be planned again while it ran", join.right, known
        if self._is_flipped(join):
            return "the larger side built", join.left, None
        if strategy.replicates_build and _method(join).keys and built > max(probed, _FEWEST_ROWS):
            is_free = join.kind.is_pairwise and self._estimates.is_whole(join.left)
            return ("a large side was broadcast", join.right, "shuffle") if is_free else None
        was_moved = isinstance(unstaged(join.left), Exchange) and not join.kind.keeps_unmatched_right
        if strategy.repartitions and was_moved and built < min(probed / _MISESTIMATED, _FEWEST_ROWS):
            return f"{probed:,} rows were shuffled to meet {built:,}", join.right, "broadcast"
        return None

    def costly_hint(self) -> Iterator[Finding]:
        is_users = isinstance(self._query, BoundQuery | DataFrameQuery)  # Any other has no text to mend.
        if is_users and (costs := costly_hints_as_measured(self._measured, self._estimates)):
            hints = " ".join(self._query.hint_log.used)
            message = f"With {hints} and the rows as measured, the plan costs {costs}."
            message += self._whereabouts(self._query.hint_log.hints)
            yield Finding("costly_hint", message, suggestions.without_join_hints(self._query))

    def _pin(self, join: Join, build: Node, strategy: str | None) -> Remedy | None:
        return suggestions.pinning(self._query, self._measured.run.planned.unhinted, join, build, strategy)

    def _name(self, join: Join) -> str:
        """Returns the join's name, with its number in the plan if another join has the same name."""
        name, joins = describe(join), self._measured.joins
        is_shared = sum(describe(other) == name for other in joins) > 1
        return f"join of {name}" + (f" (join {joins.index(join) + 1})" if is_shared else "")

    def _whereabouts(self, hints: Iterable[Hint]) -> str:
        """Returns a sentence for each of these hints that is not in the query's own text."""
        places = self._query.view_hints if isinstance(self._query, BoundQuery) else {}
        return "".join(f" The hint {hint.entry} is in {places[hint]}." for hint in hints if hint in places)

    def _replanning(self, join: Join) -> Remedy | None:
        """Returns a setting that could lead to a better plan, or None. It is for a side that no hint can name."""
        if not self._settings["exec.enable_adaptive"]:
            return self._set("exec.enable_adaptive", True)
        return self._set("planner.join_strategy", "shuffle") if strategy_of(join).replicates_build else None

    def _set(self, name: str, value: object) -> Remedy:
        return Remedy(suggestions.setting(self._query, {name: value}))


def _finding(kind: str, message: str, remedy: Remedy) -> Finding:
    return Finding(kind, f"{message} {remedy.advice}".strip(), remedy.suggestion)


def _method(join: Join) -> JoinMethod:
    assert join.method is not None
    return join.method


def _tables(side: Node) -> str:
    scans = scans_under(side)
    names = list(
        dict.fromkeys(s.table if s.alias.lower() == s.table.lower() else f"{s.table} {s.alias}" for s in scans)
    )
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more or "values"
