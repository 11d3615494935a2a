import uuid

import dask
from dask.task_spec import DataNode, Task
from distributed import get_worker
from support.small_clusters import threaded_cluster

from joinshuffle.cluster.dask_internals.graph_submission import submit_graph


def test_a_value_may_pickle_differently_each_time():
    class Unstable:
        def __reduce__(self):
            return len, (uuid.uuid4().hex,)

    with threaded_cluster() as client:
        assert client.gather(submit_graph(client, {"value": DataNode("value", Unstable())}, ["value"])) == [32]


def test_annotations_place_each_task(client):
    workers = sorted(client.nthreads())
    tasks = {("where", at): Task(("where", at), lambda: get_worker().address) for at in range(6)}
    with dask.annotate(workers=lambda key: [workers[key[1] // 5]]):
        futures = submit_graph(client, tasks, list(tasks))
    assert client.gather(futures) == [workers[0]] * 5 + [workers[1]]
