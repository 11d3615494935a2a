"""Decide which hints hold, so that every hint left on a join can be obeyed together with the others there.

That depends on the kind of a join and on its keys, never on sizes, so it stays decided when a query is planned again.
A join's hints are in order of rank: ORDERED or LEADING, the words before JOIN, the bracket, then those on its tables.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.join_keys import keys_and_residual
from joinshuffle.optimizer.physical.hot_keys import named_hot_keys
from joinshuffle.plan.hints import Hint, HintLog
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Hinted, Join, Project, Query
from joinshuffle.strategies import STRATEGIES

# As in Spark: a broadcast beats a merge, which beats a shuffled hash join.
_TABLE_HINT_RANKS: dict[str | None, int] = {None: 0, "merge": 1, "hash": 2}


def judge_join_hints(query: Query) -> Node:
    """Removes the hints that their joins cannot obey, and logs why. A LEADING is dropped whole if any part fails."""
    log, fallen = query.hint_log, set[Hint]()
    for join in query.plan.walk():
        if isinstance(join, Join) and join.hints and join.hints[0].is_leading:
            hint = join.hints[0]
            if why := _obstacle(join, [hint]):
                log.refuse(hint, f"{hint.strategy} is not possible: {why}")
                fallen.add(hint)

    def judged(node: Node) -> Node:
        node = node.map_children(judged)
        if isinstance(node, Join) and node.hints:
            return _with_hints(node, [hint for hint in node.hints if hint not in fallen], log)
        return node

    return judged(query.plan)


def attach_table_hints(query: Query) -> Node:
    """Move each table's hints to the join where it is a side. If both sides ask for the same, the smaller has it."""
    log, estimator = query.hint_log, Estimator()

    def attached(node: Node, is_a_side: bool) -> Node:
        if isinstance(node, Hinted):
            for hint in () if is_a_side else node.hints:
                log.refuse(hint, "the table is not itself a side of any join")
            return attached(node.child, is_a_side)
        if not isinstance(node, Join):
            return node.map_children(lambda child: attached(child, is_a_side and isinstance(node, Filter | Project)))
        asked = [(hint, node.right) for hint in _hints_of(node.right)]
        asked += [(hint.mirrored(), node.left) for hint in _hints_of(node.left)]
        asked.sort(key=lambda pair: (_TABLE_HINT_RANKS[pair[0].algorithm], estimator.of(pair[1]).nbytes))
        join = node.map_children(lambda side: attached(side, True))
        return _with_hints(join, [*join.hints, *(hint for hint, _ in asked)], log) if asked else join

    return attached(query.plan, False)


def _hints_of(side: Node) -> Iterator[Hint]:
    while isinstance(side, Filter | Project | Hinted):
        yield from side.hints if isinstance(side, Hinted) else ()
        side = side.child


def _with_hints(join: Join, asked: Sequence[Hint], log: HintLog) -> Join:
    kept: list[Hint] = []
    for hint in asked:
        if why := _obstacle(join, [hint]) or _conflict(join, hint, kept):
            log.refuse(hint, why)
        else:
            kept.append(hint)
    return replace(join, hints=tuple(kept))


def _conflict(join: Join, hint: Hint, kept: Sequence[Hint]) -> str | None:
    """Returns why the hint cannot hold together with those that are kept, or None if it can."""
    for other in kept:
        choices: dict[str, set[str | None]] = {
            "build side": {hint.builds, other.builds},
            "strategy": {hint.strategy, other.strategy},
            "algorithm": {hint.algorithm, other.algorithm},
        }
        for what, asked in choices.items():
            if len(asked - {None}) > 1:
                return f"{other.entry} gives this join another {what}"
        if why := _obstacle(join, [other, hint]):
            return f"together with {other.entry}, {why}"
    return None


def _obstacle(join: Join, hints: Sequence[Hint]) -> str | None:
    """Returns why this join cannot do all that these hints ask, or None if it can."""
    kind, keys = join.kind, keys_and_residual(join.conditions, join.left.columns)[0]
    strategies = [STRATEGIES[hint.strategy] for hint in hints if hint.strategy]
    algorithms = {hint.algorithm for hint in hints} - {None}
    if any(hint.builds == "left" for hint in hints):
        if not kind.is_pairwise:
            return f"only the right side of this {kind.value} can build"
        kind = kind.mirrored
    if algorithms and kind.is_asof:
        return "an ASOF join has an algorithm of its own"
    if "nested_loop" in algorithms and any(strategy.partitions_by_key for strategy in strategies):
        return "a nested loop would have no keys to shuffle on"
    for strategy in strategies:
        if why := strategy.obstacle(kind, keys):
            return why
    if not keys and (algorithms & {"hash", "merge"} or any(hint.needs_equality for hint in hints)):
        return "the join has no equality between its sides"
    for hint in hints:
        if hint.hot_column and not named_hot_keys(join, hint):
            return f"{'.'.join(hint.hot_column)} is no key of this join that can have those values"
    return None
