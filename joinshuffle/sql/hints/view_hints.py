"""Carry out IGNORE_VIEW_HINTS, by which a query is planned as if the views that it reads had no join hints."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from joinshuffle.plan.hints import Hint
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Hinted, Join
from joinshuffle.settings import known_name
from joinshuffle.sql.bound_query import BoundQuery
from joinshuffle.sql.parse.block_hints import IGNORE_VIEW_HINTS

# A SET_VAR of one of these counts as a join hint. Any other may be what bounds the query's memory.
JOIN_SETTINGS = (
    "planner.join_strategy",
    "planner.broadcast_limit",
    "planner.enable_hashjoin",
    "planner.enable_runtime_filter",
    "exec.enable_adaptive",
)


def setting_of(hint: Hint) -> str | None:
    """Returns the name of the setting that a SET_VAR changes, or None for any other hint."""
    name, _, arguments = hint.entry.partition("(")
    return known_name(arguments.partition("=")[0]) if name == "SET_VAR" else None


def is_join_hint(hint: Hint) -> bool:
    return hint.entry != IGNORE_VIEW_HINTS and setting_of(hint) in (None, *JOIN_SETTINGS)


def without_view_hints(query: BoundQuery, asking: Sequence[Hint], own_settings: Collection[str]) -> BoundQuery:
    """Returns the query with its views' join hints unused. `asking` has the query's own IGNORE_VIEW_HINTS."""
    ignored, log = query.view_hints, query.hint_log.copy()
    for hint in asking:
        if ignored:
            log.use(hint)
        else:
            log.refuse(hint, "no view that the query reads has a join hint")
    for hint, place in ignored.items():
        log.withdraw(hint, f"it is in {place}, and the query has {IGNORE_VIEW_HINTS}")
    dropped = set(map(setting_of, ignored)).difference(own_settings)
    settings = {name: value for name, value in query.settings.items() if name not in dropped}
    return replace(query, plan=_without(query.plan, ignored), hint_log=log, settings=settings)


def _without(node: Node, ignored: Collection[Hint]) -> Node:
    node = node.map_children(lambda child: _without(child, ignored))
    if not isinstance(node, Join | Hinted):
        return node
    kept = tuple(hint for hint in node.hints if hint not in ignored)
    return node.child if isinstance(node, Hinted) and not kept else replace(node, hints=kept)
