import subprocess
import sys

# It runs in a process of its own, where no other test has left a default client.
PROGRAM = """
import dask
from distributed import Client, LocalCluster, get_client, get_worker
from joinshuffle.cluster.dask_internals.default_client import make_default

addresses = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
with LocalCluster(n_workers=1, processes=False, **addresses) as cluster:
    with Client(cluster, set_as_default=False) as first, Client(cluster, set_as_default=False) as second:
        make_default(first)
        make_default(second)
        assert get_client() is first
        assert dask.delayed(lambda: get_worker().address)().compute() in first.nthreads()
"""


def test_collections_compute_on_the_first_client_that_is_made_the_default():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
