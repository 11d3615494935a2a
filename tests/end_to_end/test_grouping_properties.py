"""Random grouping sets, aggregates and set operations against DuckDB. JOINSHUFFLE_SEEDS tries more."""

import os
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.harness import CONFIGURATIONS, check, configure, register

SEEDS = range(int(os.environ.get("JOINSHUFFLE_SEEDS", 1)))
KEYS = ["few", "word", "flag", "whole % 3", "real"]
NUMBERS = ["whole", "real", "money"]
VALUES = [*NUMBERS, "word", "day", "flag", "wide"]


def table(rng, size):
    def holes(values, kind=None):
        return pa.array(values, kind, mask=rng.random(size) < 0.15)

    cents = rng.integers(-999, 999, size).tolist()
    return pa.table(
        {
            "id": rng.permutation(size),
            "few": holes(rng.choice([1, 1, 1, 2, 3], size)),
            "whole": holes(rng.integers(-20, 20, size), pa.int16()),
            "real": holes(rng.integers(-3, 3, size) / 4),
            "money": holes([Decimal(n).scaleb(-2) for n in cents], pa.decimal128(9, 2)),
            "wide": holes([Decimal(n * 10**20) for n in cents], pa.decimal128(30, 1)),
            "word": holes(rng.choice(["", "a", "ab", "é", "z" * 300], size).tolist(), pa.string()),
            "day": holes(np.datetime64("2024-01-01") + rng.integers(0, 200, size)),
            "flag": holes(rng.random(size) < 0.7),
        }
    )


def random_order(rng, value):
    return f"{value}{rng.choice(['', ' DESC'])}{rng.choice(['', ' NULLS FIRST'])}"


def random_aggregate(rng):
    """Returns a call, and the same with the order by value spelled out, since DuckDB's choice among ties is its own."""
    number, other, value, key = rng.choice(NUMBERS), rng.choice(NUMBERS), rng.choice(VALUES), rng.choice(VALUES)
    distinct, order = rng.choice(["", "", "DISTINCT "]), random_order(rng, key)
    fraction = rng.choice([0, 0.1, 0.25, 0.55, 1, -0.3])
    extreme, direction = rng.choice([("ARG_MIN", ""), ("ARG_MAX", " DESC")])
    present = f"CASE WHEN {key} IS NOT NULL THEN {value} END"
    call, *spelled = rng.choice(
        [
            ["COUNT(*)"],
            [f"{rng.choice(['COUNT', 'SUM', 'AVG', 'MAX'])}({distinct}{number})"],
            [f"{rng.choice(['COVAR_POP', 'COVAR_SAMP', 'CORR'])}({distinct}{number}, {other})"],
            [f"MEDIAN({distinct}{rng.choice([*NUMBERS, 'word', 'day'])})"],
            [f"QUANTILE_CONT({distinct}{number}, {fraction})"],
            [f"QUANTILE_DISC({distinct}{value}, {fraction})"],
            [f"PERCENTILE_DISC({abs(fraction)}) WITHIN GROUP (ORDER BY {random_order(rng, number)})"],
            [f"MODE({value})", f"MODE({value} ORDER BY {value})"],
            [f"APPROX_COUNT_DISTINCT({value})", f"COUNT(DISTINCT {value})"],
            [f"{extreme}({value}, {key})", f"ANY_VALUE({present} ORDER BY {key}{direction}, {value})"],
            [f"LIST({distinct}{value})", f"LIST({distinct}{value} ORDER BY {value})"],
            [f"LIST(DISTINCT {key} ORDER BY {order})"],
            [f"STRING_AGG({distinct}{number}, '|')", f"STRING_AGG({distinct}{number}, '|' ORDER BY {number})"],
            *(
                [f"{name}({value} ORDER BY {order})", f"{name}({value} ORDER BY {order}, {value})"]
                for name in ("LIST", "STRING_AGG", "FIRST", "ANY_VALUE")
            ),
            [f"LAST({value} ORDER BY {order}, id)"],
        ]
    )
    where = rng.choice(["", "", " FILTER (WHERE whole > 9)"])
    return call + where, (spelled or [call])[0] + where


def random_sets(rng, keys, depth=0):
    def item():
        return f"({', '.join(rng.sample(keys, rng.randint(1, 2)))})"

    forms = [item(), "()", f"ROLLUP ({item()}, {item()})", f"CUBE ({item()}, {item()})"]
    if depth < 2 and rng.random() < 0.4:
        return f"GROUPING SETS ({random_sets(rng, keys, depth + 1)}, {random_sets(rng, keys, depth + 1)})"
    return rng.choice(forms)


def random_grouping(rng):
    keys = rng.sample(KEYS, 2)
    listed = ", ".join(keys)
    sets = rng.choice(
        [listed, f"{keys[0]}, ROLLUP ({keys[1]})", f"GROUPING SETS (({listed}), {random_sets(rng, keys)})"]
    )
    where = rng.choice(["TRUE", "TRUE", "id < 40", "id % 2 = 5"])
    calls = zip(*(random_aggregate(rng) for _ in range(3)), strict=True)
    return [f"SELECT {listed}, GROUPING({listed}), {', '.join(c)} FROM t WHERE {where} GROUP BY {sets}" for c in calls]


def random_correlation(rng):
    rows = f"FROM t WHERE t.few {rng.choice(['=', '<'])} o.few {rng.choice(['', 'GROUP BY ROLLUP (flag)'])}"
    return [f"SELECT o.id, s.* FROM t o, (SELECT {call} {rows}) s WHERE o.id < 9" for call in random_aggregate(rng)]


def random_set_operation(rng):
    columns = rng.sample(["few", "word", "flag", "real"], rng.randint(1, 3))
    sides = [f"SELECT {', '.join(columns)} FROM t WHERE id % {rng.randint(1, 4)} = 0" for _ in range(3)]
    last = f"UNION {rng.choice(['', 'ALL'])} BY NAME SELECT day, {columns[-1]} FROM t WHERE id < 9"
    first, second = (rng.choice(["INTERSECT ALL", "EXCEPT ALL"]) for _ in range(2))
    return [f"{sides[0]} {first} {sides[1]} {second} {sides[2]} {rng.choice(['', last])}"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("configuration", ["auto", "shuffle", "tiny tables", "sorting"])
def test_random_queries(session, configuration, seed):
    partitions, settings = CONFIGURATIONS[configuration]
    rng, tables = random.Random(f"{configuration} {seed}"), {"t": table(np.random.default_rng(seed), 200)}
    register(session, tables, partitions=partitions)
    configure(session, settings)
    for make in [random_grouping] * 4 + [random_correlation, random_set_operation]:
        check(session, tables, *make(rng))
