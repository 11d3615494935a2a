"""The named functions give DuckDB's values and types, for constants and for columns in every encoding."""

import itertools
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.expression_oracle import DECIMALS, FLOATS, INSTANTS, NUMBERS, Table, Term, apply, comparable, constant
from support.harness import duck

import joinshuffle as js
from joinshuffle.expressions.functions.numeric import mathematics
from joinshuffle.expressions.values import intervals
from joinshuffle.plan.types import BIGINT, BOOLEAN, DATE, DOUBLE, INTEGER, INTERVAL, TEXT, TIMESTAMP, engine_type

ZONED = pa.timestamp("us", "UTC")
TEXTS = ["", "a", "aaa", "a,b,,ż", ",ab ab,", "  a b\t ", "\u00a0żółć\u3000", "ßİΣ😀", "a\nb", "Ab." * 15, None]
PIECES = ["", "a", "aa", ",", "ab", " ż", "ć\u3000", "😀", None]


def check(table, *calls):
    """Each call is a name and its arguments, terms or Python values. One query serves all that do not fail."""
    terms = [apply(name, *(a if isinstance(a, Term) else constant(a) for a in args)) for name, *args in calls]
    answered = []
    for term in terms:
        ours = table.ours(term)
        if isinstance(ours, Exception):
            assert isinstance(table.theirs(term), Exception), f"{term.sql}: {ours}"
        else:
            answered.append((term, ours))
    results = table.all_of_theirs([term for term, _ in answered]) if answered else []
    for (term, ours), theirs in zip(answered, results, strict=True):
        assert comparable(ours) == comparable(theirs), term.sql
        assert ours.type == engine_type(theirs.type) or ours.null_count == len(ours), term.sql


def drawn(table, choices, kind):
    return table.column([table.generator.choice(choices) for _ in range(table.rows)], kind)


@pytest.mark.parametrize("kind", [*NUMBERS, pa.decimal128(38, 20)], ids=str)
def test_rounding_and_signs(kind):
    table = Table(1)
    calls = []
    for number in (table.random(kind, extreme=True), table.random(kind)):
        calls += [(name, number) for name in ("abs", "sign", "round", "trunc", "floor", "ceiling")]
        calls += [(name, number, places) for name in ("round", "trunc") for places in (-40, -3, -1, 1, 19, None)]
    check(table, *calls)


@pytest.mark.parametrize("kind", FLOATS, ids=str)
def test_rounding_floats_to_varying_places(kind):
    table = Table(2, rows=200)
    number, places = table.random(kind, extreme=True), drawn(table, [-400, -16, -1, 0, 1, 2, 5, 400, None], INTEGER)
    check(table, ("round", number, places), ("trunc", number, places))


def test_decimals_at_the_edge_of_64_bits():
    table = Table(rows=4)
    edges = [-(2**63), 2**63 - 1, 5, -5]
    number = table.column([Decimal(edge).scaleb(-1) for edge in edges], pa.decimal128(20, 1))
    check(table, *((name, number) for name in ("abs", "round", "floor", "ceil")), ("round", number, -18))


def test_rounding_whole_decimals_carries_a_digit():
    table = Table(rows=4)
    number = table.column([999, -995, 4, None], pa.decimal128(3, 0))
    check(table, *itertools.product(["round", "trunc"], [number], [0, -1, -3, -4]))


def test_functions_of_doubles():
    table = Table(3)
    x, y, whole = table.random(DOUBLE, extreme=True), table.random(DOUBLE, extreme=True), table.random(INTEGER)
    names = [*mathematics.OF_ONE_DOUBLE.keys() - {"cbrt"}, *mathematics.TESTS, "log"]
    check(table, *itertools.product(names, [x, whole]), *((name, x, y) for name in ("pow", "atan2", "log")))
    check(table, ("pi",), ("power", 2, table.random(DECIMALS[0])), ("mod", whole, 3), ("isfinite", table.random(DATE)))
    root = apply("cbrt", apply("ifnull", x, constant(8)))
    assert table.ours(root).to_pylist() == pytest.approx(table.theirs(root).to_pylist(), rel=1e-15, nan_ok=True)


def test_choices():
    table = Table(4)
    calls = []
    for kind in (BIGINT, DECIMALS[1], DECIMALS[3], DOUBLE, TEXT, DATE, BOOLEAN):
        a, b, c = (table.random(kind, extreme=True) for _ in range(3))
        calls += [("greatest", a, b, c), ("least", a, None, b), ("ifnull", a, b), ("if", table.random(BOOLEAN), a, b)]
    check(table, *calls, ("least", table.random(TEXT), "ab"), ("greatest", 1, table.random(DECIMALS[1])))


