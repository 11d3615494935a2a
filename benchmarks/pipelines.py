"""The steps of a nightly job on 20M rows, against DuckDB on two threads. Answers are checked against DuckDB's."""

import argparse
import math
from functools import partial

import duckdb
import numpy as np
from common import MILLION, best_seconds, cluster, generated, sparse

import joinshuffle as js

TARGET = 1.25
BY_USER = "PARTITION BY who ORDER BY time"
QUERIES = {
    "latest row per key": f"""SELECT COUNT(*), SUM(amount) FROM
        (SELECT amount FROM events QUALIFY ROW_NUMBER() OVER ({BY_USER} DESC) = 1)""",
    "running sum": f"SELECT COUNT(*), SUM(s) FROM (SELECT SUM(amount) OVER ({BY_USER}) AS s FROM events)",
    "running sum of all": "SELECT COUNT(*), SUM(s) FROM (SELECT SUM(amount) OVER (ORDER BY time) AS s FROM events)",
    "LAG": f"SELECT COUNT(d), SUM(d * d) FROM (SELECT amount - LAG(amount) OVER ({BY_USER}) AS d FROM events)",
    "moving average": """SELECT COUNT(*), SUM(a) FROM
        (SELECT AVG(amount) OVER (PARTITION BY who % 100 ORDER BY time ROWS 1000 PRECEDING) AS a FROM events)""",
    "as-of join": """SELECT COUNT(*), SUM(amount * rate) FROM events e
        ASOF JOIN rates r ON e.who = r.who AND e.time >= r.time""",
}


def timed_rows(column, number, rng):
    """A million users. The times are distinct, and in no order."""
    size = 2 * MILLION
    times = (sparse(np.arange(size) + number * size) % 2**45).astype("datetime64[us]")
    return {"who": rng.integers(0, MILLION, size), "time": times, column: rng.random(size)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=QUERIES, default=list(QUERIES))
    options = parser.parse_args()
    tables = {
        "events": generated("events", 10, partial(timed_rows, "amount")),
        "rates": generated("rates", 2, partial(timed_rows, "rate")),
    }
    duck = duckdb.connect(config={"threads": 2})
    with cluster() as client, js.connect(client) as session:
        for name, folder in tables.items():
            session.register(name, folder)
            duck.read_parquet(f"{folder}/*.parquet").create_view(name)
        engines = {
            "joinshuffle": lambda sql: session.sql(sql).to_arrow(),
            "DuckDB": lambda sql: duck.sql(sql).to_arrow_table(),
        }
        answers = {}

        def run(engine, sql):
            answers[engine] = [column[0].as_py() for column in engines[engine](sql).columns]

        for name in options.only:
            ours, theirs = best_seconds({engine: partial(run, engine, QUERIES[name]) for engine in engines}, 2).values()
            if not all(map(partial(math.isclose, rel_tol=1e-7), *answers.values())):
                raise SystemExit(f"The engines disagree on {name}: {answers}")
            print(
                f"{name:20}{ours:6.2f} s   DuckDB {theirs:6.2f} s   {ours / theirs:.2f} x (target {TARGET})", flush=True
            )


if __name__ == "__main__":
    main()
