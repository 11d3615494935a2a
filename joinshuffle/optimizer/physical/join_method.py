"""Choose one join's build side and strategy: by its hint, else by the settings, else by cost."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from dask.utils import format_bytes

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.join_keys import keys_and_residual
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.optimizer.physical.hot_keys import named_hot_keys, with_hot_keys
from joinshuffle.optimizer.physical.join_algorithm import choose_algorithm
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.optimizer.physical.time_splitting import time_split
from joinshuffle.plan.distribution import Distribution, Scattered
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.join_terms import JoinKey, JoinMethod
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join, Staged
from joinshuffle.plan.resources import OPERATOR_SHARE
from joinshuffle.strategies import STRATEGIES, offers
from joinshuffle.strategies.offer import Offer, Refusal, Side, Situation, table_bytes

_SMALL_TABLE_BYTES = 4 << 20
_FOR_MEMORY = "since the build side does not fit in a worker's memory"


@dataclass(frozen=True)
class _Option:
    join: Join  # with its sides in the order that the answer is for
    answer: Offer | Refusal


@dataclass(frozen=True)
class JoinPlanner:
    sizing: Sizing
    estimator: Estimator
    distributions: Distributions
    memory_wins: bool
    overruled: set[int] = field(default_factory=set)  # the ids of the joins whose plans memory has decided

    def plan(self, join: Join) -> Join:
        """Returns `join` with a method, and with exchanges over its sides where that needs them."""
        if any(hint.builds == "left" for hint in join.hints):
            join = join.mirrored()
        skewed = next(filter(None, (named_hot_keys(join, hint) for hint in join.hints)), None)
        rows = self.estimator.of(join).rows
        options = self._options(join, rows, only=skewed[0] if skewed else None)
        is_adaptive = self.sizing.settings["exec.enable_adaptive"]
        settled = None if is_adaptive else join.method
        if not any(hint.builds for hint in join.hints) and not settled and join.kind.is_pairwise:
            options += self._options(join.mirrored(), rows)
        chosen, offer, why = self._choose(options, join.hints, settled)
        keys, residual = _keys_and_residual(chosen)
        build = self.estimator.of(chosen.right)
        partitions = (offer.probe_target or self.distributions.of(chosen.left)).partitions
        parts = 1 if STRATEGIES[offer.strategy].replicates_build else partitions
        sorts = self.sizing.prefers_sorting("planner.enable_hashjoin", build, parts > 1)
        algorithm, bounds = choose_algorithm(chosen, build, sorts)
        reason = f"{offer.strategy}{offer.manner}, {why}: {_comparison(options)}"
        # A task holds the tables of all its joins at once. If they would not fit, rows are materialized between two.
        held = [*_tables_held(chosen.left), build.needed_bytes / parts]
        is_crowded = self.memory_wins and sum(held) > self.sizing.memory * OPERATOR_SHARE
        is_crowded = is_crowded and sum(size > _SMALL_TABLE_BYTES for size in held) > 2
        if is_crowded or why == _FOR_MEMORY:
            self.overruled.add(join.id)
        planned = replace(
            chosen,
            left=_moved(chosen.left, offer.probe_target or (Scattered(partitions) if is_crowded else None)),
            right=_moved(chosen.right, offer.build_target),
            method=JoinMethod(
                offer.strategy, algorithm, keys, residual, bounds, reason, build.needed_bytes / parts, cost=offer.cost
            ),
        )
        named = skewed[1] if skewed else (frozenset[int](), frozenset[int]())
        return with_hot_keys(planned, self.distributions.of(planned.left), self.estimator, is_adaptive, named)

    def _choose(
        self, options: list[_Option], hints: tuple[Hint, ...], settled: JoinMethod | None
    ) -> tuple[Join, Offer, str]:
        legal = [(option.join, option.answer) for option in options if isinstance(option.answer, Offer)]
        forced = self.sizing.settings["planner.join_strategy"], "planner.join_strategy"
        wanted, asker = next(((hint.strategy, hint.entry) for hint in hints if hint.strategy), forced)
        if settled and wanted != settled.strategy:
            wanted, asker = settled.strategy, "the estimates"
        obeying = [pair for pair in legal if pair[1].strategy == wanted]
        chosen, offer = min(obeying or legal, key=_preference)
        shuffles = [pair for pair in legal if STRATEGIES[pair[1].strategy].repartitions]
        is_replicated = STRATEGIES[offer.strategy].replicates_build
        if self.memory_wins and shuffles and is_replicated and not self._fits(chosen.right):
            return *min(shuffles, key=_preference), _FOR_MEMORY
        return chosen, offer, f"by {asker}" if obeying else "by cost"

    def _fits(self, build: Node) -> bool:
        return self.estimator.of(build).needed_bytes <= self.sizing.memory * OPERATOR_SHARE

    def _options(self, join: Join, output_rows: float, only: JoinKey | None = None) -> list[_Option]:
        """Returns each strategy's offer or refusal. If `only` is given, that key alone decides where rows go."""
        probe, build = (
            Side(self.estimator.of(s), self.distributions.of(s), isinstance(s, Staged)) for s in join.children
        )
        situation = Situation(
            kind=join.kind,
            keys=(only,) if only else _keys_and_residual(join)[0],
            probe=probe,
            build=build,
            output_rows=output_rows,
            workers=len(self.sizing.cluster.workers),
            threads=self.sizing.cluster.threads,
            broadcast_limit=self.sizing.broadcast_limit,
            partitions=self.sizing.partitions(table_bytes(build.estimate), probe.estimate.nbytes),
            partitions_are_fixed=self.sizing.fixed_partitions is not None,
            time_split=time_split(join, self.estimator, self.sizing) if join.kind.is_asof else None,
        )
        return [_Option(join, answer) for answer in offers(situation)]


def _keys_and_residual(join: Join) -> tuple[tuple[JoinKey, ...], tuple[Expr, ...]]:
    """Returns the join's keys and its other conditions. A hinted nested loop has no keys, and tests every pair."""
    if any(hint.algorithm == "nested_loop" for hint in join.hints):
        return (), join.conditions
    return keys_and_residual(join.conditions, join.left.columns)


def _tables_held(node: Node) -> Iterator[float]:
    """Yields the memory of each join between `node` and the exchanges below it."""
    if isinstance(node, Join) and node.method:
        yield node.method.expected_bytes
    for child in () if isinstance(node, Exchange) else node.children:
        yield from _tables_held(child)


def _preference(pair: tuple[Join, Offer]) -> tuple[bool, float]:
    return pair[1].objection is not None, pair[1].cost


def _moved(side: Node, target: Distribution | None) -> Node:
    return side if target is None else Exchange(side, target)


def _comparison(options: list[_Option]) -> str:
    """Returns a text that says what each strategy would cost, with whichever build side suits it best."""
    best: dict[str, tuple[tuple[int, float], str]] = {}
    for answer in (option.answer for option in options):
        if isinstance(answer, Refusal):
            entry = (2, 0.0), f"not possible ({answer.why})"
        else:
            price = format_bytes(int(min(answer.cost, 2**60)))
            objection = f" ({answer.objection})" if answer.objection else ""
            entry = (int(bool(objection)), answer.cost), price + objection
        best[answer.strategy] = min(best.get(answer.strategy, entry), entry)
    return ", ".join(f"{strategy} {text}" for strategy, (_, text) in best.items())