def test_text():
    table = Table(5, rows=150)
    text, piece, other = drawn(table, TEXTS, TEXT), drawn(table, PIECES, TEXT), drawn(table, PIECES, TEXT)
    ascii_text = drawn(table, ["", "abc", "25-989-741", None], TEXT)
    count, length = table.random(INTEGER), table.random(INTEGER)
    names = ("lower", "upper", "len", "strlen", "ascii", "reverse", "trim", "ltrim", "rtrim", "concat")
    calls = [(name, text) for name in names]
    for subject, number in itertools.product([text, ascii_text, "żab"], [count, 0, 2, -2]):
        calls += [(name, subject, number) for name in ("substr", "left", "right", "repeat")]
        calls += [("substring", subject, number, length), ("substring", subject, number, 2)]
        calls += [("lpad", subject, number, "żx"), ("rpad", subject, number, apply("nullif", piece, constant("")))]
    for subject, sought in [(text, piece), (text, ""), (text, "a"), (text, None), ("a,aż", piece)]:
        names = ("trim", "ltrim", "rtrim", "instr", "contains", "prefix", "suffix", "concat")
        calls += [(name, subject, sought) for name in names]
        calls += [("replace", subject, sought, new) for new in (other, "")]
        calls += [("split_part", subject, sought, number) for number in (count, 2, -1)]
        calls += [("concat_ws", sought, subject, other), ("concat_ws", sought, subject, None, 1)]
    check(table, *calls, ("lpad", text, 3, ""), ("concat", count, "-", table.random(DATE)))


def test_regular_expressions():
    table = Table(6)
    text = drawn(table, TEXTS, TEXT)
    calls = []
    for pattern in ["()", "(a*)", "^(a)", "(a)|(b)$", r"\B(b)", r"(?P<word>\pL+)(.)", "(a|aaa)", None]:
        calls += [(name, text, pattern) for name in ("regexp_matches", "regexp_full_match", "regexp_extract")]
        calls += [("regexp_extract", text, pattern, 2), ("regexp_replace", text, pattern, r"[\1]")]
        calls += [("regexp_replace", text, pattern, r"<\0\\1>", options) for options in ("", "g")]
    for options in ["i", "ic", "s", "sn", "l", "il"]:
        calls += [("regexp_matches", text, "a.b", options), ("regexp_extract", text, "ab.", options)]
    check(table, *calls)
    for pattern, replacement in [("(", ""), ("a)(b", ""), ("a", r"\1"), ("a", r"\x")]:
        with pytest.raises(js.Error, match="REGEXP_REPLACE"):
            apply("regexp_replace", text, constant(pattern), constant(replacement))


@pytest.mark.parametrize("kind", [*INSTANTS, ZONED], ids=str)
def test_dates(kind):
    table = Table(7)
    start, end = table.random(kind), table.random(kind)
    names = ("quarter", "week", "dayofweek", "dayofyear", "hour", "minute", "second", "isoyear", "last_day")
    calls = [(name, start) for name in names]
    for unit in (*intervals.UNITS, "isoyear", "Days", None):
        calls += [("date_trunc", unit, start), ("date_diff", unit, start, end)]
    layout = "%Y %y %m %d|%H %I %p %M:%S.%f %j %V %u %w %a %A %b %B %-d %-m %-y %-H %-I %-M %-S %-j 100%%"
    check(table, *calls, ("strftime", start, layout), ("strftime", "żó", start))


def test_making_dates():
    table = Table(8)
    day, time = table.random(DATE), pa.time64("us")
    year, month = drawn(table, [-15, 0, 20, 1900, 2000, 12020, None], BIGINT), drawn(table, range(1, 13), INTEGER)
    made = apply("make_date", year, month, constant(28))
    check(
        table,
        *(("make_date", year, month, number) for number in (1, 29, 31, 0, None)),
        ("make_date", month),
        ("strftime", made, "%Y %y"),
        *(("date_trunc", unit, made) for unit in ("decade", "quarter", "week")),
        *(("datediff", unit, made, day) for unit in ("century", "quarter")),
        ("date_diff", "minute", table.random(time), table.random(time)),
        ("date_diff", "day", "2020-01-01", table.random(TIMESTAMP)),
        ("date_add", day, month),
        ("date_add", day, table.random(INTERVAL)),
        ("epoch", day),
    )


def test_strptime():
    table = Table(9)
    moment = table.random(TIMESTAMP)
    layouts = ["%Y-%m-%d %H:%M:%S.%f", "%y%m%d", "%d %b %Y, %I:%M %p", "%B %d%%"]
    check(table, *(("strptime", apply("strftime", moment, constant(layout)), layout) for layout in layouts))
    odd = {
        "%Y-%m-%d": [" 20-2-3 ", "2020-02-30", "2020-13-01", "2020- 1-1", "2020-01-01x", ""],
        "%Y%m%d": ["202011", "2020111"],
        "%b %d": ["jAn \t5", "jan5"],
        "%H:%S.%f": ["24:0.0", "1:60.0", "1:1.5"],
        "%I %p": ["12 am", "12 PM", "0 am", "13 pm"],
    }
    check(table, *(("strptime", text, layout) for layout, texts in odd.items() for text in texts))


@pytest.mark.parametrize("places", [0, 1, 2, 6, 15, 25, -3])
def test_doubles_beside_a_half_are_rounded_to_duckdbs_very_digits(session, places):
    wholes = np.r_[-3:3, np.random.default_rng(0).integers(-(10**9), 10**9, 300)]
    halves = (10 * wholes + 5) / 10.0 ** (places + 1)
    numbers = np.r_[halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf)]
    session.register("t", table := pa.table({"i": np.arange(len(numbers)), "x": numbers}))
    exact = f"CAST(x AS DECIMAL(30, {min(max(places, 0), 6)}))"
    sql = f"SELECT round(x, {places}) AS a, round(x) AS b, trunc(x, {places}) AS c, {exact} AS d FROM t ORDER BY i"
    assert session.sql(sql).to_arrow().to_pylist() == duck({"t": table}).sql(sql).to_arrow_table().to_pylist()
