"""A lifted step is a set of rows in a total order, with values that are computed from them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.lifting.values import Value
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column, SortKey, substitute
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Scan, Shared, Values


@dataclass(frozen=True)
class Place:
    """A place names the partition that each row must be in."""

    column: Column
    partitions: int
    gives_way: bool = False  # No divisions rest on it, so it is dropped if a partition would not fit a worker.


@dataclass(frozen=True, eq=False)
class Rows:
    """Steps that Dask would combine row by row have the very same `Rows`."""

    node: Node
    order: tuple[SortKey, ...]  # No two rows tie. If there is a place, it comes first.
    place: Place | None = None
    inputs: tuple[Rows, ...] = ()
    is_subset: bool = False  # They are some rows of the one input, and Dask would align the two by their index.
    has_merge: bool = False
    is_rounded: bool = False  # The last digits of a value depend on the plan.
    shown_gaps: frozenset[Hashable] = frozenset()  # No row that has one of these gaps has been dropped.
    numbers_matter: bool = False  # The user chose the order, so the numbers of `reset_index` mean something.
    counted_like: Step | None = None  # Dask would have to compute the rows to count their partitions.
    sorts_index: bool = False  # Only pandas can put each partition in its order.

    def derived(self, node: Node, **changes: Any) -> Rows:
        """Return rows that are made from these alone, and that other steps may read more than once."""
        fields: dict[str, Any] = {
            "inputs": (self,),
            "is_subset": False,
            "is_rounded": False,
            "shown_gaps": frozenset(),
        } | changes
        return replace(self, node=shareable(node), **fields)

    def ancestry(self) -> Iterator[Rows]:
        """Yield these rows and all that they are made from, each once."""
        seen, pending = set(), [self]
        while pending:
            if (rows := pending.pop()) not in seen:
                seen.add(rows)
                yield rows
                pending += rows.inputs


def shareable(node: Node) -> Node:
    """Mark a node as a CTE, so that the optimizer may compute it once if it is read twice."""
    return node if isinstance(node, Shared) else Shared(node, node.id, "frame", node.columns)


ONE_ROW = Rows(Values((), 1), ())  # Every scalar has these rows.


@dataclass(frozen=True, eq=False)
class Lifted:
    rows: Rows
    index: tuple[Value, ...]  # It is empty if the rows are just numbered, in no meaningful way.
    columns: tuple[Value, ...]

    @property
    def values(self) -> tuple[Value, ...]:
        return self.index + self.columns

    def with_values(self, values: Sequence[Value]) -> Lifted:
        return replace(self, index=tuple(values[: len(self.index)]), columns=tuple(values[len(self.index) :]))

    def apart_from(self, others: Sequence[Node]) -> Lifted:
        """Return the same rows from a plan that has no column in common with the others."""
        if _leaves(self.rows.node).isdisjoint(leaf for node in others for leaf in _leaves(node)):
            return self
        node, new = fresh_copy(self.rows.node)
        place = self.rows.place and replace(self.rows.place, column=new[self.rows.place.column])
        rows = replace(self.rows, node=node, order=tuple(key.renamed(new) for key in self.rows.order), place=place)
        rename = partial(substitute, replacements=new)
        return replace(self, rows=rows).with_values([value.mapped(rename) for value in self.values])


def _leaves(node: Node) -> set[int]:
    return {leaf.id for leaf in node.walk() if isinstance(leaf, Scan | Values)}
