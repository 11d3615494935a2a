"""Every function, on seeded columns in every encoding, gives DuckDB's values and fails where DuckDB fails."""

import datetime
import itertools

import pyarrow as pa
import pytest
from support.expression_oracle import (
    DECIMALS,
    FLOATS,
    INSTANTS,
    INTEGERS,
    NUMBERS,
    Table,
    Term,
    apply,
    constant,
    converted,
    numeral,
)

from joinshuffle.expressions import interval
from joinshuffle.plan.types import BLOB, BOOLEAN, DATE, DOUBLE, HUGEINT, INTERVAL, TEXT, TIMESTAMP

COMPARISONS = ["=", "<>", "<", "<=", ">", ">=", "<=>"]
TIME = pa.time64("us")
ZONED = pa.timestamp("us", "Asia/Tokyo")


@pytest.mark.parametrize("kind", NUMBERS, ids=str)
def test_arithmetic(kind):
    table = Table(1)
    left = table.random(kind)
    others = [table.random(other) for other in table.generator.sample(NUMBERS, 3)] + [numeral("3"), numeral("-0.25")]
    for name, right in itertools.product(["+", "-", "*", "/", "//", "%"], others):
        table.check(apply(name, left, apply("nullif", right, constant(0)) if name in ("//", "%") else right))
    table.check(apply("-", numeral("1"), left))
    table.check(apply("//", left, table.random(kind)))
    table.check(apply("negate", left))


@pytest.mark.parametrize("kind", INTEGERS + FLOATS, ids=str)
def test_arithmetic_at_the_limits(kind):
    table = Table(2)
    left, right = table.random(kind, extreme=True), table.random(kind, extreme=True)
    for name, other in itertools.product(["+", "-", "*", "/", "//", "%"], [right, numeral("1"), numeral("-1")]):
        table.check(apply(name, left, other))


@pytest.mark.parametrize(
    "family",
    [INTEGERS + DECIMALS, FLOATS, INSTANTS, [TEXT], [BOOLEAN], [TIME], [ZONED, pa.timestamp("us", "UTC"), DATE]],
    ids=lambda family: str(family[0]),
)
def test_comparisons(family):
    table = Table(3)
    columns = [table.random(kind, extreme=True) for kind in family * 2]
    for name in COMPARISONS * min(len(family), 5):
        table.check(apply(name, *table.generator.sample(columns, 2)))


def test_comparisons_of_intervals():
    table = Table(4)
    spans = [table.random(INTERVAL), table.random(pa.duration("us")), constant("6 hours")]
    for name, pair in itertools.product(COMPARISONS, itertools.combinations(spans, 2)):
        table.check(apply(name, *pair))


@pytest.mark.parametrize("kind", [pa.int8(), pa.uint64(), DECIMALS[1], DECIMALS[3], *FLOATS], ids=str)
def test_numbers_against_constants(kind):
    table = Table(5)
    column = table.random(kind, extreme=True)
    constants = [*map(numeral, ["0", "-1", "2.5", "0.125", "3e0", "1000"]), converted(constant("nan"), DOUBLE)]
    for item in [*constants, constant(None), constant("2")]:
        for name in table.generator.sample(COMPARISONS, 2):
            table.check(apply(name, *table.generator.sample([column, item], 2)))
    for items in (constants[:2], constants[:4], constants, [*constants[:2], constant(None)]):
        table.check(apply("in", column, *items))
    table.check(apply("in", column, *map(constant, range(9)), table.random(kind)))


def test_text_and_dates_against_constants():
    table = Table(6)
    text = table.random(TEXT)
    for name in COMPARISONS:
        table.check(apply(name, text, constant("ab")))
    for items in (["a", "żółć"], ["a", None], ["none", "such"]):
        table.check(apply("in", text, *map(constant, items)))
    moments = [
        datetime.date(2000, 2, 29),
        datetime.datetime(1970, 1, 1),
        datetime.datetime(1970, 1, 1, 6),
        "2020-01-31",
    ]
    for kind in INSTANTS:
        column = table.random(kind)
        for moment in moments:
            table.check(apply("<=", column, constant(moment)))
        table.check(apply("in", column, *map(constant, moments[:2])))


def test_logic():
    table = Table(7)
    a, b, c = (table.random(BOOLEAN) for _ in range(3))
    for name, other in itertools.product(["and", "or"], [c, *map(constant, [None, True, False])]):
        table.check(apply(name, a, apply("not", b), other))
    table.check(apply("not", table.random(pa.int32())))
    for kind in (TEXT, DECIMALS[0], DOUBLE):
        table.check(apply("is_null", table.random(kind, extreme=True)))


