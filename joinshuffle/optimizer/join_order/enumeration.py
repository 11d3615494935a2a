"""Choose the order of joins. `join_graph` says which orders give the same rows, and `join_cost` what each costs.

    (lineitem x nation) x supplier    ->    lineitem x (supplier x nation)

Each connected part of the graph is searched by dynamic programming, bushy trees included, unless it has too many ways
to be joined. Whatever is left is joined greedily.
"""

import heapq
import itertools
from collections.abc import Iterator, Mapping

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.join_order.join_cost import Tree
from joinshuffle.optimizer.join_order.join_graph import JoinGraph
from joinshuffle.optimizer.join_order.join_runs import is_movable
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Query

_MOST_PAIRS = 3_200  # enough for any 8 relations, a star of 10 or a chain of 26

_Neighbours = Mapping[int, int]


def order_joins(query: Query) -> Node:
    estimator = Estimator()

    def reorder(node: Node) -> Node:
        if not is_movable(node):
            return node.map_children(reorder)
        graph = JoinGraph(node, estimator, reorder)
        forest = [tree for part in _connected_parts(graph.neighbours) for tree in _cheapest(graph, part)]
        return graph.plan(_greedy(graph, forest))

    return reorder(query.plan)


def _cheapest(graph: JoinGraph, part: int) -> list[Tree]:
    """Returns the cheapest tree for these relations or, if the search gives up, one leaf for each of them."""
    leaves = [leaf for leaf in graph.leaves if leaf.mask & part]
    pairs = list(itertools.islice(_joinable_pairs(part, graph.neighbours), _MOST_PAIRS + 1))
    if len(pairs) > _MOST_PAIRS:
        return leaves
    best = {leaf.mask: leaf for leaf in leaves}
    for a, b in sorted(pairs, key=lambda pair: pair[0] | pair[1]):  # a set comes after its subsets
        if a in best and b in best and (tree := graph.join(best[a], best[b])):
            known = best.get(tree.mask)
            if known is None or tree.cost < known.cost:
                best[tree.mask] = tree
    return [best[part]] if part in best else leaves


def _joinable_pairs(part: int, neighbours: _Neighbours) -> Iterator[tuple[int, int]]:
    """Yields each pair of disjoint, connected and adjacent sets once. This is Moerkotte and Neumann's DPccp."""
    for first in reversed(list(_bits(part))):
        earlier = 2 * first - 1
        for a, around in _grown(first, neighbours[first], earlier, neighbours):
            border = around & ~(a | earlier)
            for second in _bits(border):
                for b, _ in _grown(second, neighbours[second], a | earlier | border & (2 * second - 1), neighbours):
                    yield a, b


def _grown(start: int, around: int, barred: int, neighbours: _Neighbours) -> Iterator[tuple[int, int]]:
    """Yields `start` and each connected set that extends it without the barred relations, with its neighbours."""
    yield start, around
    border = around & ~barred
    added = border & -border
    while added:
        yield from _grown(start | added, around | _around(added, neighbours), barred | border, neighbours)
        added = (added - border) & border  # the next subset


def _greedy(graph: JoinGraph, forest: list[Tree]) -> Tree:
    """Joins the forest into one tree, by always making the join with the fewest rows next.

    It makes a cross product only when there is nothing else.
    """
    trees: dict[int, Tree] = {}
    options: list[tuple[bool, float, float, int, int, Tree]] = []

    def offer(a: Tree, b: Tree) -> None:
        if tree := graph.join(a, b):
            own_cost = tree.cost - a.cost - b.cost
            heapq.heappush(options, (graph.is_cross_product(tree), tree.rows, own_cost, a.mask, b.mask, tree))

    def plant(tree: Tree, only_neighbours: bool) -> None:
        around = _around(tree.mask, graph.neighbours)
        for other in trees.values():
            if around & other.mask or not only_neighbours:
                offer(other, tree)
        trees[tree.mask] = tree

    for only_neighbours in (True, False):
        trees.clear()
        for tree in forest:
            plant(tree, only_neighbours)
        while options:
            *_, a, b, tree = heapq.heappop(options)
            if a in trees and b in trees:
                del trees[a], trees[b]
                plant(tree, only_neighbours)
        forest = list(trees.values())
    (whole,) = forest
    return whole


def _connected_parts(neighbours: _Neighbours) -> Iterator[int]:
    remaining = sum(neighbours)
    while remaining:
        part = remaining & -remaining
        while (larger := part | _around(part, neighbours)) != part:
            part = larger
        yield part
        remaining &= ~part


def _around(mask: int, neighbours: _Neighbours) -> int:
    around = 0
    while mask:
        around |= neighbours[mask & -mask]
        mask &= mask - 1
    return around


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield mask & -mask
        mask &= mask - 1
