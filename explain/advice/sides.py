"""Write the hints that give a join of the plan its build side and strategy, in the names that the query uses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from joinshuffle.common.quoting import quoted_name
from joinshuffle.explain.measurements import unstaged
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Filter, Join, Project, Scan
from joinshuffle.sql import FromItem
from joinshuffle.sql.parse.lexer import RESERVED
from joinshuffle.strategies import REQUESTABLE

_TABLE_HINTS = {None: "BUILD", "broadcast": "BROADCAST", "shuffle": "SHUFFLE_HASH"}
_KEYWORDS_IN_PLACES = {*REQUESTABLE, "directed", "hash", "merge", "loop"}

_Wanted = Mapping[int, tuple[Node, str | None]]  # the build side and the strategy, by the join's id


class Pin(NamedTuple):
    hint: str
    block: int | None  # the offset of the SELECT that takes the hint, or None for the outermost

    @property
    def is_leading(self) -> bool:
        return self.hint.startswith("LEADING")


def quoted(name: str) -> str:
    """Returns the name, in quotes only if a query or a hint needs them."""
    is_keyword = name.upper() in RESERVED or name.lower() in _KEYWORDS_IN_PLACES
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not is_keyword
    return name if is_plain else quoted_name(name)


def nodes_under(root: Node) -> Iterator[Node]:
    """Yields the node and all that its rows come from, parent first, through stages that have run and shared CTEs."""
    pending = [root]
    while pending:
        yield (node := unstaged(pending.pop()))
        pending.extend(reversed(node.children))


def scans_under(root: Node) -> list[Scan]:
    return [node for node in nodes_under(root) if isinstance(node, Scan)]


def scan_ids(root: Node) -> frozenset[int]:
    return frozenset(scan.written_id for scan in scans_under(root))


def operand(node: Node) -> Node:
    """Returns the node under a side's exchanges, filters and projections, which is usually a table or a join."""
    while isinstance(node := unstaged(node), Exchange | Filter | Project):
        node = node.child
    return node


def pin_for(items: Sequence[FromItem], plan: Node, join: Join, build: Node, strategy: str | None) -> Pin | None:
    """Returns a hint for the text that has these items, or None if it has no name for the side `build`."""
    return _table_pin(items, plan, build, strategy) or leading_pin(items, plan, {join.id: (build, strategy)})


def _table_pin(items: Sequence[FromItem], plan: Node, build: Node, strategy: str | None) -> Pin | None:
    ids, name, block = scan_ids(build), None, None
    if item := _item_of(build, items, scan_ids(plan)):
        name, block = item.name, item.block
    elif isinstance(table := operand(build), Scan):
        # The table is in a view. The block that reads the view can name it, unless the name has another meaning there.
        block = next((item.block for item in items if ids <= item.scan_ids), None)
        others = [scan for scan in scans_under(plan) if scan.written_id not in ids]
        taken = {item.name.lower() for item in items if item.name and item.block == block}
        taken |= {scan.alias.lower() for scan in others}
        if table.alias.lower() not in taken:
            name = table.alias
        elif table.table.lower() not in taken.union(scan.table.lower() for scan in others):
            name = table.table
    return Pin(f"{_TABLE_HINTS[strategy]}({quoted(name)})", block) if name and _fits_a_comment(name) else None


def leading_pin(items: Sequence[FromItem], plan: Node, wanted: _Wanted) -> Pin | None:
    """Returns a LEADING hint for the plan's order with the `wanted` joins, or None unless one block has them all."""
    present, joins = scan_ids(plan), [node for node in nodes_under(plan) if isinstance(node, Join)]
    for block in dict.fromkeys(item.block for item in items):
        own = [item for item in items if item.block == block]
        ids = present & frozenset[int]().union(*(item.scan_ids for item in own))
        top = next((join for join in joins if scan_ids(join) == ids), None)
        unmet = dict(wanted)
        if top and (order := _order(top, own, present, unmet)) and not unmet:
            return Pin(f"LEADING({order})", block)
    return None


def _order(
    node: Node, items: Sequence[FromItem], present: frozenset[int], unmet: dict[int, tuple[Node, str | None]]
) -> str | None:
    """Returns the node's operands as LEADING lists them, and takes the joins that it spells out of `unmet`."""
    if item := _item_of(node, items, present):
        return quoted(item.name) if item.name and _fits_a_comment(item.name) else None
    if not isinstance(node := operand(node), Join):
        return None
    build, strategy = unmet.pop(node.id, (node.right, None))
    left, right = (
        _order(side, items, present, unmet) for side in (node.left if build is node.right else node.right, build)
    )
    if left is None or right is None:
        return None
    word = f"{strategy} " if strategy in _TABLE_HINTS and strategy else ""
    return f"{left} {word}{right}" if _item_of(build, items, present) else f"{left} {word}{{{right}}}"


def _item_of(side: Node, items: Sequence[FromItem], present: frozenset[int]) -> FromItem | None:
    """Returns the outermost item that is the whole side. `present` has the scans that the optimizer has kept."""
    ids, is_scan = scan_ids(side), isinstance(operand(side), Scan)
    same = (item for item in reversed(items) if ids and item.name and item.scan_ids & present == ids)
    return next((item for item in same if is_scan or not item.is_table), None)


def _fits_a_comment(name: str) -> bool:
    return "*/" not in name and "/*" not in name
