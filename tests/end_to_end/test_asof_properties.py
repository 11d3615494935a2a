"""Random ASOF joins against their definition, under every strategy and budget. JOINSHUFFLE_SEEDS tries more."""

import os
import random

import numpy as np
import pyarrow as pa
import pytest
from support.harness import CONFIGURATIONS, assert_same_rows, configure, duck, register, rows

from joinshuffle.optimizer.physical import time_splitting

KINDS = ["", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"]
KEYS = ["TRUE", "l.k = r.k", "l.k <=> r.k", "r.s = l.s AND l.k = r.k"]
TIMES = ["{}.t", "{}.t", "{}.t / 2", "{}.t::VARCHAR", "{}.t::DECIMAL(30, 2)", "DATE '2024-01-01' + {}.t::INT"]
FURTHER = ["l.v > 1", "r.v <> 2", "l.v <> r.v", "l.v + r.v = 7", "l.t - r.t < 3", "ABS(r.t - l.t) <= l.v", "FALSE"]
FILTERS = ["TRUE", "TRUE", "l.v > 0", "l.k = 1", "l.k IS NULL"]


def side(rng, count):
    def holes(values):
        return pa.array(values, mask=rng.random(count) < 0.07)

    keys = np.where(rng.random(count) < 0.6, 1, rng.integers(0, 5, count))
    columns = {"k": keys, "s": rng.choice(["a", "b"], count), "t": rng.integers(0, 40, count)}
    columns["v"] = rng.integers(0, 5, count)
    return pa.table({"id": rng.permutation(count), **{name: holes(values) for name, values in columns.items()}})


def by_definition(kind, on, time, operator):
    """The same join without ASOF, which DuckDB lacks for some conditions. Of tied rows, the greatest id matches."""
    nearest = f"""SELECT l.id AS l_id, r.id AS r_id FROM l JOIN r ON {on.replace("<=>", "IS NOT DISTINCT FROM")}
        QUALIFY ROW_NUMBER() OVER (PARTITION BY l.id ORDER BY {time} {"DESC" * (">" in operator)}, r.id DESC) = 1"""
    if kind in ("SEMI", "ANTI"):
        return f"l {kind} JOIN ({nearest}) ON l.id = l_id"
    return f"l LEFT JOIN ({nearest}) ON l.id = l_id {kind} JOIN r ON r.id = r_id"


@pytest.mark.parametrize("seed", range(int(os.environ.get("JOINSHUFFLE_SEEDS", 1))))
@pytest.mark.parametrize("configuration", [*CONFIGURATIONS, "by time"])
def test_random_asof_joins(session, monkeypatch, configuration, seed):
    pick, rng = random.Random(f"{configuration} {seed}"), np.random.default_rng(seed)
    tables = {"l": side(rng, 150), "r": side(rng, pick.choice([0, 3, 120, 120, 120]) if seed else 120)}
    partitions, settings = CONFIGURATIONS.get(configuration, CONFIGURATIONS["shuffle"])
    if configuration == "by time":
        monkeypatch.setattr(time_splitting, "_LEAST_BYTES", 0)
        settings = settings | {"exec.shuffle_partitions": 7}
    register(session, tables, partitions=partitions)
    configure(session, settings)
    oracle = duck(tables)
    for kind in KINDS:
        time, operator = pick.choice(TIMES), pick.choice([">", ">=", "<", "<="])
        conditions = [pick.choice(KEYS), *pick.sample(FURTHER[: 6 + (seed > 0)], pick.choice([0, 0, 1, 2]))]
        conditions.append(f"{time.format('l')} {operator} {time.format('r')}")
        on, where = " AND ".join(pick.sample(conditions, len(conditions))), pick.choice(FILTERS)
        selected = "l.id" if kind in ("SEMI", "ANTI") else "l.id, r.id"
        sql = f"SELECT {selected} FROM l ASOF {kind} JOIN r ON {on} WHERE {where}"
        plain = f"SELECT {selected} FROM {by_definition(kind, on, time.format('r'), operator)} WHERE {where}"
        assert_same_rows(rows(session.sql(sql).to_arrow()), oracle.sql(plain).fetchall(), note=sql)