@pytest.mark.parametrize(
    ("kinds", "fallback"),
    [
        ((pa.int8(), pa.uint32()), 7),
        ((DECIMALS[1], DECIMALS[3]), 0),
        ((DECIMALS[0], pa.int32()), None),
        ((DOUBLE, pa.float32()), 1),
        ((TEXT, TEXT), "other"),
        ((TEXT, TEXT), None),
        ((DATE, TIMESTAMP), "2020-01-01"),
        ((INTERVAL, INTERVAL), None),
        ((BOOLEAN, BOOLEAN), True),
    ],
    ids=str,
)
def test_conditionals(kinds, fallback):
    table = Table(8)
    first, second = (table.random(kind, extreme=True) for kind in kinds)
    when, other_when = table.random(BOOLEAN), table.random(BOOLEAN)
    table.check(apply("case", when, first, constant(fallback)))
    table.check(apply("case", when, first, other_when, second, constant(fallback)))
    table.check(apply("coalesce", first, second, constant(fallback)))
    table.check(apply("nullif", first, second))


def test_guards():
    table = Table(9)
    x, y = table.random(pa.int32()), table.column([0, 1, 2, None] * 10, pa.int32())
    zero, quotient = apply("=", y, constant(0)), apply("//", x, y)
    table.check(apply("case", zero, constant(-1), quotient))
    table.check(apply("case", zero, constant(-1), apply(">", quotient, constant(1)), x, apply("%", x, y)))
    table.check(apply("coalesce", apply("case", zero, y, constant(None)), quotient))
    table.check(apply("case", apply(">", y, constant(5)), apply("//", constant(1), constant(0)), x))
    table.check(apply("case", zero, quotient, x))


PATTERNS = ["", "%", "%%", "a%", "%b", "%b%", "a%a", "ab%ba", "%ab%ba%", "%aba%y%b", "_", "a_b", "%ó__", "%_a%", "a\\"]


@pytest.mark.parametrize("name", ["like", "ilike"])
def test_like(name):
    table = Table(10, rows=120)
    text, patterns = table.random(TEXT), table.column([*PATTERNS * 7, *[None] * 15], TEXT)
    for pattern in [*map(constant, PATTERNS), patterns]:
        table.check(apply(name, text, pattern))
    table.check(apply(name, constant("aba"), patterns))
    for pattern in ("b!%", "%!_%", "_!_b", "!a%!!"):
        table.check(apply(name, text, constant(pattern), constant("!")))


def test_concatenation():
    table = Table(11)
    text = table.random(TEXT)
    for other in (table.random(TEXT), constant("!"), constant(None), table.random(DECIMALS[1]), table.random(DATE)):
        table.check(apply("||", text, other))


@pytest.mark.parametrize("source", [*NUMBERS, BOOLEAN], ids=str)
def test_casts_of_numbers(source):
    table = Table(12)
    column = table.random(source, extreme=True)
    targets = [pa.int8(), pa.int64(), pa.uint64(), pa.decimal128(3, 1), pa.decimal128(18, 3), pa.decimal128(38, 20)]
    for target in [*targets, BOOLEAN, TEXT]:
        table.check(converted(column, target, safe=True))
    table.check(converted(column, pa.int16()))
    table.check(converted(table.random(source), DOUBLE))


@pytest.mark.parametrize("source", [*INSTANTS, ZONED], ids=str)
def test_casts_of_instants(source):
    table = Table(13)
    column = table.random(source)
    # DuckDB lacks some casts from zones and from nanoseconds.
    for target in [DATE, TIMESTAMP, TEXT] if source in (ZONED, pa.timestamp("ns")) else [*INSTANTS, TEXT]:
        table.check(converted(column, target))
    table.check(converted(converted(column, TEXT), source))


NUMERALS = [
    "1",
    "-7",
    " 12 ",
    "+3",
    "1.5",
    "-2.5",
    ".5",
    "1.",
    "1.255",
    "9.995",
    "1e2",
    "1E-1",
    "0x1F",
    "0b11",
    "1_000",
]
NUMERALS += ["", "x", "1 2", "-0", "300", "007", "99999999999999999999", "0." + "1" * 90, "nan", "-Infinity", "1e400"]
MOMENTS = ["2020-01-02", "2020-1-2", "2020/01/02", " 1969-12-31", "20200102", "2020-01-02x", "2020-01-02T10:00"]
MOMENTS += ["2020-01-02 10", "2020-01-02 10:00:00+02", "2020-01-02 10:00:00Z", "2020-01-02 23:59:59.1234567", "x", ""]
MOMENTS += [
    "2020-01-02 10:00:00.6",
    "2020-01-02 24:00:00",
    "2020-01-02 10:00:60",
    "2021-02-29",
    "2020-01-02 1:2:3-0230",
]
SPANS = ["1 day", "1 year 2 months -3 days 04:05:06.5", "1.5 months", "1.5 days", "1.25 years", "1.5 weeks", "5", "x"]
SPANS += ["2 days ago", "1h30m", "-01:30", "2 quarters", "1.5 quarters", "3 fortnights", "", "0.5 ms", "100:00:00"]


