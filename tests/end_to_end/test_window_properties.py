"""Random window functions and frames against DuckDB. JOINSHUFFLE_SEEDS tries more."""

import os
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.harness import check, configure, register

TINY = {"planner.memory.max_query_memory_per_node": "1MiB"}
# Each has the rows of its table. A tiny budget cuts a partition into blocks, and fixed partitions spread it.
CONFIGURATIONS = {
    "whole": (300, {}),
    "spread": (300, {"exec.shuffle_partitions": 5}),
    "blocks": (6000, {"exec.shuffle_partitions": 1, **TINY}),
    "spread blocks": (9000, {"exec.shuffle_partitions": 3, **TINY}),
}
NUMBERS = ["whole", "real", "money", "huge", "rare"]
VALUES = [*NUMBERS, "word", "day", "flag"]


def table(size, seed):
    rng = np.random.default_rng(seed)

    def holes(values, kind=None, share=0.1):
        return pa.array(values, kind, mask=rng.random(size) < share)

    return pa.table(
        {
            "id": rng.permutation(size),
            "few": holes(rng.choice([1, 1, 1, 1, 2, 3], size)),
            "many": holes(rng.integers(0, size // 4, size)),
            "whole": holes(rng.integers(-size // 9, size // 9, size), pa.int16()),
            "real": holes(rng.integers(-400, 400, size) / 4),
            "money": holes([Decimal(int(n)).scaleb(-2) for n in rng.integers(-999, 999, size)], pa.decimal128(9, 2)),
            "huge": holes(rng.integers(-(2**62), 2**62, size)),
            "rare": holes(rng.integers(0, 9, size), share=0.995),
            "word": holes(rng.choice(["", "a", "ab", "é", "z" * 300], size, p=[0.3, 0.3, 0.2, 0.19, 0.01]).tolist()),
            "day": holes(np.datetime64("2024-01-01") + rng.integers(0, 200, size)),
            "flag": holes(rng.random(size) < 0.9),
        }
    )


def random_frame(rng, unit, distances):
    ends = [(-1, "UNBOUNDED PRECEDING")] * 2 + [(0, "CURRENT ROW")] * 2 + [(1, "UNBOUNDED FOLLOWING")]
    ends += [(side, f"{rng.choice(distances)} {word}") for side, word in [(-1, "PRECEDING"), (1, "FOLLOWING")] * 2]
    while True:
        (side, start), (other, end) = rng.choice(ends), rng.choice(ends)
        if side <= other and start != "UNBOUNDED FOLLOWING" and end != "UNBOUNDED PRECEDING":
            return f"{unit} BETWEEN {start} AND {end}"


def random_aggregate(rng):
    number, value = rng.choice(NUMBERS), rng.choice(VALUES)
    calls = ["COUNT(*)", f"COUNT({value})", f"SUM({number})", f"SUM({number})", f"MIN({value})", f"MAX({value})"]
    calls += [f"COUNT(DISTINCT {value})", f"QUANTILE_DISC({value}, 0.25)", "MEDIAN(real)"]
    call = rng.choice([*calls, "AVG(real)", "VAR_POP(real)", "BOOL_AND(flag)"])
    return call + rng.choice(["", "", "", " FILTER (WHERE whole > 0)"])


def random_pick(rng):
    value, nulls = rng.choice(VALUES), rng.choice(["", " IGNORE NULLS"])
    nth = f"NTH_VALUE({value}, {rng.choice([1, 2, 700])}{nulls})"
    return rng.choice([f"FIRST_VALUE({value}{nulls})", f"LAST_VALUE({value}{nulls})", nth])


def random_shift(rng):
    value, distance = rng.choice(VALUES), rng.choice(["", "", ", 1", ", 3", ", -2", ", 0", ", 900", ", few - 2"])
    default = f", {value}" if distance and rng.random() < 0.3 else ""
    return f"{rng.choice(['LAG', 'LEAD'])}({value}{distance}{default}{rng.choice(['', ' IGNORE NULLS'])})"


def random_window(rng):
    """A call that tells tied rows apart gets an order without ties, since DuckDB's choice among them is its own."""
    partition = rng.choice(["", "PARTITION BY few", "PARTITION BY many", "PARTITION BY word, flag"])
    key = rng.choice(["whole", "real", "money", "day", "word", "few"])
    order = f"ORDER BY {key}{rng.choice(['', ' DESC'])}{rng.choice(['', ' NULLS FIRST'])}"
    distances = {"day": ["INTERVAL 3 DAY", "INTERVAL 1 MONTH", "0"], "word": [], "whole": [0, 2, 500]}.get(key, [1, 40])
    rows = f"{order}, id {random_frame(rng, 'ROWS', [0, 1, 1, 4, 1500])}"
    peers = [order, "", f"{order} {random_frame(rng, 'GROUPS', [0, 1, 30])}"]
    peers += [f"{order} {random_frame(rng, 'RANGE', distances)}"] * 2 if distances else []
    call, rest = rng.choice(
        [
            (rng.choice(["RANK()", "DENSE_RANK()", "PERCENT_RANK()", "CUME_DIST()"]), rng.choice([order, order, ""])),
            (rng.choice(["ROW_NUMBER()", "NTILE(7)", "NTILE(5000)"]), f"{order}, id"),
            (random_shift(rng), f"{order}, id"),
            (random_pick(rng), rng.choice([rows, f"{order}, id"])),
            (random_aggregate(rng), rows),
            (random_aggregate(rng), rng.choice(peers)),
            (random_aggregate(rng), rng.choice(peers)),
        ]
    )
    return f"{call} OVER ({partition} {rest})"


@pytest.mark.parametrize("seed", range(int(os.environ.get("JOINSHUFFLE_SEEDS", 3))))
@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_random_windows(session, configuration, seed):
    size, settings = CONFIGURATIONS[configuration]
    rng, tables = random.Random(f"{configuration} {seed}"), {"t": table(size, seed)}
    register(session, tables, partitions=3)
    configure(session, settings)
    for _ in range(5):
        check(session, tables, f"SELECT id, {random_window(rng)}, {random_window(rng)} FROM t")


def test_a_tally_follows_frames_that_move_back(session):
    """A month before 31 March at 01:00 is earlier than a month before 30 March at 23:00."""
    moments = np.datetime64("2024-03-25", "s") + np.arange(400) * 4 * 3600 - 40 * 86400
    tables = {"t": table(400, 0).append_column("moment", pa.array(moments))}
    register(session, tables, partitions=3)
    configure(session, CONFIGURATIONS["blocks"][1])
    over = "OVER (PARTITION BY flag ORDER BY moment RANGE BETWEEN INTERVAL 1 MONTH PRECEDING AND CURRENT ROW)"
    got = session.sql(
        f"SELECT MEDIAN(real) {over}, COUNT(DISTINCT many) {over}, LIST(real) {over}, LIST(many) {over} FROM t"
    )
    for median, count, reals, numbers in zip(*(column.to_pylist() for column in got.to_arrow().columns), strict=True):
        present = [real for real in reals if real is not None]
        assert (median, count) == (np.median(present) if present else None, len(set(numbers) - {None}))


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_random_top_rows(session, configuration):
    size, settings = CONFIGURATIONS[configuration]
    rng, tables = random.Random(configuration), {"t": table(size, 0)}
    register(session, tables, partitions=3)
    configure(session, settings)
    for function, ties in [("ROW_NUMBER", ", id"), ("RANK", "")] * 3:
        over = f"PARTITION BY {rng.choice(['few', 'many', 'word, flag'])} ORDER BY {rng.choice(VALUES)} DESC{ties}"
        test = rng.choice(["= 1", "<= 3", "< 3", "IN (2, 5)", "<= 2.5"])
        sql = f"SELECT id, {function}() OVER ({over}) AS n FROM t QUALIFY n {test}"
        assert "PhysicalPartitionTopN[LOCAL]" in str(session.sql(sql).explain())
        check(session, tables, sql)
