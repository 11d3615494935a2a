"""Data, clusters and measurement that the benchmarks share."""

import contextlib
import os
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

DATA = Path(os.environ.get("JOINSHUFFLE_BENCH_DATA", Path.home() / ".cache/joinshuffle-benchmarks"))
MILLION = 1_000_000
MIB = 1 << 20


@contextlib.contextmanager
def cluster(workers=2, threads=1, memory="6GiB"):
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=threads, memory_limit=memory, **addresses) as made,
        Client(made, set_as_default=False) as client,
    ):
        yield client


def cached(name, write):
    """The folder DATA/name, filled once by write(folder)."""
    folder = DATA / name
    if not folder.exists():
        partial = DATA / f"{name}.{os.getpid()}"
        partial.mkdir(parents=True)
        write(partial)
        partial.rename(folder)
    return str(folder)


def generated(name, files, columns):
    """A folder of Parquet files; columns(number, rng) makes each."""

    def write(folder):
        for number in range(files):
            table = pa.table(columns(number, np.random.default_rng(number)))
            pq.write_table(table, folder / f"{number:03}.parquet", row_group_size=1 << 17)

    return cached(name, write)


def sparse(ids):
    """Distinct keys that are far apart, so that no engine can index them directly."""
    return ids * 2654435761 % 2**61


def best_seconds(runs, rounds=3):
    """The best time of each function in the dict `runs`. They take turns, so that noise falls on all alike."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


@contextlib.contextmanager
def peak_memory(pids):
    """Gives a dict that ends up with the largest resident size of each process, sampled every 20 ms."""
    processes, peaks, done = [psutil.Process(pid) for pid in pids], dict.fromkeys(pids, 0), threading.Event()

    def sample():
        while not done.wait(0.02):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    peaks[process.pid] = max(peaks[process.pid], process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        done.set()
        sampler.join()


def worker_pids(client):
    return list(client.run(os.getpid).values())
