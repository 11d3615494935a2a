"""Write the query again so that one side of an exploding join has one row for each key."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from joinshuffle.errors import Error
from joinshuffle.explain.advice.calls import DataFrameQuery, FrameQuery, call_text
from joinshuffle.explain.advice.sides import nodes_under, operand, quoted, scan_ids, scans_under
from joinshuffle.explain.advice.suggestions import Remedy, in_view
from joinshuffle.expressions import render
from joinshuffle.plan.expressions import Column, Expr, columns_of, substitute
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join, Project, Query, Scan, Values
from joinshuffle.sql import BoundQuery, FromItem, Select, View, ViewText
from joinshuffle.sql.bind.binder import bind
from joinshuffle.sql.parse.lexer import closing, tokenize, word
from joinshuffle.sql.parse.parser import parse

_UNIQUE = 0.9  # distinct values, which are estimated, over rows
_ADVICE = "Unless a join condition is missing, keep one row per key of {}, which changes the answer."

_Columns = Sequence[tuple[str, Expr]]


class _Side(NamedTuple):
    node: Node
    keys: Sequence[Expr]
    other: Node


def one_row_per_key(query: Query, join: Join) -> Remedy:
    """Returns how to keep one row per key on a side. It has only words if no one table or subquery has the keys."""
    sides = list(map(_source_of_repeats, _sides(join)))
    # A join within a side may repeat the keys again, so a side with none comes first.
    sides.sort(key=lambda side: any(isinstance(node, Join) for node in nodes_under(side.node)))
    remedies = (remedy for side in sides for remedy in _remedies(query, side))
    return next(remedies, Remedy("", _ADVICE.format("one side")))


def _sides(join: Join) -> list[_Side]:
    """Returns the build side, which is usually the one that was meant to have unique keys, and the probe side."""
    keys = join.method.keys if join.method else ()
    return [
        _Side(join.right, [key.right for key in keys], join.left),
        _Side(join.left, [key.left for key in keys], join.right),
    ]


def _source_of_repeats(side: _Side) -> _Side:
    """Returns the side itself or, if a key is unique in its own table, what that table was joined to before."""
    if isinstance(earlier := operand(side.node), Join):
        for inner in _sides(earlier):
            if inner.keys and isinstance(table := operand(inner.other), Scan):
                counts = (table.source.distinct(name) or 0 for column, name in table.fields if column in side.keys)
                if any(count >= _UNIQUE * table.source.rows for count in counts):
                    return inner
    return side


def _remedies(query: Query, side: _Side) -> Iterator[Remedy]:
    """Yields the whole text written again wherever that is possible, and then replacements for single tables."""
    if isinstance(query, BoundQuery):
        own = [] if isinstance(query, FrameQuery) else [ViewText(None, query.text, query.from_items)]
        for source in (*own, *query.views):
            yield from _rewritten(query, source, side)
    for scan in scans_under(side.node):
        columns = [(name, column) for column, name in scan.fields]
        if not (keys := _in_terms_of(columns, {scan.written_id}, side, side.keys)):
            continue
        advice = _ADVICE.format(scan.alias)
        if isinstance(query, DataFrameQuery):
            labels = [query.labels.get((c.table, c.name)) for c in scan.columns if c in columns_of(keys)]
            if None not in labels:
                yield Remedy(f".{call_text('drop_duplicates', labels)}", f"{advice} Call this after its filters.")
        elif scan.is_registered:
            rows = _first_rows(keys, _conditions(columns, {scan.written_id}, side), columns, quoted(scan.table))
            if isinstance(query, FrameQuery):
                text = f"{call_text('session.sql', rows)}.{call_text('alias', scan.alias)}"
            else:
                text = f"({rows}) {quoted(scan.alias)}"
            yield Remedy(text, f"{advice} Put it in the place of {scan.alias}.")


def _rewritten(query: Query, source: ViewText, side: _Side) -> Iterator[Remedy]:
    ours, theirs = scan_ids(side.node), scan_ids(side.other)
    conditions = {id(item): _conditions(item.columns, item.scan_ids, side) for item in source.from_items}
    # The outermost item is best, unless one inside it has the columns for more of the filters.
    outermost_first = reversed(source.from_items)
    for item in sorted(outermost_first, key=lambda item: -len(conditions[id(item)])):
        if not item.name or item.name_at is None or not item.scan_ids & ours or item.scan_ids & theirs:
            continue
        if not (keys := _in_terms_of(item.columns, item.scan_ids, side, side.keys)):
            continue
        start, end = _span(source.text, item)
        rows = _first_rows(keys, conditions[id(item)], item.columns, source.text[start:end])
        text = f"{source.text[:start]}({rows}) {quoted(item.name)}{source.text[end:]}"
        remedy = in_view(query, source, text)
        yield Remedy(remedy.suggestion, f"{_ADVICE.format(item.name)} {remedy.advice}".strip())


def _conditions(columns: _Columns, ids: Collection[int], side: _Side) -> list[Expr]:
    """Returns the side's filters on these columns. A row that is kept must pass them, or its key would be lost."""
    written = [test for node in nodes_under(side.node) if isinstance(node, Filter) for test in node.conditions]
    return [found for condition in written for found in _in_terms_of(columns, ids, side, [condition]) or ()]


