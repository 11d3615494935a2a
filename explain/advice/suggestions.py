"""Write text for a user to paste: SQL for a statement, and Python for a chain of Frame methods."""

import re
from collections.abc import Sequence

from joinshuffle.common.quoting import quoted_name, quoted_text
from joinshuffle.explain.advice.calls import DataFrameQuery, FrameQuery, call_text, chain_text
from joinshuffle.explain.measurements import unstaged
from joinshuffle.explain.shape import outline
from joinshuffle.plan.expressions import Column, Expr, columns_of
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Filter, Join, Project, Query, Scan
from joinshuffle.sql import with_block_hint, without_hint_text
from joinshuffle.sql.parse.lexer import RESERVED, tokenize
from joinshuffle.strategies import REQUESTABLE

_RELATION_HINTS = {None: "BUILD", "broadcast": "BROADCAST", "shuffle": "SHUFFLE_HASH"}
_DISTRIBUTION_WORDS = ("broadcast", "shuffle")
_KEYWORDS_IN_PLACES = {*REQUESTABLE, "directed", "hash", "merge", "loop"}


def quoted(name: str) -> str:
    """Returns the name, in quotes only if a query or a hint needs them."""
    is_keyword = name.upper() in RESERVED or name.lower() in _KEYWORDS_IN_PLACES
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not is_keyword
    return name if is_plain else quoted_name(name)


def hint(query: Query, text: str) -> str:
    return f".{call_text('hint', text)}" if isinstance(query, FrameQuery) else f"/*+ {text} */"


def set_var(name: str, value: object) -> str:
    return f"SET_VAR({name}={_constant(value)})"


def setting(query: Query, name: str, value: object) -> str:
    """Returns the text that changes a setting.

    If the query's own SET_VAR would override that, it returns the whole query with one more SET_VAR.
    """
    if isinstance(query, DataFrameQuery):
        return f"dask.config.set({ {f'joinshuffle.{name}': value} })"
    if name in query.settings and query.text:
        return _whole(query, set_var(name, value), keeps_hints=True)
    if isinstance(query, FrameQuery):
        return call_text("session.set", name, value)
    return f"SET {name} = {_constant(value)}"


def without_join_hints(query: Query, new_hint: str | None = None) -> str:
    """Returns the query's text without its join hints, and with `new_hint` if one is given.

    The query keeps its settings other than the join strategy, since they may be what bounds its memory.
    """
    if isinstance(query, DataFrameQuery):
        return "broadcast=None"
    kept = [set_var(name, value) for name, value in query.settings.items() if name != "planner.join_strategy"]
    return _whole(query, " ".join(filter(None, [*kept, new_hint])), keeps_hints=False)


def _whole(query: Query, new_hint: str, *, keeps_hints: bool) -> str:
    if isinstance(query, FrameQuery):
        calls = query.calls if keeps_hints else query.unhinted_calls
        return chain_text([*calls, call_text("hint", new_hint)] if new_hint else calls)
    text = query.text if keeps_hints else without_hint_text(query.text)
    return with_block_hint(text, new_hint) if new_hint else text


def _constant(value: object) -> str:
    if isinstance(value, int):
        return str(value).lower()
    return quoted_text(str(value))


def pinning(query: Query, join: Join, build: Node, strategy: str | None) -> str | None:
    """Returns text that makes `build` the build side of `join`, or None if nothing can name that side.

    The text also sets `strategy`, if one is given.

    A new hint would lose to one that the join has, so then the text is the whole query, without the old hints.
    """
    joins, pin = [node for _, node in outline(query.plan) if isinstance(node, Join)], None
    if isinstance(query, DataFrameQuery):
        is_possible = strategy in _DISTRIBUTION_WORDS
        return f"broadcast={strategy == 'broadcast'}" if is_possible else "broadcast=None" if join.hints else None
    if isinstance(table := _operand(build), Scan):
        pin = f"{_RELATION_HINTS[strategy]}({quoted(table.alias)})"
    elif len(joins) > 1 and (order := _order(joins[0], {join.id: (build, strategy)})):
        pin = f"LEADING({order})"
    if join.hints and query.text:
        return without_join_hints(query, strategy and pin)
    if pin is None and len(joins) == 1:
        return strategy and setting(query, "planner.join_strategy", strategy)
    return pin and hint(query, pin)


def leading(plan: Node) -> str | None:
    """Returns a LEADING hint for the plan's joins, sides and strategies, or None unless they join only tables."""
    joins = [node for _, node in outline(plan) if isinstance(node, Join)]
    order = joins and _order(joins[0], {join.id: (join.right, join.method.strategy) for join in joins if join.method})
    return f"LEADING({order})" if order else None


def _order(node: Node, wanted: dict[int, tuple[Node, str | None]]) -> str | None:
    node = _operand(node)
    if not isinstance(node, Join):
        return quoted(node.alias) if isinstance(node, Scan) else None
    build, strategy = wanted.get(node.id, (node.right, None))
    left, right = _order(node.left if build is node.right else node.right, wanted), _order(build, wanted)
    if left is None or right is None:
        return None
    word = f"{strategy} " if strategy in _DISTRIBUTION_WORDS else ""
    return f"{left} {word}{{{right}}}" if isinstance(_operand(build), Join) else f"{left} {word}{right}"


def _operand(node: Node) -> Node:
    """Returns the node under a side's exchanges, filters and projections, which is usually a table or a join."""
    while isinstance(node := unstaged(node), Exchange | Filter | Project):
        node = node.child
    return node


def one_row_per_key(query: Query, side: Node, keys: Sequence[Expr]) -> tuple[str, str] | None:
    """Returns the alias of the table that `keys` come from, and a replacement for it with one row per key.

    The replacement is the text of a subquery or a Frame. The result is None if no table has the keys.
    """
    nodes = [node for _, node in outline(side)]
    wanted: frozenset[Column] = columns_of(keys)
    for node in nodes:
        if isinstance(node, Project):
            items = dict(node.items)
            wanted = columns_of(items.get(column, column) for column in wanted)
    scan = next((node for node in nodes if isinstance(node, Scan) and wanted.intersection(node.columns)), None)
    if scan is None:
        return None
    if isinstance(query, DataFrameQuery):
        return scan.alias, f".{call_text('drop_duplicates', [c.name for c in scan.columns if c in wanted])}"
    read = {name: column for column, name in scan.fields}
    grouped = [name for name, column in read.items() if column in wanted]
    # The text may name columns that the plan has no use for.
    names = [name for name in scan.source.schema.names if name not in grouped]
    if isinstance(query, FrameQuery):
        values = {
            name: f"ANY_VALUE({quoted(name)})" for name in names if name in read or name.lower() in query.text.lower()
        }
        calls = [call_text("session.table", scan.table), call_text("group_by", *grouped), call_text("agg", **values)]
        return scan.alias, ".".join(calls if scan.alias == scan.table else [*calls, call_text("alias", scan.alias)])
    words = {token.text.lower() for token in tokenize(query.text)}
    others = "".join(f", ANY_VALUE({quoted(n)}) AS {quoted(n)}" for n in names if n in read or n.lower() in words)
    by = ", ".join(map(quoted, grouped))
    return scan.alias, f"(SELECT {by}{others} FROM {quoted(scan.table)} GROUP BY {by}) {quoted(scan.alias)}"
