"""Derive each node's distribution. It is never stored on a node, so it cannot go stale."""

from collections.abc import Iterable
from dataclasses import replace

from joinshuffle.expressions import without_widening
from joinshuffle.plan.distribution import Distribution, Gathered, Hashed, Ranged, Replicated, Scattered, is_spread
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Nary, Node, Unary, unknown_node
from joinshuffle.plan.nodes import Exchange, Join, Project, Scan, Sort, Staged, Union, Values


class Distributions:
    """This class derives and caches distributions. Keys lose their widening casts, which do not change the hash."""

    def __init__(self) -> None:
        self._known: dict[Node, Distribution] = {}

    def of(self, node: Node) -> Distribution:
        if node not in self._known:
            self._known[node] = self._derive(node)
        return self._known[node]

    def _derive(self, node: Node) -> Distribution:
        match node:
            case Scan() if node.bucket_columns and node.partitions > 1:
                return replace(Hashed.on(node.bucket_columns, node.partitions), is_bucketed=True)
            case Scan():
                return Scattered(node.partitions) if node.partitions > 1 else Gathered()
            case Values():
                return Gathered()
            case Union():
                count = max(self.of(branch).partitions for branch in node.inputs)
                return Scattered(count) if count > 1 else Gathered()
            case Staged():
                placed = self.of(node.origin)
                has_spread = any(key.is_spread for key in node.hot_keys)
                return replace(placed, is_spread=True) if has_spread and isinstance(placed, Hashed) else placed
            case Exchange(target=Hashed() as target):
                return Hashed.on(map(without_widening, target.expressions), target.partitions)
            case Exchange(target=Scattered()):  # The rows are materialized where they are.
                return self.of(node.child)
            case Exchange():
                return node.target
            case Join():
                below = self._of_join(node)
            case Unary():
                below = self.of(node.child)
                if not node.traits.keeps_values and isinstance(below, Hashed):
                    return Scattered(below.partitions)
            case Nary():
                below = self.of(node.placed_like)
            case _:
                raise unknown_node(node, "derive the distribution of")
        if (isinstance(below, Ranged) and not isinstance(node, Sort)) or is_spread(below):
            return Scattered(below.partitions)
        if not isinstance(below, Hashed):
            return below
        if isinstance(node, Project):
            below = _with_equals(below, [(without_widening(value), column) for column, value in node.items])
        visible = frozenset(node.columns)
        keys = tuple(frozenset(key for key in equals if key.columns <= visible) for equals in below.keys)
        return replace(below, keys=keys) if all(keys) else Scattered(below.partitions)

    def _of_join(self, join: Join) -> Distribution:
        assert join.method is not None
        kind, probe, build = join.kind.plain, self.of(join.left), self.of(join.right)
        if is_spread(probe) or is_spread(build):
            return Scattered(probe.partitions)
        if kind is JoinKind.FULL and isinstance(probe, Hashed):
            return Scattered(probe.partitions)  # a padded key is NULL, wherever its row is
        placed = build if kind is JoinKind.RIGHT or not kind.emits_left else probe
        if kind is JoinKind.INNER and isinstance(placed, Hashed):
            pairs = [(without_widening(key.left), without_widening(key.right)) for key in join.method.keys]
            return _with_equals(placed, pairs)
        assert not isinstance(placed, Replicated)
        return placed


def _with_equals(hashed: Hashed, pairs: Iterable[tuple[Expr, Expr]]) -> Hashed:
    """Returns `hashed` with more expressions for its keys. In each pair, the second has the value of the first."""
    equal = list(pairs)
    return replace(hashed, keys=tuple(keys | {new for old, new in equal if old in keys} for keys in hashed.keys))
