"""A Dask cluster on three hosts. Its scheduler, its client and an S3 server are in this process, on the bridge."""

import contextlib
import itertools
import logging
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import s3fs
from distributed import Client, LocalCluster
from moto.server import ThreadedMotoServer

from joinshuffle.cluster.dask_internals.membership import RUNNING, SILENT_SECONDS, workers_of
from support.hosts import HUB, Host, bridged_hosts
from support.object_store import KEY, SECRET
from support.reader_gate import hold_readers, shuffled_shipments
from support.small_clusters import until

S3 = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://{HUB}:9000", "client_kwargs": {"region_name": "eu-west-1"}}


class Worker(NamedTuple):
    name: str
    host: Host
    memory: str
    process: subprocess.Popen


@contextlib.contextmanager
def started(folder):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (private := folder / "private").mkdir()
    with contextlib.ExitStack() as made:
        hosts = made.enter_context(bridged_hosts(3, private))
        (store := ThreadedMotoServer(HUB, 9000, verbose=False)).start()
        made.callback(store.stop)
        cluster = made.enter_context(LocalCluster(n_workers=0, host=HUB, dashboard_address=f"{HUB}:0"))
        rig = Rig(made.enter_context(Client(cluster)), hosts, folder, private)
        made.callback(rig.staff, [])
        rig.files.mkdir("shop")
        yield rig


class Rig:
    def __init__(self, client, hosts, shared, private):
        self.client, self.hosts, self.shared, self.private = client, hosts, shared, private
        self.files = s3fs.S3FileSystem(**S3, skip_instance_cache=True, use_listings_cache=False)
        self.workers = {}  # by address
        self._ports = itertools.count(7000)

    def states(self):
        described = self.client.run_on_scheduler(lambda dask_scheduler: workers_of(dask_scheduler))
        return {address: worker["state"] for address, worker in described.items()}

    def staff(self, hosts, memory=None):
        """End and start workers until there is one for each entry of `hosts`, and wait until all take tasks.

        Without `memory`, a worker that is already there may keep whatever limit it has.
        """
        lacking, states = list(hosts), self.states()
        for address, worker in list(self.workers.items()):
            if worker.host in lacking and memory in (None, worker.memory) and address in states:
                lacking.remove(worker.host)
            else:
                self.kill(address)
        memory = memory or "2GiB"
        for host in lacking:
            name = f"worker{(port := next(self._ports))}"
            command = [sys.executable, "-m", "distributed.cli.dask_worker", self.client.scheduler.address]
            command += ["--no-nanny", "--no-dashboard", "--nthreads=1", f"--memory-limit={memory}", f"--name={name}"]
            command += [f"--host={host.address}", f"--worker-port={port}", f"--local-directory={self.private}"]
            process = subprocess.Popen([*host.inside, *command])
            self.workers[f"tcp://{host.address}:{port}"] = Worker(name, host, memory, process)
        until(lambda: self.states() == dict.fromkeys(self.workers, RUNNING))

    def kill(self, address):
        process = self.workers.pop(address).process
        process.kill()
        process.wait()

    def retire(self, address):
        assert self.client.retire_workers(names=[self.workers[address].name])
        self.kill(address)

    def hasten_silence(self, address):
        """Backdate the last heartbeat of a worker that is cut off, which spares a test the wait for it."""

        def backdate(dask_scheduler):
            dask_scheduler.workers[address].last_seen -= SILENT_SECONDS

        self.client.run_on_scheduler(backdate)

    def is_at_rest(self):
        """Tell whether every worker takes tasks, runs none, and holds no shuffled rows."""
        if self.states() != dict.fromkeys(self.workers, RUNNING):
            return False
        busy = self.client.run(lambda dask_worker: dask_worker.state.executing_count)
        return not any([*busy.values(), *self.shipments().values()])

    def shipments(self):
        """Return the ids of the shuffled shipments that each worker holds."""
        return self.client.run(shuffled_shipments)

    def in_mid_shuffle(self, query, action):
        """Return `query()`. Once its rows are shuffled, and before any is read, `action()` is called."""
        gate = Path(tempfile.mkdtemp(dir=self.shared))
        self.client.run(hold_readers, gate)
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(query)
            try:
                until(lambda: answer.done() or (gate / "reached").exists())
                assert not answer.done(), f"The query read no shuffle: {answer.exception()!r}"
                action()
            finally:
                (gate / "open").touch()
            return answer.result()
