"""Random nested types as keys, and random lists and series under UNNEST, against DuckDB."""

import datetime as dt
import os
import random
from decimal import Decimal

import pyarrow as pa
import pytest
from support.harness import CONFIGURATIONS, check, configure, register

SEEDS = range(int(os.environ.get("JOINSHUFFLE_SEEDS", len(CONFIGURATIONS))))
# Each has a type, a wider one, and values of both.
LEAVES = [
    (pa.int8(), pa.int64(), [-128, -1, 0, 1, 127]),
    (pa.uint8(), pa.uint64(), [0, 255]),
    (pa.float32(), pa.float64(), [-1.5, 0.0, 2.25]),
    (pa.string(), pa.large_string(), ["", "a", "a\0", "a\0b", "a\1", "é"]),
    (pa.decimal128(5, 2), pa.decimal128(30, 2), [Decimal("-0.01"), Decimal("2.56")]),
    (pa.bool_(), pa.bool_(), [False, True]),
    (pa.date32(), pa.date32(), [dt.date(1969, 1, 1), dt.date(2020, 1, 1)]),
]
KEYED = [
    "SELECT a.id, b.id FROM a {join} JOIN b ON a.k {equal} b.k",
    "SELECT a.id, b.id FROM a {join} JOIN b ON a.k {compare} b.k AND a.n = b.n",
    "SELECT k, n, a.id FROM a {join} JOIN b USING (k, n)",
    "SELECT k, COUNT(*), MIN(id) FROM a GROUP BY k",
    "SELECT n, MIN(k), MAX(k), COUNT(DISTINCT k) FROM a GROUP BY n",
    "SELECT k FROM a {operation} SELECT k FROM b",
    "SELECT id, RANK() OVER (ORDER BY k {direction}), SUM(id) OVER (PARTITION BY k) FROM a",
    "SELECT id FROM a ORDER BY k {direction}, id LIMIT 17",
    "SELECT id, (SELECT COUNT(*) FROM b WHERE b.k {compare} a.k) FROM a",
]
UNNESTED = [
    "SELECT id, unnest(l), unnest({series}) FROM a",
    "SELECT id, x, o, l[n], l[n:] FROM a {side} JOIN UNNEST(l) WITH ORDINALITY v(x, o) ON TRUE",
    "SELECT id, x FROM a {side} JOIN {series} v(x) ON TRUE",
    "SELECT a.id, b.id FROM a, UNNEST(l) v(x) JOIN b ON x = b.k",
    "SELECT id, list_contains(l, k), (SELECT MAX(x) FROM UNNEST(l) v(x) WHERE x {compare} k) FROM a",
]


def random_kind(rng, depth):
    """Returns a type, a wider one, and a function that makes a value."""
    if not depth:
        narrow, wide, choices = rng.choice(LEAVES)
        return narrow, wide, nullable(rng, lambda: rng.choice(choices))
    if rng.random() < 0.5:
        narrow, wide, item = random_kind(rng, rng.randrange(depth))
        return pa.list_(narrow), pa.large_list(wide), lists_of(rng, item)
    fields = {name: random_kind(rng, rng.randrange(depth)) for name in "xy"}
    narrow, wide = (pa.struct({name: field[side] for name, field in fields.items()}) for side in (0, 1))
    return narrow, wide, nullable(rng, lambda: {name: field[2]() for name, field in fields.items()})


def nullable(rng, make):
    return lambda: None if rng.random() < 0.15 else make()


def lists_of(rng, item):
    return nullable(rng, lambda: [item() for _ in range(rng.randrange(4))])


def random_tables(rng):
    narrow, wide, make = random_kind(rng, rng.randint(1, 3))
    keys = [make() for _ in range(25)]

    def table(count, kind):
        columns = {"id": range(count), "n": [rng.randint(-2, 3) for _ in range(count)]}
        return pa.table(columns | {"k": pa.array(rng.choices(keys, k=count), kind)})

    lists = lists_of(rng, lambda: rng.choice(keys))
    a = table(130, narrow).append_column("l", pa.array([lists() for _ in range(130)], pa.list_(narrow)))
    return {"a": a.slice(3), "b": table(20, wide)}


def random_words(rng):
    start = f"DATE '2020-01-{rng.randint(28, 31)}'"
    step = rng.choice(["INTERVAL 1 MONTH", "INTERVAL '-1 month -2 days'", "INTERVAL '9 days 5 hours'"])
    bounds = rng.choice(
        ["n", f"n, id % 7, {rng.choice([-2, 1, 3])}", f"{start}, {start} + CAST(n * 30 AS INT), {step}"]
    )
    choices = {
        "join": ["INNER", "LEFT", "RIGHT", "FULL"],
        "side": ["INNER", "LEFT"],
        "equal": ["=", "IS NOT DISTINCT FROM"],
        "compare": ["<", "<=", ">", "<>", "="],
        "operation": ["UNION", "INTERSECT", "EXCEPT"],
        "direction": ["ASC", "DESC", "NULLS FIRST", "DESC NULLS FIRST"],
        "series": [f"range({bounds})", f"generate_series({bounds})"],
    }
    return {name: rng.choice(words) for name, words in choices.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_nested_queries(session, seed):
    rng = random.Random(seed)
    tables = random_tables(rng)
    partitions, settings = list(CONFIGURATIONS.values())[seed % len(CONFIGURATIONS)]
    register(session, tables, partitions=partitions)
    configure(session, settings)
    for template in [*rng.sample(KEYED, 4), *rng.sample(UNNESTED, 2)]:
        check(session, tables, template.format(**random_words(rng)), ordered="LIMIT" in template)
