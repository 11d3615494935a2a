from dask.task_spec import Task
from support.small_clusters import threaded_cluster

import joinshuffle as js
from joinshuffle.cluster.dask_internals.graph_submission import submit_graph


def test_our_tasks_wait_for_no_batch_of_messages():
    with threaded_cluster() as client, js.connect(client):
        scheduler = client.cluster.scheduler
        streams = [client.scheduler_comm, *scheduler.stream_comms.values(), *scheduler.client_comms.values()]
        for stream in streams:
            stream.interval = 3600
        for number in range(3):
            (future,) = submit_graph(client, {f"task{number}": Task(f"task{number}", abs, -number)}, [f"task{number}"])
            assert future.result(timeout=30) == number
