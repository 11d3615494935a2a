"""Typing, folding, printing and analysis, and the answers for which DuckDB is not the oracle."""

import datetime
import decimal
import itertools
import pickle
import random
from decimal import Decimal

import pyarrow as pa
import pytest
from support.expression_oracle import INSTANTS, NUMBERS, Table, Term, apply, converted

import joinshuffle as js
from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import plain
from joinshuffle.expressions import (
    call,
    can_fail,
    cast,
    common_type,
    evaluate,
    evaluate_all,
    interval,
    literal,
    mask,
    number,
    rejects_nulls,
    render,
    without_widening,
)
from joinshuffle.expressions.functions.function_table import FUNCTIONS
from joinshuffle.plan.expressions import FALSE, TRUE, Call, Column, Literal
from joinshuffle.plan.types import (
    BIGINT,
    BLOB,
    BOOLEAN,
    DATE,
    DOUBLE,
    HUGEINT,
    INTEGER,
    INTERVAL,
    NULL,
    TEXT,
    TIMESTAMP,
)

MONEY = pa.decimal128(15, 2)
X, Y = Column("x", BIGINT, "t"), Column("y", BIGINT, "u")
NAME, PRICE, DAY = Column("name", TEXT), Column("price", MONEY), Column("day", DATE)
ONE, ZERO, NOTHING = literal(1), literal(0), literal(None)


def batch_of(*pairs):
    arrays = {column.id: v if isinstance(v, pa.Array) else pa.array(v, column.type) for column, v in pairs}
    return Batch(arrays, len(pairs[0][1]))


def computed(expression, *pairs):
    return plain(evaluate(expression, batch_of(*pairs)), expression.type).to_pylist()


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("1", INTEGER),
        ("2147483648", BIGINT),
        ("9223372036854775808", HUGEINT),
        ("0.50", pa.decimal128(3, 2)),
        (".5", pa.decimal128(1, 1)),
        ("1.", pa.decimal128(1, 0)),
        ("1e3", DOUBLE),
        ("0." + "3" * 38, DOUBLE),
    ],
)
def test_type_of_number(text, kind):
    assert number(text).type == kind


@pytest.mark.parametrize(
    ("kind", "constant"),
    [
        (MONEY, number("24")),
        (MONEY, call("-", number("0.06"), number("0.010"))),
        (pa.int8(), number("5.0")),
        (pa.uint64(), number("18446744073709551615")),
        (BIGINT, number("5e0")),
        (pa.float32(), number("3")),
        (DATE, literal("1995-03-15")),
        (DATE, call("-", cast(literal("1998-12-01"), DATE), interval(literal("90"), "day"))),
        (pa.timestamp("ns"), literal(datetime.date(1995, 3, 15))),
        (pa.timestamp("s", "Asia/Tokyo"), literal("2020-01-01 09:00:00+09")),
        (pa.duration("ms"), interval(literal("1 hour"))),
    ],
    ids=str,
)
def test_the_literal_is_cast_and_not_the_column(kind, constant):
    column = Column("c", kind)
    comparison = call("<", constant, column)
    assert (comparison.name, comparison.args[0], comparison.args[1].type) == (">", column, kind)
    assert isinstance(comparison.args[1], Literal)


