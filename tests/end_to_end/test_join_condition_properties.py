"""Random joins on ORs, on open-ended ranges and on subqueries of both sides give the rows of a test of every pair."""

import os
import random

import numpy as np
import pyarrow as pa
import pytest
from support.harness import CONFIGURATIONS, check, configure, register

SEEDS = int(os.environ.get("JOINSHUFFLE_SEEDS", len(CONFIGURATIONS)))
KINDS = ("INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI", "MARK")
EQUALITIES = ["l.a = r.a", "r.b = l.b", "l.s = r.s", "l.a + 1 = r.b", "l.f = r.f", "l.b IS NOT DISTINCT FROM r.a"]
ONE_SIDED = ["l.a IS NULL", "r.b IS NULL", "l.b < 3", "r.a > 15", "l.g = 1 AND r.a = 2"]
FURTHER = ["l.g = r.g", "l.b <> r.a", "l.g > 0", "r.g < 2", "l.s < r.s"]
LOWER = [
    "{x}.a >= {y}.a",
    "{y}.a < {x}.a",
    "({y}.a IS NULL OR {y}.a <= {x}.a)",
    "{x}.a >= COALESCE({y}.a, -1)",
    "({x}.b > {y}.a OR {x}.b IS NULL OR {y}.g = 2)",
    "({x}.s >= {y}.s OR {y}.s IS NULL)",
]
UPPER = [
    "({x}.a <= {y}.b OR {y}.b IS NULL)",
    "({y}.b IS NULL OR {y}.b > {x}.a)",
    "{x}.a < COALESCE({y}.b, 999)",
    "{x}.a <= COALESCE({y}.b, {x}.a)",
    "COALESCE({x}.a < {y}.b, TRUE)",
    "({x}.f < {y}.f OR {y}.f IS NULL OR {x}.g IS NULL)",
]
SUBQUERIES = [
    "EXISTS (SELECT 1 FROM m WHERE m.a = l.a AND m.g = r.g)",
    "NOT EXISTS (SELECT 1 FROM m WHERE m.a > l.b AND m.b = r.b)",
    "l.a IN (SELECT m.a FROM m WHERE m.g = r.g)",
    "l.g NOT IN (SELECT m.g FROM m WHERE m.s = r.s)",
    "(SELECT COUNT(*) FROM m WHERE m.f = l.f AND m.a < r.a) > 1",
    "r.a < (SELECT MAX(m.a) FROM m WHERE m.g = l.g AND m.b <> r.b)",
]


def table(rng, count):
    def holes(values):
        return pa.array(values, mask=rng.random(count) < 0.15)

    made = {
        "a": holes(rng.integers(0, 20, count)),
        "b": holes(rng.integers(0, 20, count).astype(np.int32)),
        "g": holes(np.maximum(rng.integers(-9, 3, count), 0)),
        "s": holes([f"s{n}" for n in rng.integers(0, 15, count)]),
        "f": holes(rng.choice([0.0, -0.0, 1.5, 2.0, 7.0, np.nan], count)),
    }
    return pa.table(made).take(rng.integers(0, count, count))  # Whole rows repeat.


def some_range(pick):
    x, y = pick.sample("lr", 2)
    return f"{pick.choice(LOWER)} AND {pick.choice(UPPER)}".format(x=x, y=y)


def some_or(pick):
    def branch():
        keys = pick.sample(EQUALITIES, pick.choice([1, 1, 2]))
        usual = " AND ".join(keys + pick.sample(FURTHER, pick.choice([0, 0, 1])))
        nulls = "l.a = r.a OR l.a IS NULL AND r.a IS NULL"
        return pick.choice([usual] * 4 + [pick.choice(ONE_SIDED), some_range(pick), "l.a IN (r.a, r.b, 4)", nulls])

    return "(" + " OR ".join(branch() for _ in range(pick.choice([2, 2, 3]))) + ")"


def some_subquery(pick):
    return pick.choice(["{}", "{}", "({} OR l.a = r.b)"]).format(pick.choice(SUBQUERIES))


def queries(kind, on):
    """Returns the query, and one for DuckDB that needs only inner joins, since it refuses some of the others."""
    ours, theirs = "l.a, l.b, l.s, l.f", "r.a, r.g, r.s"
    pairs = f"WITH p AS MATERIALIZED (SELECT l.rowid AS x, r.rowid AS y FROM l, r WHERE {on}) SELECT"
    if kind == "MARK":
        marked = f"SELECT {ours}, EXISTS (SELECT 1 FROM r WHERE {on}) FROM l"
        return marked, f"{pairs} {ours}, l.rowid IN (SELECT x FROM p) FROM l"
    if kind in ("SEMI", "ANTI"):
        return f"SELECT {ours} FROM l {kind} JOIN r ON {on}", f"{pairs} {ours} FROM l {kind} JOIN p ON x = l.rowid"
    first, second = ("LEFT" if kind in ("LEFT", "FULL") else "INNER"), kind
    through = f"l {first} JOIN p ON x = l.rowid {second} JOIN r ON y = r.rowid"
    return f"SELECT {ours}, {theirs} FROM l {kind} JOIN r ON {on}", f"{pairs} {ours}, {theirs} FROM {through}"


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("form", [some_or, some_range, some_subquery])
def test_random_conditions(session, form, seed):
    rng, pick = np.random.default_rng(seed), random.Random(seed)
    tables = {"l": table(rng, 130), "r": table(rng, 150), "m": table(rng, 20)}
    partitions, settings = list(CONFIGURATIONS.values())[seed % len(CONFIGURATIONS)]
    register(session, tables, partitions=partitions)
    configure(session, settings)
    for number in range(3):
        beside = pick.choice([[], [], ["l.g = r.g"], [pick.choice(FURTHER)], ["(l.s = r.s OR r.s IS NULL)"]])
        kind = KINDS[(3 * seed + number + seed // len(CONFIGURATIONS)) % len(KINDS)]
        check(session, tables, *queries(kind, " AND ".join([*beside, form(pick)])))
