"""Write text for a user to paste: SQL for a statement, and Python for a chain of Frame methods."""

from collections.abc import Mapping
from typing import NamedTuple

from joinshuffle.common.quoting import quoted_text
from joinshuffle.explain.advice.calls import DataFrameQuery, FrameQuery, call_text, chain_text
from joinshuffle.explain.advice.sides import Pin, leading_pin, nodes_under, pin_for, scan_ids
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join, Query
from joinshuffle.sql import BoundQuery, ViewText
from joinshuffle.sql.hints.hint_text import with_block_hint, with_only_hint, without_settings
from joinshuffle.sql.hints.view_hints import JOIN_SETTINGS
from joinshuffle.sql.parse.block_hints import IGNORE_VIEW_HINTS


class Remedy(NamedTuple):
    suggestion: str
    advice: str = ""  # This sentence says what to do with a suggestion that does not speak for itself.


def hint(query: Query, text: str) -> str:
    """Returns the hint alone, as a comment or a call."""
    return f".{call_text('hint', text)}" if isinstance(query, FrameQuery) else f"/*+ {text} */"


def set_vars(settings: Mapping[str, object]) -> str:
    return " ".join(f"SET_VAR({name}={_constant(value)})" for name, value in settings.items())


def setting(query: Query, changes: Mapping[str, object]) -> str:
    """Returns the text that changes these settings.

    It is the whole query if there are several, or if the query's own SET_VAR would override the session.
    """
    if isinstance(query, DataFrameQuery):
        return f"dask.config.set({ {f'joinshuffle.{name}': value for name, value in changes.items()} })"
    (name, value), *others = changes.items()
    if (others or name in query.settings) and isinstance(query, BoundQuery):
        return with_settings(query, changes)
    if isinstance(query, FrameQuery):
        return call_text("session.set", name, value)
    return f"SET {name} = {_constant(value)}"


def with_settings(query: Query, changes: Mapping[str, object]) -> str:
    """Returns the query's text with all its hints, and with these settings in place of those of the same names."""
    if isinstance(query, FrameQuery):
        return _chain(query.calls, set_vars(changes))
    return with_block_hint(without_settings(query.text, changes), set_vars(changes))


def in_place_of_join_hints(query: Query, new_hint: str = "") -> str:
    """Returns the hints for the query's bare text that leave `new_hint` as its only join hint."""
    reads_hints = isinstance(query, BoundQuery) and query.view_hints
    return " ".join(filter(None, [IGNORE_VIEW_HINTS if reads_hints else "", _limits(query), new_hint]))


def _limits(query: Query) -> str:
    """Returns the query's SET_VAR hints that are not join hints."""
    return set_vars({name: value for name, value in query.settings.items() if name not in JOIN_SETTINGS})


def without_join_hints(query: Query, pin: Pin | None = None) -> str:
    """Returns the query's text with no join hint in effect but `pin`, if one is given."""
    if isinstance(query, DataFrameQuery):
        return "broadcast=None"
    hints = in_place_of_join_hints(query, pin.hint if pin else "")
    if isinstance(query, FrameQuery):
        return _chain(query.unhinted_calls, hints)
    return with_only_hint(query.text, hints, pin.block if pin else None)


def _chain(calls: tuple[str, ...], new_hint: str) -> str:
    return chain_text([*calls, call_text("hint", new_hint)] if new_hint else calls)


def _constant(value: object) -> str:
    if isinstance(value, int):
        return str(value).lower()
    return quoted_text(str(value))


def pinning(query: Query, unhinted: Query | None, join: Join, build: Node, strategy: str | None) -> Remedy | None:
    """Returns how to make `build` the build side of `join`, with `strategy` if one is given.

    A new hint would lose to one that the join has, so then the old hints go. `unhinted` is the plan that the query has
    without them. The result is None if nothing can name the side.
    """
    if isinstance(query, DataFrameQuery):
        text = f"broadcast={strategy == 'broadcast'}" if strategy else "broadcast=None"
        return Remedy(text) if strategy or join.hints else None
    if not isinstance(query, BoundQuery):
        return None
    pin = pin_for(query.from_items, query.plan, join, build, strategy)
    if join.hints and not strategy and not (unhinted and _builds(unhinted.plan, join.right)):
        return Remedy(without_join_hints(query))
    if pin and (join.hints or (pin.is_leading and query.hint_log)):  # Two LEADING hints would clash.
        return Remedy(without_join_hints(query, pin))
    if pin:
        return Remedy(hint(query, pin.hint) if isinstance(query, FrameQuery) else with_block_hint(query.text, *pin))
    for view in query.views:
        is_inside = scan_ids(join) <= frozenset[int]().union(*(item.scan_ids for item in view.from_items))
        if is_inside and (pin := pin_for(view.from_items, query.plan, join, build, strategy)):
            if join.hints or pin.is_leading:
                return in_view(query, view, with_only_hint(view.text, f"{_limits(query)} {pin.hint}", pin.block))
            return in_view(query, view, with_block_hint(view.text, *pin))
    if join.hints:
        return Remedy(without_join_hints(query))
    is_alone = sum(isinstance(node, Join) for node in nodes_under(query.plan)) == 1
    return Remedy(setting(query, {"planner.join_strategy": strategy})) if strategy and is_alone else None


def in_view(query: Query, view: ViewText, text: str) -> Remedy:
    """Returns how to run the query with `text` in place of the SQL of one of its views."""
    if view.name:
        return Remedy(text, f"Register the suggested statement as the view {view.name}.")
    if isinstance(query, FrameQuery):
        old, new = (call_text("session.sql", sql).removesuffix(")") for sql in (view.text, text))
        return Remedy(query.text.replace(old, new))
    return Remedy(text)


def _builds(plan: Node, side: Node) -> bool:
    ids = scan_ids(side)
    return any(isinstance(node, Join) and scan_ids(node.right) == ids for node in nodes_under(plan))


def leading(query: Query, plan: Node) -> str | None:
    """Returns a LEADING hint for the plan's joins, sides and strategies, or None if none can spell them all."""
    joins = [node for node in nodes_under(plan) if isinstance(node, Join)]
    items = query.from_items if isinstance(query, BoundQuery) else ()
    pin = leading_pin(items, plan, {join.id: (join.right, join.method.strategy) for join in joins if join.method})
    return pin.hint if pin else None