@pytest.mark.parametrize(
    ("left", "right", "matches"),
    [
        (pa.array([-1, 2**63 - 1]), pa.array([2**64 - 1, 2**63 - 1], pa.uint64()), [False, True]),
        (pa.array([2**53 + 1, 3]), pa.array([2.0**53, 3.5]), [True, False]),
        (pa.array([2**24 + 1, 3], INTEGER), pa.array([2.0**24, 3], pa.float32()), [False, True]),
        (pa.array([253402300799, 1], pa.timestamp("s")), pa.array([0, 10**9], pa.timestamp("ns")), [False, True]),
        (pa.array([2**31 - 1, 1], DATE), pa.array([0, 86_400 * 10**6], TIMESTAMP), [False, True]),
        (pa.nulls(2), pa.array([1, None]), [None, None]),
        (pa.nulls(2), pa.nulls(2), [None, None]),
    ],
)
def test_keys_match_by_value(left, right, matches):
    a, b = Column("a", left.type), Column("b", right.type)
    equality = call("=", a, b)
    assert computed(equality, (a, left), (b, right)) == matches
    assert not can_fail(equality)
    assert isinstance(equality, Literal) or equality.args[0].type == equality.args[1].type


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: call("soundex", NAME), js.UnsupportedError, "SOUNDEX"),
        (lambda: call("not", X, Y), js.Error, "takes 1, not 2"),
        (lambda: call("=", NAME, X), js.Error, r"CAST\(... AS BIGINT\)"),
        (lambda: call("=", NAME, ONE), js.Error, "CAST"),
        (lambda: call("=", X, literal("abc")), js.Error, "'abc'"),
        (lambda: call("=", DAY, X), js.Error, "DATE and BIGINT"),
        (lambda: common_type(TIMESTAMP, pa.timestamp("us", "UTC")), js.Error, "AS TIMESTAMPTZ"),
        (lambda: call("+", NAME, X), js.Error, "VARCHAR and BIGINT"),
        (lambda: call("like", X, NAME), js.Error, "AS VARCHAR"),
        (lambda: call("and", DAY, TRUE), js.Error, "must be BOOLEAN"),
        (lambda: call("=", *[Column("xs", pa.large_list(INTERVAL))] * 2), js.UnsupportedError, "INTERVAL"),
        (lambda: call("date_part", literal("julian"), DAY), js.UnsupportedError, "julian"),
        (lambda: interval(ONE, "fortnight"), js.UnsupportedError, "fortnight"),
        (lambda: cast(X, DATE), js.UnsupportedError, "BIGINT to DATE"),
        (lambda: number("9" * 39), js.Error, "38 digits"),
        (lambda: computed(cast(NAME, INTEGER), (NAME, ["1", "x9"])), js.Error, "'x9' to INTEGER"),
        (lambda: computed(cast(X, pa.int8()), (X, [1, 300])), js.Error, "300 to TINYINT"),
        (lambda: computed(cast(NAME, DATE, safe=True), (NAME, ["infinity"])), js.UnsupportedError, "infinity"),
        (lambda: computed(call("+", X, ONE), (X, [2**63 - 1])), js.Error, r"Overflow in \(t.x \+ 1\)"),
        (lambda: computed(call("+", DAY, X), (DAY, [0]), (X, [2**40])), js.Error, "Overflow"),
        (lambda: computed(call("%", X, ZERO), (X, [1])), js.Error, "Division by zero"),
    ],
)
def test_refusals(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_folding():
    positive, small = call(">", X, ZERO), call("<", X, literal(9))
    assert call("+", ONE, ONE) == literal(2)
    assert call("+", X, NOTHING) == literal(None, BIGINT)
    assert call("and", positive, TRUE) == call("or", FALSE, positive) == positive
    assert call("and", positive, FALSE) == FALSE
    assert call("and", call("and", positive, small), positive).args == (positive, small, positive)
    assert call("coalesce", NOTHING, ONE, call("//", ONE, ZERO)) == ONE
    assert call("date_part", literal("dow"), literal(datetime.date(2020, 1, 6))) == literal(1, BIGINT)
    assert call("in", ONE, ZERO, NOTHING) == literal(None, BOOLEAN)
    assert isinstance(call("//", ONE, ZERO), Call)
    assert cast(X, BIGINT) is X


def test_only_a_bare_integer_takes_a_narrower_type():
    small = Column("small", pa.int16())
    assert call("*", small, call("negate", literal(60))).type == pa.int16()
    assert call("*", small, cast(literal(60), INTEGER)).type == INTEGER
    assert call("*", small, call("*", literal(60), literal(60))).type == INTEGER


def test_decimals_are_exact_past_64_bits():
    table = Table(1)
    terms = [table.random(kind, extreme=True) for kind in (MONEY, pa.decimal128(18, 6), pa.decimal128(20, 2))]
    operations = {"+": Decimal.__add__, "-": Decimal.__sub__, "*": Decimal.__mul__}
    with decimal.localcontext(prec=80):
        for (name, operation), (a, b) in itertools.product(operations.items(), itertools.combinations(terms, 2)):
            pairs = zip(table.arrays[a.expression].to_pylist(), table.arrays[b.expression].to_pylist(), strict=True)
            expected = [None if None in pair else operation(*pair) for pair in pairs]
            assert table.ours(apply(name, a, b)).to_pylist() == expected


def test_decimals_overflow_past_38_digits():
    cube = call("*", call("*", PRICE, PRICE), PRICE)
    assert cube.type == pa.decimal128(38, 6)
    assert evaluate(cube, batch_of((PRICE, [Decimal("1.50")]))).type == BIGINT
    assert computed(cube, (PRICE, [Decimal(10**10)])) == [10**30]
    with pytest.raises(js.Error, match="Overflow"):
        computed(cube, (PRICE, [Decimal(10**11)]))


@pytest.mark.parametrize("kind", [MONEY, pa.decimal128(18, 6), pa.decimal128(38, 25)], ids=str)
def test_decimal_to_double_is_correctly_rounded(kind):
    table = Table(2, rows=300)
    column = table.random(kind, extreme=True)
    expected = [value if value is None else float(value) for value in table.arrays[column.expression].to_pylist()]
    assert table.ours(converted(column, DOUBLE)).to_pylist() == expected


def test_and_or_guard_what_follows():
    rows = [(X, [6, 6, 6, 6]), (Y, [0, 2, 7, None])]
    large = call(">", call("//", X, Y), ONE)
    assert computed(call("and", call("<>", Y, ZERO), large), *rows) == [False, True, False, None]
    assert computed(call("or", call("=", Y, ZERO), large), *rows) == [True, True, False, None]
    assert mask([large, call("<>", Y, ZERO)], batch_of(*rows)).to_pylist() == [False, True, False, False]


def test_an_error_under_many_guards_is_prompt():
    expression = call("//", X, ZERO)
    for level in range(40):
        expression = call("case", call("=", X, literal(level)), X, expression)
    with pytest.raises(js.Error, match="Division by zero"):
        computed(expression, (X, list(range(50))))


def test_mask():
    batch = batch_of((X, list(range(20))), (NAME, ["ab", None, "b", "cab"] * 5))
    found = mask([call("like", NAME, literal("%a%")), call("<", X, literal(4))], batch)
    assert found.to_pylist() == [True, False, False, True] + [False] * 16
    assert mask([], batch).true_count == 20
    assert mask([NOTHING], batch).false_count == mask([TRUE, literal(None, BOOLEAN)], batch).false_count == 20
    assert len(mask([call("<", X, ONE)], batch.slice(0, 0))) == 0


def test_like_finds_a_piece_at_any_offset():
    generator = random.Random(3)
    texts = ["".join(generator.choices("abc", k=generator.randrange(100))) for _ in range(500)]
    expected = ["cca" in text.partition("abcab")[2] for text in texts]
    assert computed(call("like", NAME, literal("%abcab%cca%")), (NAME, texts)) == expected


def test_dictionaries():
    coded = pa.DictionaryArray.from_arrays(pa.array([0, 2, None, 0], INTEGER), pa.array(["1", "unused", "2"], TEXT))
    assert computed(cast(NAME, INTEGER), (NAME, coded)) == [1, 2, None, 1]
    filled = evaluate(call("coalesce", NAME, literal("2")), batch_of((NAME, coded)))
    assert (filled.to_pylist(), filled.dictionary.to_pylist()) == (["1", "2", "2", "1"], ["1", "unused", "2"])
    nothing = pa.nulls(2, TEXT).dictionary_encode()
    assert computed(call("=", NAME, literal("a")), (NAME, nothing)) == [None, None]
    assert computed(call("in", NAME, literal("a"), literal("b")), (NAME, nothing)) == [None, None]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.large_list(TEXT), ["a", None]),
        (pa.struct([("n", BIGINT)]), {"n": 1}),
        (pa.map_(TEXT, BIGINT), [("k", 1)]),
        (pa.decimal256(50, 2), Decimal("1.50")),
        (NULL, None),
    ],
    ids=str,
)
def test_conditionals_on_payloads(kind, value):
    a, b = Column("a", kind), Column("b", kind)
    rows = [(a, [value, None, None]), (b, [None, value, None]), (X, [0, 1, 2])]
    assert computed(call("coalesce", a, b), *rows) == [value, value, None]
    assert computed(call("case", call("=", X, ZERO), a, NOTHING), *rows) == [value, None, None]
    assert computed(call("case", call("=", X, ZERO), a, call("=", X, ONE), b, NOTHING), *rows) == [value, value, None]


