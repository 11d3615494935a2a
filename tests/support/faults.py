"""Ways to disturb a query at a chosen moment, and to see that it leaves nothing behind."""

import contextlib
import gc
import os
import time
from pathlib import Path

from distributed import Worker

from joinshuffle.execution.driver.submissions import Submissions
from joinshuffle.execution.exchange.depot import Depot
from joinshuffle.execution.memory.account import Account
from support.harness import local_cluster


def after_graph(monkeypatch, number, action, delay=0.03):
    """Call `action` a moment after the n-th graph from now has been submitted. The list returned counts the graphs."""
    calls, submit = [], Submissions._submit

    def counted(*args):
        submit(*args)
        calls.append(None)
        if len(calls) == number:
            time.sleep(delay)
            action()

    monkeypatch.setattr(Submissions, "_submit", counted)
    return calls


class Pool:
    """Workers in this process, which come and go in a few milliseconds."""

    def __init__(self, client):
        self.client, self.workers = client, []

    def add(self, threads=1):
        async def start():
            address = self.client.scheduler.address
            return await Worker(
                address, nthreads=threads, memory_limit=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"
            )

        self.workers.append(self.client.sync(start))
        return self.workers[-1]

    def crash(self, position=0):
        """The worker leaves with all that it holds, and tells nobody beforehand."""
        self.client.sync(self.workers.pop(position).close, executor_wait=False)

    def retire(self, position=0):
        worker = self.workers.pop(position)
        assert self.client.retire_workers([worker.address])
        self.client.sync(worker.finished)


@contextlib.contextmanager
def pool_of(count):
    with local_cluster(workers=0, processes=False, protocol="tcp://") as client:
        pool = Pool(client)
        try:
            for _ in range(count):
                pool.add()
            yield pool
        finally:
            while pool.workers:
                pool.crash()


def open_files():
    """Those without a name too, which psutil leaves out."""
    paths = []
    for descriptor in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(FileNotFoundError):
            paths.append(os.readlink(descriptor))
    return [path for path in paths if path.startswith("/")]


def assert_nothing_left(client, collect=False):
    def on_worker(dask_worker):
        if collect:
            gc.collect()
        spills = [path for path in open_files() if path.startswith(dask_worker.local_directory + "/")]
        keys = [key for key in dask_worker.state.tasks if not str(key).startswith("table-")]
        return [*keys, *spills, *Depot.of(dask_worker)._shelves, *filter(None, [Account.of(dask_worker).used])]

    def on_scheduler(dask_scheduler):
        return [key for key in dask_scheduler.tasks if not str(key).startswith("table-")]

    def remains():
        found = client.run(on_worker, on_error="return").values()  # a worker may be on its way out
        return [*client.run_on_scheduler(on_scheduler), *filter(None, found)]

    deadline = time.monotonic() + 50
    while left := remains():
        assert time.monotonic() < deadline, left
        time.sleep(0.1)
