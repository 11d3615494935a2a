"""Hypothesis strategies for small tables, and for join trees over them."""

import itertools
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
        ]
        others = [
            "{x}.v < {y}.v",
            "{x}.j > 0",
            "{y}.s <> 'x'",
            "COALESCE({x}.j, 0) = {y}.j",
            "({x}.j = 1 OR {y}.j = 2)",
        ]
        parts.append(draw(st.sampled_from(equalities + others if parts else equalities)).format(x=x, y=y))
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
def queries(draw):
    aliases = (f"t{number}" for number in itertools.count())
    source, visible = draw(_tree(aliases, draw(st.integers(2, 5))))
    x, y = draw(st.sampled_from(visible)), draw(st.sampled_from(visible))
    filters = ["TRUE", "TRUE", f"{x}.k IS NULL", f"{x}.k > 1", f"{x}.j = {y}.j", f"{x}.j = 1 OR {y}.v IS NULL"]
    body = f"FROM {source} WHERE {draw(st.sampled_from(filters))}"
    if draw(st.booleans()):
        return f"SELECT {x}.k, COUNT(*), SUM({y}.v), MIN({y}.s) {body} GROUP BY 1"
    return f"SELECT {', '.join(f'{alias}.v' for alias in visible)}, {x}.s {body}"