@pytest.mark.parametrize(
    ("texts", "targets"),
    [
        (NUMERALS, [pa.int8(), pa.int64(), pa.uint32(), pa.decimal128(3, 2), pa.decimal128(30, 2), *FLOATS]),
        (NUMERALS[:-5], [pa.int64(), pa.decimal128(3, 2), DOUBLE]),
        (MOMENTS, [*INSTANTS, pa.timestamp("us", "UTC")]),
        (MOMENTS[:-4], [*INSTANTS, pa.timestamp("us", "UTC")]),
        (["true", "T", "yes", "n", "0", "1", "2", "on", " true", ""], [BOOLEAN]),
        (["10:00", "1:02:03", "23:59:59.50", "25:00", "x", "2020-01-02 10:00:00"], [TIME]),
        (SPANS, [INTERVAL]),
        (["a", "a\\x00\\xfF", "é", "\\q", "it's", ""], [BLOB]),
    ],
    ids=range(8),
)
def test_casts_of_text(texts, targets):
    table = Table(rows=len(texts) + 1)
    column = table.column([*texts, None], TEXT)
    for target in targets:
        table.check(converted(column, target, safe=True))
        table.check(converted(converted(column, target, safe=True), TEXT))
        table.check(converted(column, target))


@pytest.mark.parametrize("kind", [*INSTANTS, ZONED, TIME, INTERVAL], ids=str)
def test_temporal_arithmetic(kind):
    table = Table(14)
    column = table.random(kind)
    month = Term(interval(constant(1).expression, "MONTH"), "INTERVAL 1 MONTH")
    for name, span in itertools.product("+-", [table.random(INTERVAL), table.random(pa.duration("us")), month]):
        table.check(apply(name, column, span))
    table.check(apply("+", month, column))
    if kind in (DATE, TIMESTAMP, ZONED):
        table.check(apply("-", column, table.random(kind)))
        table.check(apply("-", column, constant(datetime.date(2000, 1, 1))))


def test_days_and_intervals():
    table = Table(15)
    date, count, span = table.random(DATE), table.random(pa.int32()), table.random(INTERVAL)
    for term in (apply("+", count, date), apply("-", date, count), apply("+", date, table.random(TIME))):
        table.check(term)
    for term in (apply("*", count, span), apply("negate", span), converted(table.random(TIMESTAMP), TIME)):
        table.check(term)
    for amount, unit in itertools.product([count, table.random(DOUBLE)], ["YEAR", "weeks", "DAY", "HOUR", "SECOND"]):
        table.check(Term(interval(amount.expression, unit), f"INTERVAL ({amount.sql}) {unit}"))


@pytest.mark.parametrize("kind", [DATE, pa.timestamp("ms"), ZONED, TIME, INTERVAL], ids=str)
def test_date_parts(kind):
    table = Table(16)
    column = table.random(kind)
    units = ["hour", "minute", "second", "milliseconds", "microsecond"]
    if kind != ZONED:  # there DuckDB's last digit is not correctly rounded
        units += ["epoch"]
    if kind != TIME:
        units += ["year", "month", "day"]
    if kind not in (TIME, INTERVAL):
        units += ["quarter", "doy", "dow", "isodow", "week", "isoyear", "decade", "century", "millennium"]
    for unit in units:
        table.check(apply("date_part", constant(unit), column))


def test_date_parts_of_neighbouring_days():
    table = Table(rows=60)
    column = table.column([*range(18_610, 18_640)] * 2, DATE)
    for name in ("year", "month", "day"):
        table.check(apply(name, column))


def test_sums_of_integers_divide_as_integers():
    table = Table(17)
    column = table.random(pa.int64(), extreme=True)
    total = Term(converted(column, HUGEINT).expression, f"{column.sql}::HUGEINT")
    for name in ("//", "%", "*"):
        table.check(apply(name, apply("*", total, constant(1000)), constant(-7)))
