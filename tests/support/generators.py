"""Hypothesis strategies for small tables, and for join trees and subqueries over them."""

import itertools
import re
from decimal import Decimal

import pyarrow as pa
from hypothesis import strategies as st

NAMES = ["a", "b", "c", "d"]
_NUMBER_TYPES = [pa.int8(), pa.int64(), pa.uint32(), pa.decimal128(9, 2), pa.decimal128(30, 4), pa.float64()]


@st.composite
def tables(draw):
    """Each has numbers k and j, of any type; a sparse integer w; text s; and v, its row number."""

    def column(values, count, kind):
        drawn = draw(st.lists(st.sampled_from([*values, None]), min_size=count, max_size=count))
        return pa.array([Decimal(v) if v is not None and pa.types.is_decimal(kind) else v for v in drawn], kind)

    def table():
        count = draw(st.sampled_from([0, 1, 4, 9, 14]))
        text = column(["", "x", "y", "a rather longer key"], count, pa.string())
        return pa.table(
            {
                "k": column(range(5), count, draw(st.sampled_from(_NUMBER_TYPES))),
                "j": column(range(3), count, pa.int32()),
                "w": column([-(2**63), 0, 2**40, 2**63 - 1], count, pa.int64()),
                "s": text.dictionary_encode() if draw(st.booleans()) else text,
                "v": pa.array(range(count), pa.int64()),
            }
        )

    return {name: table() for name in NAMES}


@st.composite
def _condition(draw, left, right):
    parts = []
    for _ in range(draw(st.integers(1, 3))):
        x, y = draw(st.sampled_from(left)), draw(st.sampled_from(right))
        equalities = [
            "{x}.k = {y}.k",
            "{y}.k = {x}.k",
            "{x}.j = {y}.k",
            "{x}.s = {y}.s",
            "{x}.w = {y}.w",
            "{x}.j + 1 = {y}.j",
            "{x}.k IS NOT DISTINCT FROM {y}.k",
            "{x}.s IS NOT DISTINCT FROM {y}.s",
        ]
        others = [
            "{x}.v < {y}.v",
            "{x}.k >= {y}.j",
            "{x}.j <> {y}.j",
            "{x}.v BETWEEN {y}.j AND {y}.v",
            "{x}.j > 0",
            "{y}.s <> 'x'",
            "COALESCE({x}.j, 0) = {y}.j",
            "({x}.j = 1 OR {y}.j = 2)",
        ]
        may_lack_key = parts or draw(st.integers(0, 2)) == 0
        parts.append(draw(st.sampled_from(equalities + others if may_lack_key else equalities)).format(x=x, y=y))
    return " AND ".join(parts)


@st.composite
def _tree(draw, aliases, size):
    """The text of a join tree, and the aliases that can be seen above it."""
    if size == 1:
        alias, name = next(aliases), draw(st.sampled_from(NAMES))
        sources = [name] * 4 + [f"(SELECT k, j, w, s, MAX(v) AS v FROM {name} GROUP BY ALL)"]
        return f"{draw(st.sampled_from(sources))} {alias}", [alias]
    share = draw(st.integers(1, size - 1))
    (left, ours), (right, theirs) = draw(_tree(aliases, share)), draw(_tree(aliases, size - share))
    kind = draw(st.sampled_from(["INNER", "INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"]))
    hint = draw(st.sampled_from([""] * 5 + ["[broadcast]", "[shuffle]", "[gather]"]))
    right = f"({right})" if size - share > 1 else right
    text = f"{left} {kind} JOIN {hint} {right} ON {draw(_condition(ours, theirs))}"
    return text, ours if kind in ("SEMI", "ANTI") else ours + theirs


