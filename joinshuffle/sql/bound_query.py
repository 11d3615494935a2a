"""A bound query remembers where its tables and hints were written, so that advice can write the text again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Hinted, Query, Scan


@dataclass(frozen=True, eq=False)
class FromItem:
    """Represents a table, view, CTE or derived table in one FROM clause, or a side of `Frame.join`."""

    name: str | None  # as a hint calls it
    columns: tuple[tuple[str, Expr], ...]
    scan_ids: frozenset[int]  # the `written_id` of each of its scans
    is_table: bool
    block: int | None = None  # the offset of its SELECT
    name_at: int | None = None  # the offset of its name
    has_alias: bool = False

    @staticmethod
    def of(name: str | None, plan: Node, columns: tuple[tuple[str, Expr], ...] = ()) -> FromItem:
        nodes = [node for node in plan.walk() if not isinstance(node, Hinted)]
        scan_ids = frozenset(node.written_id for node in nodes if isinstance(node, Scan))
        return FromItem(name, columns, scan_ids, isinstance(nodes[0], Scan))


@dataclass(frozen=True)
class ViewText:
    """Holds the SQL of a view that a query reads. The statement that a chain of methods starts from has no name."""

    name: str | None
    text: str
    from_items: tuple[FromItem, ...]


@dataclass(frozen=True, eq=False)
class BoundQuery(Query):
    from_items: tuple[FromItem, ...] = ()  # An item comes after those inside it.
    views: tuple[ViewText, ...] = ()
    # Editing the query cannot remove these join hints. Each has a phrase that says where it is, such as "the view v".
    view_hints: Mapping[Hint, str] = field(default_factory=dict)
    reads_replaced_table: bool = False  # A name in the text has since been registered anew, so it now means another.
