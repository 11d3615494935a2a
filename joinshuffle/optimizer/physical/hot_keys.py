"""Plan for a join's hot keys: which exchanges watch for them, and how those that were spread are joined."""

from dataclasses import replace

from joinshuffle.columns.batch import Batch
from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, evaluate, without_widening
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.join_keys import keys_and_residual
from joinshuffle.plan.distribution import Distribution, Hashed
from joinshuffle.plan.expressions import substitute
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.join_terms import JoinKey, KeySplit
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join, Staged
from joinshuffle.plan.skew import SkewWatch
from joinshuffle.strategies import strategy_of

_MOST_MOVED_FOR_A_SPLIT = 2  # times the skewed side


def with_hot_keys(
    join: Join,
    probe: Distribution,
    estimator: Estimator,
    is_adaptive: bool,
    named: tuple[frozenset[int], frozenset[int]],
) -> Join:
    """Returns the join with a watch for hot keys on its hash exchanges, and a split for the keys that were spread.

    `join` already has its method and exchanges. `named` has the hashes that a hint calls hot, for each side.
    """
    assert join.method is not None
    if not isinstance(probe, Hashed) or not strategy_of(join).partitions_by_key or probe.partitions == 1:
        return join
    keys = tuple(next(key for key in join.method.keys if without_widening(key.left) in equals) for equals in probe.keys)
    null_safe = tuple(key.null_safe for key in keys)

    def watched(side: Node, other: Node, hashes: frozenset[int]) -> Node:
        if not isinstance(side, Exchange) or not isinstance(side.target, Hashed):
            return side
        # Copies are made from exchanged rows. If the other side was to stay in place, spreading makes it move too.
        stays = not isinstance(other, Exchange | Staged)
        is_worthwhile = not stays or estimator.of(other).nbytes <= _MOST_MOVED_FOR_A_SPLIT * estimator.of(side).nbytes
        return replace(
            side, watch=SkewWatch(is_adaptive and is_worthwhile and join.kind.is_pairwise, null_safe, hashes)
        )

    sides = [watched(join.left, join.right, named[0]), watched(join.right, join.left, named[1])]
    return replace(join.with_children(sides), method=replace(join.method, split=_split(join, keys)))


def _split(join: Join, keys: tuple[JoinKey, ...]) -> KeySplit | None:
    """Returns which side keeps each hot key spread, or None if no key is spread.

    A key that both sides spread stays spread on the side with more of its rows. The other side's rows are copied.
    """
    probe, build = (
        {key.hash: key.rows for key in side.hot_keys if key.is_spread and key.hash is not None}
        if isinstance(side, Staged)
        else {}
        for side in join.children
    )
    on_probe = frozenset(word for word, rows in probe.items() if rows >= build.get(word, -1))
    return KeySplit(keys, on_probe, frozenset(build) - on_probe) if probe or build else None


def named_hot_keys(join: Join, hint: Hint) -> tuple[JoinKey, tuple[frozenset[int], frozenset[int]]] | None:
    """Returns the key that a skew hint names, and the hashes of its values for the probe side and the build side.

    It returns None if the hint names no key of this join, or values that the key cannot have.
    """
    keys = keys_and_residual(join.conditions, join.left.columns)[0] if hint.hot_column and join.kind.is_pairwise else ()
    for key in keys:
        for side in (key.left, key.right):
            column, *others = side.columns
            name = ((column.table or "").lower(), column.name.lower())
            if others or name[-len(hint.hot_column) :] != hint.hot_column:
                continue
            try:
                values = [substitute(side, {column: cast(value, column.type)}) for value in hint.hot_values]
                hashes = frozenset(evaluate(call("hash", value), Batch({}, 1))[0].as_py() for value in values)
            except Error:
                return None
            return key, (hashes, frozenset()) if side is key.left else (frozenset(), hashes)
    return None
