"""joinshuffle beside Dask DataFrame, DuckDB and Polars, on the same cores, taking turns at each query.

Each engine lives in a process of its own, so that its memory is its own. That includes what earlier queries left
resident. Answers are checked against DuckDB's.
"""

import argparse
import contextlib
import logging
import multiprocessing
import os
import time
from pathlib import Path

import pandas as pd
import psutil
from answers import agree, rows
from common import MIB, cluster, peak_memory
from workloads import shape_queries, shape_tables, tpcds_queries, tpcds_tables, tpch_queries, tpch_tables

CORES = 2
ENGINES = ["DuckDB", "joinshuffle", "Polars", "Dask DataFrame"]


def open_engine(engine, tables, started):
    """Gives run(name, sql), which gives the answer, or None if the engine ran out of memory."""
    if engine == "DuckDB":
        import duckdb

        connection = duckdb.connect(config={"threads": CORES})
        connection.sql("SET parquet_metadata_cache = true")  # joinshuffle keeps footers too
        connection.sql("SET enable_progress_bar = false")
        for name, folder in tables.items():
            connection.read_parquet(f"{folder}/*.parquet").create_view(name)
        return lambda _, sql: connection.sql(sql).to_arrow_table()
    if engine == "Polars":
        os.environ["POLARS_MAX_THREADS"] = str(CORES)
        import polars

        context = polars.SQLContext(
            {name: polars.scan_parquet(f"{folder}/*.parquet") for name, folder in tables.items()}
        )
        return lambda _, sql: context.execute(sql).collect().to_arrow()
    client = started.enter_context(cluster(workers=CORES))
    if engine == "joinshuffle":
        import joinshuffle as js

        session = started.enter_context(js.connect(client))
        for name, folder in tables.items():
            session.register(name, folder)
        return lambda _, sql: session.sql(sql).to_arrow()
    import dask.dataframe as dd
    from dask_queries import QUERIES
    from distributed import KilledWorker

    logging.getLogger("distributed.shuffle").setLevel(logging.ERROR)  # the scheduler is in this process
    started.enter_context(client.as_current())

    def run(name, _):
        try:
            return QUERIES[name](lambda table: dd.read_parquet(tables[table])).compute()
        except KilledWorker:
            return None

    return run


def serve(engine, tables, pipe):
    with contextlib.ExitStack() as started:
        run = open_engine(engine, tables, started)
        pipe.send("ready")
        for query in iter(pipe.recv, None):
            start = time.perf_counter()
            answer = run(*query)
            seconds = time.perf_counter() - start
            pipe.send((seconds, None if answer is None else rows(answer)))


def measure(tables, queries, engines, rounds):
    """Yields a record for each query and engine: its best time, and the peak resident memory of all its processes."""
    spawn, servers = multiprocessing.get_context("spawn"), {}
    try:
        for engine in engines:
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=serve, args=(engine, tables, theirs))
            process.start()
            theirs.close()
            servers[engine] = process, ours
            ours.recv()
        for name, sql in queries.items():
            for engine, (process, pipe) in servers.items():
                family = [process.pid, *(child.pid for child in psutil.Process(process.pid).children(recursive=True))]
                with peak_memory(family) as peaks:
                    runs = [(pipe.send((name, sql)), pipe.recv())[1] for _ in range(rounds)]
                if any(answer is None for _, answer in runs):
                    continue
                answer = runs[0][1]
                if engine == "DuckDB":
                    expected = answer
                # TPC-H 15 compares two sums of doubles for equality, and TPC-DS cuts its results among ties.
                is_defined = name != "q15" and not name.startswith("ds ")
                if not (agree(answer, expected) if is_defined else name == "q15" or len(answer) == len(expected)):
                    raise SystemExit(f"{engine} and DuckDB disagree on {name}: {answer[:2]}, {expected[:2]}")
                best, peak = min(seconds for seconds, _ in runs), sum(peaks.values()) / MIB
                print(f"{name:10}{engine:15}{best:7.2f} s{peak:7.0f} MiB", flush=True)
                yield name, engine, best, peak
    finally:
        for process, pipe in servers.values():
            with contextlib.suppress(BrokenPipeError):  # it died, and has said why
                pipe.send(None)
            process.join()


def draw(results, file):
    from matplotlib.figure import Figure

    suites = results.groupby("suite", sort=False)
    figure = Figure(figsize=(12, 3 * len(suites)), layout="constrained")
    for (axes,), (suite, own) in zip(figure.subplots(len(suites), squeeze=False), suites, strict=True):
        table = own.pivot_table("seconds", "query", "engine", sort=False).rename(lambda name: name.removeprefix("ds "))
        table.plot.bar(ax=axes, title=suite, ylabel="seconds", xlabel="", width=0.8, logy=True, legend=False)
        axes.tick_params("x", labelsize=7)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(ENGINES))
    figure.savefig(file, dpi=80)


def suites(options):
    """Yields the name, the tables, the queries and the engines of each suite. Polars' SQL lacks much of TPC-DS."""
    yield "joins", shape_tables(), shape_queries(), ENGINES
    queries = tpch_queries(options.queries)
    yield "TPC-H, doubles", tpch_tables(options.scale, floats=True), queries, ENGINES[:3]
    yield "TPC-H, decimals", tpch_tables(options.scale, floats=False), queries, ENGINES[:3]
    if options.tpcds:
        yield "TPC-DS", tpcds_tables(options.tpcds_scale), tpcds_queries(options.tpcds), ENGINES[:2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", help="a folder with TPC-H's q01.sql to q22.sql (default: DuckDB's extension)")
    parser.add_argument("--tpcds", help="a folder with any of TPC-DS's queries, one in each .sql file")
    parser.add_argument("--scale", type=int, default=10)
    parser.add_argument("--tpcds-scale", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()
    records = [(name, *record) for name, *suite in suites(options) for record in measure(*suite, options.rounds)]
    results = pd.DataFrame(records, columns=["suite", "query", "engine", "seconds", "peak MiB"])
    table = results.pivot_table(["seconds", "peak MiB"], ["suite", "query"], "engine", sort=False)
    totals = table["seconds"].groupby("suite", sort=False).agg(lambda times: times.sum(skipna=False))
    peaks = table["peak MiB"].groupby("suite", sort=False).max()
    summary = pd.concat({"seconds": totals, "peak MiB": peaks}, axis=1)
    text = f"{table.round(2).to_string(na_rep='')}\n\n{summary.round(1).to_string(na_rep='')}\n"
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "engines.txt").write_text(text)
    draw(results, options.output / "engines.png")
    print(text)


if __name__ == "__main__":
    main()
