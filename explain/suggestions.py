"""SQL for a user to paste, written from a plan."""

import re
from collections.abc import Sequence

from joinshuffle.explain.measurements import unstaged
from joinshuffle.explain.shape import outline
from joinshuffle.plan.expressions import Column, Expr, columns_of
from joinshuffle.plan.nodes import Exchange, Filter, Join, Node, Project, Query, Scan
from joinshuffle.sql import with_block_hint, without_hint_text
from joinshuffle.sql.lexer import RESERVED, tokenize

_RELATION_HINTS = {None: "BUILD", "broadcast": "BROADCAST", "shuffle": "SHUFFLE_HASH"}
_DISTRIBUTION_WORDS = ("broadcast", "shuffle")
_KEYWORDS_IN_PLACES = {*_DISTRIBUTION_WORDS, "directed", "hash", "merge", "loop"}


def quoted(name: str) -> str:
    is_keyword = name.upper() in RESERVED or name.lower() in _KEYWORDS_IN_PLACES
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not is_keyword
    return name if is_plain else '"' + name.replace('"', '""') + '"'


def hint(text: str) -> str:
    return f"/*+ {text} */"


def set_var(name: str, value: object) -> str:
    return f"SET_VAR({name}={_constant(value)})"


def setting(query: Query, name: str, value: object) -> str:
    """A SET statement. If the query's own SET_VAR would override that, the whole statement with one more."""
    if name in query.settings and query.text:
        return with_block_hint(query.text, set_var(name, value))
    return f"SET {name} = {_constant(value)}"


def without_join_hints(query: Query) -> str:
    """The statement keeps its settings, which may be what bounds its memory."""
    kept = [set_var(name, value) for name, value in query.settings.items() if name != "planner.join_strategy"]
    plain = without_hint_text(query.text)
    return with_block_hint(plain, " ".join(kept)) if kept else plain


def _constant(value: object) -> str:
    if isinstance(value, int):
        return str(value).lower()
    return "'" + str(value).replace("'", "''") + "'"


def pinning(query: Query, join: Join, build: Node, strategy: str | None) -> str | None:
    """What makes `build` the build side of `join`, with that strategy if one is given. None if nothing can name it."""
    if isinstance(table := _operand(build), Scan):
        return hint(f"{_RELATION_HINTS[strategy]}({quoted(table.alias)})")
    joins = [node for _, node in outline(query.plan) if isinstance(node, Join)]
    if len(joins) == 1:
        return strategy and setting(query, "planner.join_strategy", strategy)
    order = _order(joins[0], {join.id: (build, strategy)})
    return order and hint(f"LEADING({order})")


def leading(plan: Node) -> str | None:
    """The plan's joins with their sides and strategies, if they are all between tables."""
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
    """The table or the join that a side of a join comes down to."""
    while isinstance(node := unstaged(node), Exchange | Filter | Project):
        node = node.child
    return node


def one_row_per_key(query: Query, side: Node, keys: Sequence[Expr]) -> tuple[str, str] | None:
    """The alias of the table that `keys` come from, and a subquery to put in its place."""
    nodes = [node for _, node in outline(side)]
    wanted: frozenset[Column] = columns_of(keys)
    for node in nodes:
        if isinstance(node, Project):
            items = dict(node.items)
            wanted = columns_of(items.get(column, column) for column in wanted)
    scan = next((node for node in nodes if isinstance(node, Scan) and wanted.intersection(node.columns)), None)
    if scan is None:
        return None
    grouped = ", ".join(quoted(name) for column, name in scan.fields if column in wanted)
    # The text may name columns that the plan has no use for.
    read, words = {name: column for column, name in scan.fields}, {t.text.lower() for t in tokenize(query.text)}
    names = [name for name in scan.source.schema.names if name in read or name.lower() in words]
    others = "".join(f", ANY_VALUE({quoted(n)}) AS {quoted(n)}" for n in names if read.get(n) not in wanted)
    return scan.alias, f"(SELECT {grouped}{others} FROM {quoted(scan.table)} GROUP BY {grouped}) {quoted(scan.alias)}"
