"""These base classes say what a plan node declares, so that passes can handle it without knowing its class.

No declaration has a default, since a wrong guess would give wrong rows. A pass raises when it meets a node that lacks
one, or a node with no input or with several that it does not know.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.expressions import Column, Expr, columns_of

Renaming = Mapping[Column, Column]

_node_ids = itertools.count()


def new_node_id() -> int:
    return next(_node_ids)


def unknown_node(node: Node, task: str) -> TypeError:
    """Returns the error of a pass that has no rule for this node."""
    return TypeError(f"There is no rule to {task} a {type(node).__name__} node")


@dataclass(frozen=True, eq=False)
class Node:
    id: int = field(default_factory=new_node_id, kw_only=True)
    why: str = field(default="", kw_only=True)  # the reason for a node that the optimizer has added by choice

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        raise unknown_node(self, "list the columns of")

    @cached_property
    def column_set(self) -> frozenset[Column]:
        return frozenset(self.columns)

    @property
    def expressions(self) -> Sequence[Expr]:
        """Returns all that the node evaluates on its inputs' rows. A column that only passes through is not listed."""
        raise unknown_node(self, "list the expressions of")

    @cached_property
    def reads(self) -> frozenset[Column]:
        return columns_of(self.expressions)

    def renamed(self, new: Renaming) -> Self:
        """Returns this node with the columns that it reads and produces replaced. Its children stay as they are."""
        raise unknown_node(self, "rename the columns of")

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    def with_children(self, children: Sequence[Node]) -> Self:
        return self

    def map_children(self, rewrite: Callable[[Node], Node]) -> Self:
        children = tuple([rewrite(child) for child in self.children])
        return self if children == self.children else self.with_children(children)

    def walk(self) -> Iterator[Node]:
        """Yields this node and all below it, each parent before its children."""
        pending: list[Node] = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))


class Traits(NamedTuple):
    """Traits say how a node with one input treats its rows."""

    # Rows that agree in these columns must be in one partition. () means all rows, and None that any partition will do.
    groups: tuple[Column, ...] | None
    # A condition that reads only these columns may be tested below the node instead of above it.
    filterable: tuple[Column, ...]
    # An empty input gives an empty output.
    keeps_empty: bool
    # Each output row takes the columns that pass through from one input row, so tests and hashes of them still hold.
    keeps_values: bool
    # Rows leave in the order in which they came.
    keeps_order: bool
    # The output may have more rows than the input.
    adds_rows: bool
    # The node sorts or hashes its input, and so takes memory and may spill.
    holds_rows: bool
    # The same input may give other rows in another run, or when other columns are asked for.
    varies: bool


@dataclass(frozen=True, eq=False)
class Unary(Node):
    """A unary node has one input.

    A new kind declares `expressions`, `renamed`, `traits`, and any `columns` that it adds.
    """

    child: Node

    @cached_property
    def traits(self) -> Traits:
        raise unknown_node(self, "tell the traits of")

    def pruned(self, needed: Set[Column]) -> Unary:
        """Returns this node without the work for columns that are not needed. Keeping all of it is always right."""
        return self

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.child.columns

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.child,)

    def with_children(self, children: Sequence[Node]) -> Self:
        return replace(self, child=children[0])


@dataclass(frozen=True, eq=False)
class Nary(Node):
    inputs: tuple[Node, ...]

    @property
    def placed_like(self) -> Node:
        """Returns the input in whose partitions this node's rows are."""
        raise unknown_node(self, "derive the distribution of")

    @property
    def children(self) -> tuple[Node, ...]:
        return self.inputs

    def with_children(self, children: Sequence[Node]) -> Self:
        return replace(self, inputs=tuple(children))
