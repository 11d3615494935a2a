"""Seeded columns of every type, and terms that are built both as expressions and as SQL for DuckDB."""

import datetime
import math
import random
from dataclasses import dataclass
from decimal import Decimal

import duckdb
import pyarrow as pa

import joinshuffle as js
from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import narrowed, plain
from joinshuffle.expressions import call, can_fail, cast, evaluate, literal, number, render
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.types import INTERVAL, TEXT, UNIT_DIGITS, sql_name

DUCKDB = duckdb.connect(config={"threads": 1})
DUCKDB.execute("SET TimeZone = 'UTC'")

ROWS = 40
INTEGERS = [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint32(), pa.uint64()]
DECIMALS = [pa.decimal128(4, 2), pa.decimal128(15, 2), pa.decimal128(18, 6), pa.decimal128(30, 4)]
FLOATS = [pa.float32(), pa.float64()]
NUMBERS = INTEGERS + DECIMALS + FLOATS
INSTANTS = [pa.date32(), *(pa.timestamp(unit) for unit in ("s", "ms", "us", "ns"))]
WORDS = ["", "a", "ab", "aba", "Ab", "b%", "a_b", "żółć", "ŻÓŁĆ", "a\nb", "a\\", "x" * 45 + "aba" + "y" * 40 + "b"]


@dataclass
class Term:
    expression: Expr
    sql: str


