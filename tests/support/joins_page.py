"""Queries that stop where a test wants them, and ways to read the Joins page."""

import concurrent.futures
import contextlib
import json
import threading
import time

import numpy as np
import pyarrow as pa

import joinshuffle as js
from joinshuffle.cluster.interruption import Cancelled
from joinshuffle.execution.worker.join_task import JoinTask
from joinshuffle.execution.worker.sinks import Discard
from support.harness import configure, register

SKEWED = "SELECT COUNT(*), SUM(price)\nFROM sales JOIN [shuffle] products ON sales.product = products.id"


def register_sales(session, key=lambda ids: ids, rows=200_000):
    """Half of all sales are of product 777."""
    ids, count = np.arange(rows), rows // 4
    sales = pa.table({"product": key(np.where(ids % 2, 777, ids % count))})
    products = pa.table({"id": key(ids[:count]), "price": ids[:count]})
    register(session, {"sales": sales, "products": products}, partitions=2)
    configure(session, {"exec.shuffle_partitions": 8, "planner.enable_runtime_filter": False})


def kept(session):
    """Returns the scheduler's snapshots, latest first."""

    def read(dask_scheduler):
        return json.dumps([entry.snapshot for entry in dask_scheduler.extensions["joinshuffle_history"].latest_first()])

    session._engine.history.flush()
    return json.loads(session.client.run_on_scheduler(read))


def latest_once(session, condition):
    """Returns the latest snapshot as soon as it meets the condition."""
    deadline = time.monotonic() + 50
    while not ((entries := kept(session)) and condition(entries[0])):
        assert time.monotonic() < deadline, entries[:1]
        time.sleep(0.02)
    return entries[0]


def chart(page, name, column="value", renderer=0):
    plot = f"Bokeh.documents[0].get_model_by_name('{name}')"
    return page.evaluate(f"Array.from({plot}.renderers[{renderer}].data_source.data.{column})")


class Stuck:
    """Runs a query on another thread. On workers of this process, one partition of its joins waits to be let go."""

    def __init__(self, monkeypatch, partition):
        self._go, self._ending, run = threading.Event(), None, JoinTask.run

        def held(join):
            while join._task.partition == partition and not self._go.wait(0.01):
                join._task.checkpoint()
            if join._task.partition == partition and self._ending == "failed":
                raise js.Error("The disk is full.")
            return run(join)

        monkeypatch.setattr(JoinTask, "run", held)

    @contextlib.contextmanager
    def running(self, frame):
        def checkpoint():
            if self._ending == "cancelled":
                raise Cancelled

        with concurrent.futures.ThreadPoolExecutor(1) as threads:
            self._run = threads.submit(frame._engine.run, frame._bind(), lambda run: run.finish(Discard()), checkpoint)
            try:
                yield self
            finally:
                self._go.set()

    def end(self, state="finished"):
        """Has the query end as finished, failed or cancelled, and returns its profile if it has one."""
        self._ending = state
        if state != "cancelled":
            self._go.set()
        return None if self._run.exception() and state != "finished" else self._run.result()[1]