@st.composite
def _subquery_test(draw, aliases, outer, depth=2):
    """A condition with a subquery, which may read the `outer` aliases and have a subquery of its own."""
    source, inner = draw(_tree(aliases, draw(st.sampled_from([1, 1, 2]))))
    conditions = ["TRUE"]
    if draw(st.integers(0, 3)):
        conditions.append(draw(_condition(inner, outer)))
    if depth > 1 and draw(st.integers(0, 3)) == 3:
        conditions.append(draw(_subquery_test(aliases, inner + outer, depth - 1)))
    x, y = draw(st.sampled_from(outer)), draw(st.sampled_from(inner))
    body = f"FROM {source} WHERE {' AND '.join(conditions)}"
    comparison = draw(st.sampled_from(["=", "<>", "<", ">="]))
    measure = draw(st.sampled_from(["COUNT(*)", f"COUNT(DISTINCT {y}.j) + 1", f"MAX({y}.k)", f"SUM({y}.j)"]))
    tests = [
        f"EXISTS (SELECT 1 {body})",
        f"NOT EXISTS (SELECT 1 {body})",
        f"{x}.k IN (SELECT {y}.j {body})",
        f"{x}.j NOT IN (SELECT {y}.k {body})",
        f"{x}.j {comparison} ANY (SELECT {y}.j {body})",
        f"{x}.k {comparison} ALL (SELECT {y}.j {body})",
        f"{x}.j {comparison} (SELECT {measure} {body})",
        f"{x}.j IN (SELECT {measure} {body} GROUP BY {y}.s)",
        f"{x}.j IN (SELECT {y}.j {body} ORDER BY {y}.k DESC, 1 LIMIT 2 OFFSET 1)",
    ]
    return draw(st.sampled_from(tests))


@st.composite
def queries(draw):
    aliases = (f"t{number}" for number in itertools.count())
    has_subquery = draw(st.booleans())
    source, visible = draw(_tree(aliases, draw(st.integers(1, 2) if has_subquery else st.integers(2, 5))))
    x, y = draw(st.sampled_from(visible)), draw(st.sampled_from(visible))
    filters = ["TRUE", "TRUE", f"{x}.k IS NULL", f"{x}.k > 1", f"{x}.j = {y}.j", f"{x}.j = 1 OR {y}.v IS NULL"]
    condition, value = draw(st.sampled_from(filters)), f"{x}.k"
    if has_subquery:
        test = draw(_subquery_test(aliases, visible))
        places = [(f"({condition}) AND {test}", value), (f"{x}.j = 1 OR {test}", value), (condition, test)]
        condition, value = draw(st.sampled_from(places))
    body = f"FROM {source} WHERE {condition}"
    if draw(st.booleans()):
        return f"SELECT {value}, COUNT(*), SUM({y}.v), MIN({y}.s) {body} GROUP BY 1"
    return f"SELECT {', '.join(f'{alias}.v' for alias in visible)}, {x}.s, {value} {body}"


@st.composite
def _leading(draw, names):
    if len(names) == 1:
        return names[0]
    share = draw(st.integers(1, len(names) - 1))
    word = draw(st.sampled_from(["", "", "", "", "shuffle", "broadcast"]))
    return f"{{{draw(_leading(names[:share]))} {word} {draw(_leading(names[share:]))}}}"


@st.composite
def hinted_queries(draw):
    """A query with hints of every kind, the same without them, and how many hints it has."""
    plain = draw(queries())
    names = sorted(set(re.findall(r"\bt\d+\b", plain)))
    count = plain.count("[")

    def join(_):
        nonlocal count
        word = draw(st.sampled_from([""] * 4 + ["DIRECTED", "HASH", "MERGE", "LOOP"]))
        count += bool(word)
        return f"{word} JOIN"

    def select(match):
        nonlocal count
        on_tables = st.sampled_from(["BUILD", "BROADCAST", "SHUFFLE_HASH", "MERGE"])
        hints = [f"{name}({draw(st.sampled_from(names))})" for name in draw(st.lists(on_tables, max_size=2))]
        if match.start() == 0:
            hints += [f"LEADING({draw(_leading(draw(st.permutations(names))))})"] * draw(st.sampled_from([1, 1, 0]))
        hints += draw(st.sampled_from([[]] * 6 + [["ORDERED"], ["SET_VAR(exec.enable_adaptive=false)"]]))
        count += len(hints)
        return f"SELECT /*+ {' '.join(hints)} */"

    return re.sub("SELECT", select, re.sub("JOIN", join, plain)), re.sub(r"\[\w+\]", "", plain), count