def sample(kind, generator, extreme):
    if pa.types.is_integer(kind):
        signed = pa.types.is_signed_integer(kind)
        high = 2 ** (kind.bit_width - signed) - 1
        low = -high - 1 if signed else 0
        return generator.choice([low, high, high - 1, 0]) if extreme else generator.randint(max(low, -11), 11)
    if pa.types.is_decimal(kind):
        limit = 10 ** generator.randint(1, kind.precision) - 1 if extreme else 30
        unscaled = generator.randint(-limit, limit) * (1 if extreme else 25 * 10 ** (kind.scale - 2))
        return Decimal(f"{unscaled}e-{kind.scale}")
    if pa.types.is_floating(kind):
        odd = [math.nan, math.inf, -math.inf, -0.0, 0.0, 0.1, 1e15, 1e16, 1e-5, 2.0**63, 123456.789]
        return generator.choice(odd) if extreme else generator.randint(-20, 20) / 2
    if kind == pa.date32() or pa.types.is_timestamp(kind):
        days = generator.choice([-3653, -1, 0, 10956, 11016, 18292, 18321, 18627, generator.randint(-9000, 30000)])
        if kind == pa.date32():
            return days
        per_day = 86_400 * {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[kind.unit]
        return days * per_day + generator.choice([0, generator.randrange(per_day)])
    if kind == INTERVAL:
        return tuple(generator.randint(-3, 3) * size for size in (5, 15, generator.choice([1000, 43_200 * 10**9])))
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return generator.randrange(86_400) * 500_000
    return generator.choice([True, False] if kind == pa.bool_() else WORDS)


class Table:
    """Grows a column at a time."""

    def __init__(self, seed=0, rows=ROWS):
        self.generator = random.Random(seed)
        self.rows = rows
        self.arrays = {}

    def random(self, kind, extreme=False):
        chance = self.generator.random
        draws = [sample(kind, self.generator, extreme and chance() < 0.5) for _ in range(self.rows)]
        return self.column([None if chance() < 0.15 else draw for draw in draws], kind)

    def column(self, values, kind):
        column = Column(f"c{len(self.arrays)}", kind)
        self.arrays[column] = pa.array(values, kind)
        return Term(column, column.name)

    def batches(self):
        """The same rows, plain, and then encoded and sliced."""
        yield Batch({column.id: array for column, array in self.arrays.items()}, self.rows)
        yield Batch({column.id: encoded(array) for column, array in self.arrays.items()}, self.rows)

    def ours(self, term):
        """The result, or the error; the same in every encoding."""
        results = []
        for batch in self.batches():
            assert len(evaluate(term.expression, batch.slice(0, 0))) == 0
            try:
                result = plain(evaluate(term.expression, batch), term.expression.type)
            except js.Error as error:
                assert can_fail(term.expression), term.sql
                results.append(error)
            else:
                result.validate(full=True)
                assert (result.type, len(result)) == (term.expression.type, self.rows), term.sql
                results.append(result)
        first, second = (str(r) if isinstance(r, js.Error) else comparable(r) for r in results)
        assert first == second, term.sql
        return results[0]

    def theirs(self, term):
        try:
            return self.all_of_theirs([term])[0]
        except duckdb.Error as error:
            return error

    def all_of_theirs(self, terms):
        items = ", ".join(f"{term.sql} AS r{number}" for number, term in enumerate(terms))
        used = {column.name: array for column, array in self.arrays.items() if column.name in items}
        DUCKDB.register("t", pa.table({"n": range(self.rows), **used}))
        return [column.combine_chunks() for column in DUCKDB.sql(f"SELECT {items} FROM t").to_arrow_table().columns]

    def check(self, term):
        ours, theirs = self.ours(term), self.theirs(term)
        context = f"{term.sql} as {render(term.expression)} over {[str(c.type) for c in term.expression.columns]}"
        if isinstance(ours, Exception) or isinstance(theirs, Exception):
            assert isinstance(ours, Exception) and isinstance(theirs, Exception), f"{context}: {ours} / {theirs}"
        else:
            assert comparable(ours) == comparable(theirs), context


def encoded(array):
    padded = pa.concat_arrays([array.slice(0, 3), array])
    padded = padded.dictionary_encode() if array.type == TEXT else narrowed(padded)
    return padded.slice(len(padded) - len(array))


def comparable(array):
    if pa.types.is_timestamp(array.type):
        scale = 10 ** (9 - UNIT_DIGITS[array.type.unit])
        return [ticks and ticks * scale for ticks in array.view(pa.int64()).to_pylist()]
    if array.type == pa.date32():
        array = array.view(pa.int32())
    if pa.types.is_nested(array.type):
        return array.to_string(window=len(array) * 100, container_window=100)
    return ["nan" if value != value else value for value in array.to_pylist()]


def constant(value):
    if isinstance(value, str):
        return Term(literal(value), "'" + value.replace("'", "''") + "'")
    if isinstance(value, datetime.date):
        return Term(literal(value), f"{'TIMESTAMP' if isinstance(value, datetime.datetime) else 'DATE'} '{value}'")
    return Term(literal(value), "NULL" if value is None else f"({value})")


def numeral(text):
    return Term(number(text), f"({text})")


def converted(term, kind, safe=False):
    name = sql_name(kind)
    if pa.types.is_timestamp(kind) and kind.unit != "us":
        name = f"TIMESTAMP_{kind.unit}"
    return Term(cast(term.expression, kind, safe), f"{'TRY_' * safe}CAST({term.sql} AS {name})")


def apply(name, *terms):
    args = [term.sql for term in terms]
    if name == "case":
        branches = " ".join(f"WHEN {when} THEN {then}" for when, then in zip(args[:-1:2], args[1::2], strict=True))
        sql = f"CASE {branches} ELSE {args[-1]} END"
    elif name == "in":
        sql = f"{args[0]} IN ({', '.join(args[1:])})"
    elif name in ("like", "ilike"):
        sql = f"{args[0]} {name} {' ESCAPE '.join(args[1:])}"
    elif name in ("not", "negate", "is_null"):
        sql = {"not": "NOT {}", "negate": "- {}", "is_null": "{} IS NULL"}[name].format(*args)
    elif name[0].isalpha() and name not in ("and", "or"):
        sql = f"{name}({', '.join(args)})"
    else:
        sql = f" {'IS NOT DISTINCT FROM' if name == '<=>' else name} ".join(args)
    return Term(call(name, *(term.expression for term in terms)), f"({sql})")
