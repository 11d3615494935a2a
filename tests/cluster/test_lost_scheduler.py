"""A scheduler that is lost, and a client that cannot be waited for, each give one clear error."""

import asyncio
import contextlib
import signal
import subprocess
import sys

import dask.datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, Worker

import joinshuffle as js
from joinshuffle.execution.driver.submissions import Submissions

SCHEDULER = """
import asyncio, distributed
async def serve():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
LOST = r"The Dask scheduler at tcp://127.0.0.1:\d+ does not answer|lost its scheduler"


@contextlib.contextmanager
def worker_beside(client):
    async def start():
        return await Worker(client.scheduler.address, nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")

    worker = client.sync(start)
    try:
        yield
    finally:
        client.sync(worker.close, timeout=1)


def test_a_scheduler_that_stops_goes_on_and_dies(tmp_path, monkeypatch):
    def signal_during_next_query(number):
        def launch(*arguments):
            monkeypatch.undo()
            Submissions.launch(*arguments)
            scheduler.send_signal(number)

        monkeypatch.setattr(Submissions, "launch", launch)

    with contextlib.ExitStack() as stack:
        scheduler = stack.enter_context(subprocess.Popen([sys.executable, "-c", SCHEDULER], stdout=subprocess.PIPE))
        stack.callback(scheduler.kill)
        address = scheduler.stdout.readline().decode().strip()
        stack.enter_context(worker_beside(stack.enter_context(Client(address, set_as_default=False))))
        session, second = stack.enter_context(js.connect(address)), stack.enter_context(js.connect(address))
        session.register("t", pa.table({"k": [1, 2, 3]}))
        query = session.sql("SELECT k FROM t")
        query.to_parquet(tmp_path / "out")

        session.client._timeout = 0.5
        signal_during_next_query(signal.SIGSTOP)
        for call in query.to_arrow, lambda: session.register("d", dask.datasets.timeseries(end="2000-01-02")):
            with pytest.raises(js.Error, match="does not answer: it has been silent"):
                call()
        with (
            dask.config.set({"distributed.comm.timeouts.connect": 0.01}),
            pytest.raises(js.Error, match="Cannot connect"),
        ):
            js.connect(address)
        second.close()
        session.client._timeout = 30
        scheduler.send_signal(signal.SIGCONT)
        assert query.to_arrow().num_rows == 3

        signal_during_next_query(signal.SIGKILL)
        for call in lambda: query.to_parquet(tmp_path / "out", overwrite=True), query.to_arrow, query.to_dask:
            with pytest.raises(js.Error, match=LOST):
                call()
        assert pq.read_table(tmp_path / "out").num_rows == 3


def test_an_asynchronous_client_is_told_to_use_a_thread(client, session):
    async def on_its_own_loop():
        for call in lambda: js.connect(client), lambda: js.connect(client.cluster), lambda: session.settings:
            with pytest.raises(js.Error, match="asynchronous Dask client"):
                call()

    async def with_an_asynchronous_client():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as own:
            with pytest.raises(js.Error, match=r"asyncio\.to_thread"):
                js.connect(own)
            rows = pa.table({"k": [1]}).to_pandas()
            with own.as_current(), pytest.raises(js.Error, match="asynchronous Dask client"):
                js.merge(rows, rows, on="k", validate="1:1")
            opened = await asyncio.to_thread(js.connect, own)
            assert (await asyncio.to_thread(lambda: opened.sql("SELECT 1").to_arrow())).num_rows == 1

    client.sync(on_its_own_loop)
    asyncio.run(with_an_asynchronous_client())
