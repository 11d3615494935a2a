"""What Delta and Iceberg cost over plain Parquet, how fast a large table is planned, and what S3's latency costs."""

import argparse
import contextlib
import datetime as dt
import logging
import multiprocessing
import os
import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import s3fs
from common import DATA, best_seconds, cluster
from deltalake import write_deltalake
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from pyiceberg.catalog.sql import SqlCatalog
from werkzeug.serving import make_server
from workloads import tpch_queries, tpch_tables

import joinshuffle as js

DAYS, SHOPS = 500, 40
DELAY = 0.03


def kept(name, write):
    """The folder DATA/name, filled once. It is not renamed afterwards, since Iceberg records whole paths."""
    folder = DATA / name
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write(folder)
        (folder / "complete").touch()
    return folder


def catalog_in(folder):
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace_if_not_exists("iceberg")
    return catalog


def write_tpch(tables, folder):
    """Each library writes its own files, and a folder of links to them is the plain table."""
    for name, source in tables.items():
        table = None
        for file in sorted(Path(source).glob("*.parquet")):
            part = pq.read_table(file)
            part = part.cast(
                pa.schema((f.name, pa.string() if f.type == pa.string_view() else f.type) for f in part.schema)
            )
            write_deltalake(folder / "delta" / name, part, mode="append")
            table = table or catalog_in(folder).create_table(f"iceberg.{name}", part.schema)
            table.append(part)
        for kind in "delta", "iceberg":
            (plain := folder / f"plain {kind}" / name).mkdir(parents=True)
            files = sorted((folder / kind / name).rglob("*.parquet"), key=os.path.getmtime)
            for number, file in enumerate(files):
                os.link(file, plain / f"{number}.parquet")


def formats(client, scale, queries):
    tables = tpch_tables(scale, floats=False)
    folder = kept(f"tpch-{scale:g}-tables", partial(write_tpch, tables))
    for kind in "delta", "iceberg":
        with js.connect(client) as logged, js.connect(client) as plain:
            for name in tables:
                is_delta = kind == "delta"
                logged.register(
                    name, folder / kind / name if is_delta else catalog_in(folder).load_table(f"{kind}.{name}")
                )
                plain.register(name, folder / f"plain {kind}" / name)
            totals = np.zeros(2)
            for name, sql in queries.items():
                frames = {"logged": logged.sql(sql), "plain": plain.sql(sql)}
                if not frames["logged"].to_pandas().round(4).equals(frames["plain"].to_pandas().round(4)):
                    raise SystemExit(f"{kind} and its plain files disagree on {name}")
                totals += list(best_seconds({way: frame.to_arrow for way, frame in frames.items()}, 2).values())
        ours, theirs = totals
        print(
            f"TPC-H from {kind:8}{ours:6.2f} s   plain {theirs:6.2f} s   {ours / theirs:.2f} x (target 1.1)", flush=True
        )


def write_days(folder):
    """One commit adds all the files, so Iceberg has them in one manifest, of which it can skip nothing."""
    rng, size = np.random.default_rng(0), DAYS * SHOPS * 10
    days = np.datetime64("2025-01-01") + np.arange(size) // (SHOPS * 10)
    values = {f"value{number}": rng.integers(0, 1000, size) for number in range(6)}
    table = pa.table({"id": np.arange(size), "day": days, "shop": np.arange(size) // 10 % SHOPS, **values})
    write_deltalake(folder / "delta", table, partition_by=["day", "shop"])
    (folder / "files").mkdir()
    files = [str(folder / f"files/{start}.parquet") for start in range(0, size, 10)]
    for number, file in enumerate(files):
        pq.write_table(table.slice(number * 10, 10), file)
    iceberg = catalog_in(folder).create_table("iceberg.days", table.schema)
    with iceberg.update_spec() as update:
        update.add_identity("day")
    iceberg.add_files(files, check_duplicate_files=False)


def planning(client):
    folder = kept("days", write_days)
    for kind, source in ("delta", folder / "delta"), ("iceberg", catalog_in(folder).load_table("iceberg.days")):
        with js.connect(client) as session:
            start = time.perf_counter()
            session.register("t", source)
            frame = session.sql("SELECT shop, SUM(value0) FROM t WHERE day = ? GROUP BY shop", [dt.date(2025, 6, 1)])
            frame.explain()
            seconds = time.perf_counter() - start
            assert len(frame.to_arrow()) == SHOPS
        print(f"One day of {DAYS * SHOPS:,} files in {kind:8}registered and planned in {seconds:.2f} s (target 2)")


def serve(port, delay):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = DomainDispatcherApplication(create_backend_app)

    def delayed(request, respond):
        time.sleep(delay.value)
        return moto(request, respond)

    server = make_server("127.0.0.1", 0, delayed, threaded=True)
    port.put(server.server_port)
    server.serve_forever()


@contextlib.contextmanager
def object_store():
    """Gives the options for moto's S3 in a process of its own, and the seconds that it adds to each request."""
    processes = multiprocessing.get_context("spawn")
    port, delay = processes.Queue(), processes.Value("d", 0)
    server = processes.Process(target=serve, args=(port, delay))
    server.start()
    try:
        address = {"endpoint_url": f"http://127.0.0.1:{port.get()}", "client_kwargs": {"region_name": "eu-west-1"}}
        yield {"key": "dummy-key", "secret": "dummy-secret", **address}, delay
    finally:
        server.terminate()


def latency(client, sql):
    tables = tpch_tables(1, floats=False)
    folder = kept("tpch-1-tables", partial(write_tpch, tables))
    with object_store() as (options, delay):
        files = s3fs.S3FileSystem(**options)
        files.mkdir("bench")
        for kind, root in ("parquet", Path(tables["orders"]).parent), ("delta", folder / "delta"):
            with js.connect(client) as session:
                delay.value = 0
                for name in "customer", "orders", "lineitem":
                    files.put(f"{root / name}/", f"bench/{kind}/{name}", recursive=True)
                    session.register(name, f"s3://bench/{kind}/{name}", storage_options=options)

                def run(seconds, session=session):
                    delay.value = seconds
                    session.sql(sql).to_arrow()

                near, far = best_seconds({seconds: partial(run, seconds) for seconds in (0, DELAY)}).values()
            print(f"TPC-H 3 from {kind:8}on S3 {near:.2f} s   30 ms away {far:.2f} s   {far / near:.2f} x (target 2)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", help="a folder with q01.sql to q22.sql")
    parser.add_argument("--scale", type=float, default=1, help="of TPC-H from Delta and Iceberg")
    parser.add_argument("--only", nargs="+", choices=(parts := ["formats", "planning", "latency"]), default=parts)
    options = parser.parse_args()
    queries = tpch_queries(options.queries)
    with cluster() as client:
        runs = {
            "formats": partial(formats, client, options.scale, queries),
            "planning": partial(planning, client),
            "latency": partial(latency, client, queries["q3"]),
        }
        for name in options.only:
            runs[name]()


if __name__ == "__main__":
    main()
