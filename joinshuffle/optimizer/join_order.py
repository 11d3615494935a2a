"""Choose the order of joins. `join_graph` says which orders give the same rows, and what each costs.

(lineitem x nation) x supplier    ->    lineitem x (supplier x nation)
"""

import itertools

from joinshuffle.optimizer.estimator import Estimator
from joinshuffle.optimizer.join_graph import JoinGraph, Tree, is_movable
from joinshuffle.plan.nodes import Node, Query


def order_joins(query: Query) -> Node:
    estimator = Estimator()

    def reorder(node: Node) -> Node:
        if not is_movable(node):
            return node.map_children(reorder)
        graph = JoinGraph(node, estimator, reorder)
        return graph.plan(_greedy(graph))

    return reorder(query.plan)


def _greedy(graph: JoinGraph) -> Tree:
    """Always make the join with the fewest rows next, and a cross product only when there is nothing else."""
    forest = list(graph.leaves)
    joins: dict[tuple[int, int], tuple[bool, float, Tree] | None] = {}

    def options(related: bool) -> list[tuple[bool, float, Tree]]:
        pairs = [(a, b) for a, b in itertools.combinations(forest, 2) if not related or a.neighbours & b.mask]
        for a, b in pairs:
            if (a.mask, b.mask) not in joins:
                tree = graph.join(a, b)
                joins[a.mask, b.mask] = (not graph.is_keyed(tree), tree.rows, tree) if tree else None
        return [option for a, b in pairs if (option := joins[a.mask, b.mask])]

    while len(forest) > 1:
        best = min(options(related=True) or options(related=False), key=lambda option: option[:2])[2]
        forest = [tree for tree in forest if not tree.mask & best.mask] + [best]
    return forest[0]