def test_common_subexpressions_are_computed_once():
    first, second = evaluate_all([call("*", PRICE, PRICE), call("*", PRICE, PRICE)], batch_of((PRICE, [Decimal(2)])))
    assert first is second


def test_long_lists():
    listed = pickle.loads(pickle.dumps(call("in", X, *map(literal, range(0, 20_000, 2)))))
    chain = FALSE
    for value in range(0, 2000, 2):
        chain = call("or", chain, call("=", X, literal(value)))
    for expression in (listed, chain):
        assert computed(expression, (X, [4, 5, None])) == [True, False, None]


def test_render():
    assert render(call("=", X, Y)) == "(t.x = u.y)"
    assert render(call("or", call("is_null", X), call("in", NAME, literal("it's"), literal("b")))) == (
        "((t.x IS NULL) OR (name IN ('it''s', 'b')))"
    )
    assert render(call("<", DAY, literal("1995-03-15"))) == "(day < DATE '1995-03-15')"
    assert render(call("*", PRICE, call("-", ONE, PRICE))) == "(price * (1.00 - price))"
    assert render(call("+", DAY, interval(literal("14 months")))) == (
        "(cast(day as TIMESTAMP) + INTERVAL '1 year 2 months')"
    )


def test_rejects_nulls():
    on_x, on_y = call(">", call("+", X, ONE), ZERO), call(">", Y, ZERO)
    rejecting = [on_x, call("not", on_x), call("and", on_x, on_y), call("not", call("is_null", X))]
    rejecting += [call("in", X, ONE, ZERO), call("<=>", X, ONE), call("not", call("or", on_x, on_y))]
    accepting = [on_y, call("or", on_x, on_y), call("is_null", X), call("not", call("and", on_x, on_y))]
    accepting += [call("=", call("coalesce", X, ONE), ONE), call("<=>", X, Y), call("case", on_x, FALSE, TRUE)]
    assert all(rejects_nulls(predicate, {X}) for predicate in rejecting)
    assert not any(rejects_nulls(predicate, {X}) for predicate in accepting)


