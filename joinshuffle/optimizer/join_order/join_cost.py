"""Price a tree of joins. The unit is one row probing a table that fits the processor's cache."""

from __future__ import annotations

from dataclasses import dataclass

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Aggregate, Join, Project, Scan, Union

_MISS = 11.0  # the extra cost of an access to a very large table
_HALF_MISSED_ROWS = 400_000
_BUILD = 3.0
_COPIED_BYTES = 16.0  # Copying this many bytes costs one unit.
_FILTER = 0.5  # A runtime filter's test costs this share of a probe, since it fetches no row.
_FILTER_SIZE = 1 / 16  # a runtime filter's size, as a share of a hash table with the same keys
_DOUBT = 0.1  # This share of the work that a filter saves still counts, so that a plan is good without its filters too.
_PAIR = 2.0  # the cost of one pair of rows in a join without keys


@dataclass(slots=True)
class Tree:
    """A tree is one way to join a set of relations: one of them streams past tables built from the others."""

    mask: int
    rows: float
    width: float
    stream: int  # the bit of the relation that streams
    streamed: float  # the part of the cost that a runtime filter on its scan cuts
    cost: float
    sides: tuple[Tree, Tree] | None = None


def access_cost(rows: float) -> float:
    return 1 + _MISS * rows / (rows + _HALF_MISSED_ROWS)


def join_cost(probe: Tree, build: Tree, rows: float, keyed: bool, passing: float) -> tuple[float, float]:
    """Returns the `streamed` cost and the whole cost of a join.

    Its runtime filter lets the share `passing` of the streamed rows through.
    """
    access = access_cost(build.rows)
    streamed = probe.streamed + probe.rows * (access if keyed else _PAIR * build.rows)
    if passing < 1:
        testing = probe.rows * _FILTER * access_cost(build.rows * _FILTER_SIZE)
        streamed = min(streamed, testing + streamed * (passing + _DOUBT * (1 - passing)))
    streamed += rows * (1 + (probe.width + build.width) / _COPIED_BYTES)
    building = build.rows * (_BUILD + build.width / _COPIED_BYTES) * (1 + access) / 2
    return streamed, probe.cost - probe.streamed + build.cost + building + streamed


def cost_of_relation(node: Node, estimator: Estimator) -> float:
    """Returns the cost of the joins and aggregates in a relation, which a runtime filter on its scans would cut."""
    cost = 0.0
    for inner in node.walk():
        if isinstance(inner, Aggregate):
            cost += estimator.of(inner.child).rows * (_BUILD + access_cost(estimator.of(inner).rows))
        elif isinstance(inner, Join):
            sizes = [estimator.of(side).rows for side in inner.children]
            cost += max(sizes) * access_cost(min(sizes))
    return cost


def scanned_columns(node: Node) -> set[Column]:
    """Returns the columns of `node` that a runtime filter can follow down to a scan."""
    if isinstance(node, Scan):
        return set(node.columns)
    if not isinstance(node, Project | Join | Union):
        passing = node.traits.filterable if isinstance(node, Unary) else ()
        return scanned_columns(node.children[0]).intersection(passing) if passing else set()
    below: set[Column] = set().union(*map(scanned_columns, node.children))
    if isinstance(node, Project):
        return {column for column, value in node.items if value.columns and value.columns <= below}
    if isinstance(node, Union):
        return {column for column, *read in zip(node.outputs, *node.sources, strict=True) if below.intersection(read)}
    return below.intersection(node.columns)