def _in_terms_of(columns: _Columns, ids: Collection[int], side: _Side, values: Sequence[Expr]) -> Sequence[Expr] | None:
    """Returns a side's values in terms of these columns, which come from the scans `ids`. None if they need others.

    Columns are known by their names here, since the plan has a copy of each subquery, with new ids.
    """
    by_name = {(value.table, value.name): value for _, value in columns if isinstance(value, Column)}
    foreign = {column for scan in scans_under(side.node) if scan.written_id not in ids for column in scan.columns}
    projections = (node for node in nodes_under(side.node) if isinstance(node, Project))
    keys = [key for key in values if key.columns]
    while any(column in foreign or (column.table, column.name) not in by_name for column in columns_of(keys)):
        if (projection := next(projections, None)) is None:
            return None
        keys = [substitute(key, dict(projection.items)) for key in keys]
    return [substitute(key, {column: by_name[column.table, column.name] for column in key.columns}) for key in keys]


def _first_rows(keys: Sequence[Expr], conditions: Sequence[Expr], columns: _Columns, table: str) -> str:
    names = {value: name for name, value in columns if isinstance(value, Column)}
    spelt = {column: replace(column.twin(), name=quoted(name), table=None) for column, name in names.items()}

    def terms(key: Expr) -> list[str]:
        # A few of the engine's own functions have no name in SQL. The columns that they read are the next best.
        whole = render(substitute(key, spelt))
        return [whole] if _is_sql(whole, names) else sorted(spelt[column].name for column in key.columns)

    rows = f"SELECT DISTINCT ON ({', '.join(dict.fromkeys(t for key in keys for t in terms(key)))}) * FROM {table}"
    tests = dict.fromkeys(render(substitute(condition, spelt)) for condition in conditions)
    where = " AND ".join(test for test in tests if _is_sql(test, names))
    return f"{rows} WHERE {where}" if where else rows


def _is_sql(expression: str, names: dict[Column, str]) -> bool:
    table = Query(Values((), 0), tuple((name, column) for column, name in names.items()))
    try:
        statement = parse(f"SELECT {expression} FROM t")
        assert isinstance(statement, Select)
        bind(statement, lambda name: (name, View(lambda: table)))
    except Error:
        return False
    return True


def _span(text: str, item: FromItem) -> tuple[int, int]:
    """Returns the offsets between which the item is written, with its alias and its list of column names."""
    tokens = tokenize(text)
    first = last = next(index for index, token in enumerate(tokens) if token.start == item.name_at)
    if item.has_alias:
        first -= 2 if word(tokens, first - 1) == "AS" else 1
        if word(tokens, first) == ")":
            first = next(at for at in range(first, -1, -1) if word(tokens, at) == "(" and closing(tokens, at) == first)
        if word(tokens, last + 1) == "(":
            last = closing(tokens, last + 1) or last
    return tokens[first].start, tokens[last].end + 1
