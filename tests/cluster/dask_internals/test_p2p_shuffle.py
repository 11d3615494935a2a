import pytest
from dask.task_spec import Task, TaskRef
from distributed import get_worker

from joinshuffle.cluster.dask_internals import p2p_shuffle
from joinshuffle.cluster.interruption import Interrupted


def test_shards_reach_the_storage_of_their_partitions_worker(client):
    class Storage(list):
        def __init__(self, worker):
            super().__init__()

        def add(self, partition, label, data):
            self.append((partition, label, bytes(data)))

        def check(self):
            pass

        close = list.clear

    def send(source):
        shards = [(0, b"zero"), (1, b"one"), (p2p_shuffle.EVERY_PARTITION, b"all")]
        return p2p_shuffle.send("bytes", [((source, 7), shards)])

    def read(run_id, partition):
        return get_worker().address, sorted(p2p_shuffle.storage_of("bytes", run_id, partition))

    workers = sorted(client.nthreads(), reverse=True)
    senders = [Task(("send", source), send, source) for source in (0, 1)]
    barrier = p2p_shuffle.barrier_task(
        "bytes", 2, workers, Storage, lambda *ids: p2p_shuffle.finish("bytes", ids), *(TaskRef(t.key) for t in senders)
    )
    readers = [Task(("read", partition), read, TaskRef(barrier.key), partition) for partition in (0, 1)]
    # The readers start on any worker, so Dask has to move them.
    found = client.get({task.key: task for task in (*senders, barrier, *readers)}, [task.key for task in readers])
    for partition, own in enumerate([b"zero", b"one"]):
        shards = [(at, (source, 7), data) for at, data in [(-1, b"all"), (partition, own)] for source in (0, 1)]
        assert found[partition] == (workers[partition], shards)


def test_a_shuffle_that_the_scheduler_does_not_know_is_an_interruption(client):
    with pytest.raises(Interrupted):
        client.submit(p2p_shuffle.storage_of, "unknown", 1, 0).result()
