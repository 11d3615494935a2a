"""Cut a plan at its exchanges. A fragment is what one task runs; its leaves say where its rows come from."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from typing import cast

import pyarrow as pa

from joinshuffle.common.caching import cached_property
from joinshuffle.expressions import without_widening
from joinshuffle.optimizer.physical.bucket_pruning import wanted_buckets
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.plan.distribution import Distribution
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Filter, RuntimeFilter, Scan, Staged, Union
from joinshuffle.sources.ranges import Range, ranges_of
from joinshuffle.sources.table import Table


@dataclass(frozen=True, eq=False)
class Read(Node):
    """This node is a scan with the filter above it. It lacks the table, since a task is given just its own split."""

    scan_id: int
    fields: tuple[tuple[Column, str], ...]
    conditions: tuple[Expr, ...]
    filters: tuple[RuntimeFilter, ...]
    column_bytes: int  # what the reader holds for each open column, at most
    buckets: frozenset[int] | None  # the only ones that can have a row that passes

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.fields)

    @property
    def ranges(self) -> list[Range]:
        return ranges_of(self.conditions, dict(self.fields))

    @property
    def expected_ranges(self) -> list[Range]:
        """Returns the ranges that the rows which pass will probably lie in, by the runtime filters too."""
        fields: dict[Expr, str] = {column: field for column, field in self.fields if pa.types.is_integer(column.type)}
        keys = ((without_widening(one.probe_key), one.expected) for one in self.filters)
        return self.ranges + [
            Range(fields[key], *map(pa.scalar, map(Decimal, ends))) for key, ends in keys if ends and key in fields
        ]


@dataclass(frozen=True, eq=False)
class Receive(Node):
    """This node reads rows that other tasks made. With no `target`, they are already in the right partition."""

    outputs: tuple[Column, ...]
    target: Distribution | None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs


@dataclass(frozen=True, eq=False)
class Branches(Union):
    """This node is a union within a fragment. Task n runs partition n of each input that has such a partition."""

    partitions: tuple[int, ...]


Leaf = Scan | Exchange | Staged | Receive


def cut(root: Node, distributions: Distributions) -> tuple[Node, dict[int, Leaf]]:
    """Returns the fragment that ends at `root`, and the node of the plan that each of its leaves stands for."""
    leaves: dict[int, Leaf] = {}

    def visit(node: Node) -> Node:
        scan, conditions = (node.child, node.conditions) if isinstance(node, Filter) else (node, ())
        if isinstance(scan, Scan):
            leaves[node.id] = scan
            return Read(
                scan.id,
                scan.fields,
                conditions,
                scan.filters,
                _column_bytes(scan),
                wanted_buckets(scan, conditions),
                id=node.id,
            )
        if isinstance(node, Exchange | Staged):
            leaves[node.id] = node
            return Receive(node.columns, node.target if isinstance(node, Exchange) else None, id=node.id)
        if isinstance(node, Receive):
            leaves[node.id] = node
        if isinstance(node, Union):
            partitions = tuple(distributions.of(branch).partitions for branch in node.inputs)
            return Branches(tuple(map(visit, node.inputs)), node.outputs, node.sources, partitions, id=node.id)
        return node.map_children(visit)

    return visit(root), leaves


def _column_bytes(scan: Scan) -> int:
    """Returns the most bytes that a reader holds for each open column.

    A Parquet column has a dictionary and a page, each of up to 1 MiB, both compressed and not.
    """
    return 0 if cast(Table, scan.source).local else min(32 * scan.source.rows, 4 << 20)