def test_without_widening():
    instant, single = Column("at", pa.timestamp("ns")), Column("f", pa.float32())
    assert without_widening(cast(cast(X, HUGEINT), pa.decimal128(38, 2))) == X
    assert without_widening(cast(single, DOUBLE)) == single
    assert [without_widening(side) for side in call("=", DAY, instant).args] == [DAY, instant]
    for changing in (cast(X, DOUBLE), cast(PRICE, BIGINT), cast(instant, DATE), cast(X, INTEGER, safe=True)):
        assert without_widening(changing) == changing


def test_any_call_answers_or_is_refused():
    """Whatever the types, with columns or constants: never a raw exception, a wrong type or an unforeseen error."""
    table = Table(4, rows=8)
    kinds = [*NUMBERS, *INSTANTS, HUGEINT, TEXT, BOOLEAN, INTERVAL, pa.duration("ms"), pa.time64("us"), pa.time64("ns")]
    columns = [table.random(kind, extreme=True).expression for kind in kinds if kind != HUGEINT]
    columns += [table.column([None] * 8, kind).expression for kind in (NULL, BLOB, HUGEINT, pa.large_list(BIGINT))]
    constants = [Literal(array[0]) for array in table.arrays.values()] + [literal("1"), literal("day"), ZERO]
    pool, choose = columns + constants, table.generator.choice
    # Only the binder and the lifter have the arguments of these.
    names = [name for name in FUNCTIONS if not name.startswith(("category_", "procedure"))]
    for _ in range(3000):
        name = choose(names)
        least, most = FUNCTIONS[name].arity
        args = [choose(pool) for _ in range(choose(range(min(max(least, 1), most), min(most, 3) + 1)))]
        if name in ("hashamp", "hashbakamp"):
            args[0] = literal(4, BIGINT)  # the number of partitions, which the binder supplies
        try:
            expression = cast(args[0], choose(kinds), name == "try_cast") if "cast" in name else call(name, *args)
        except js.Error:
            continue
        table.ours(Term(expression, render(expression)))
        if len(render(expression)) < 60:
            pool.append(expression)


@pytest.mark.parametrize("within", [lambda x: x, lambda x: [*[1.0] * 50, x, *[1.0] * 50], lambda x: {"a": [x]}])
def test_constants_that_differ_in_the_sign_of_a_zero_are_not_the_same(within):
    zero, again, negative = (Literal(pa.scalar(within(value))) for value in (0.0, 0.0, -0.0))
    assert zero == again and zero != negative and len({zero, again, negative}) == 2
