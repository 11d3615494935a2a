"""Fixed costs and scaling: a small join, a new process, threads against processes, data size, and a large graph."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa
from common import best_seconds, cluster
from workloads import shape_queries, shape_tables, tpch_queries, tpch_tables

import joinshuffle as js

FIRST_ANSWER = """
import sys, time, pandas as pd, joinshuffle as js
session = js.connect()
session.register("t", pd.DataFrame({"k": [1, 2, 2], "s": ["a", "b", "c"]}))
session.sql("SELECT a.s, COUNT(*) FROM t a JOIN t b USING (k) GROUP BY 1").to_pandas()
print(time.time() - float(sys.argv[1]))
"""


def register(session, tables):
    for name, source in tables.items():
        session.register(name, source)


def small_join(session):
    register(session, {"l": pa.table({"k": np.arange(10_000) % 1000}), "r": pa.table({"k": np.arange(1000)})})
    sql = "SELECT COUNT(*) FROM l JOIN r USING (k)"
    times = [best_seconds({"": lambda: session.sql(sql).to_arrow()}, rounds=1)[""] for _ in range(31)]
    print(f"a small join on a warm cluster: {1000 * statistics.median(times):.0f} ms (median)")


def large_graph(session, partitions):
    folder = shape_tables()["facts"]
    session.register("wide", folder, partitions=partitions)
    hint = f"/*+ SET_VAR(exec.shuffle_partitions={partitions}) */"
    frame = session.sql(f"SELECT {hint} a.v FROM wide a JOIN [shuffle] wide b USING (many)")
    frame.explain()  # reads the statistics
    start = time.perf_counter()
    tasks = len(frame.to_dask().__dask_graph__())
    print(f"{partitions:,} by {partitions:,} partitions: {tasks:,} tasks in {time.perf_counter() - start:.1f} s")


def growth(session, queries):
    totals = {}
    for scale in (1, 10):
        register(session, tpch_tables(scale, floats=True))
        runs = {name: lambda sql=sql: session.sql(sql).to_arrow() for name, sql in queries.items()}
        totals[scale] = sum(best_seconds(runs, rounds=2).values())
    print(f"TPC-H at scale 10 takes {totals[10] / totals[1]:.1f} x its time at scale 1")


def threads_against_processes():
    with cluster(workers=1, threads=2, memory="12GiB") as one, cluster() as two:
        sessions = {"threads": js.connect(one), "processes": js.connect(two)}
        for session in sessions.values():
            register(session, shape_tables())
        runs = {
            name: lambda session=session: [session.sql(sql).to_arrow() for sql in shape_queries().values()]
            for name, session in sessions.items()
        }
        seconds = best_seconds(runs, rounds=2)
    print(
        f"one worker with two threads takes {seconds['threads'] / seconds['processes']:.2f} x the time of two workers"
    )


def new_process():
    with tempfile.TemporaryDirectory() as cache:
        for state in ("on first use", "with kernels cached"):
            command = [sys.executable, "-c", FIRST_ANSWER, str(time.time())]
            seconds = float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}))
            print(f"a new process has its first answer {state} in {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", help="a folder with TPC-H's q01.sql to q22.sql (default: DuckDB's extension)")
    texts = tpch_queries(parser.parse_args().queries)
    new_process()
    with cluster() as client, js.connect(client) as warm:
        small_join(warm)
        growth(warm, texts)
        large_graph(warm, 500)
        large_graph(warm, 5000)
    threads_against_processes()
