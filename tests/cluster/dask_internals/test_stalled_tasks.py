from support.small_clusters import threaded_cluster

from joinshuffle.cluster.dask_internals import stalled_tasks
from joinshuffle.cluster.dask_internals.graph_submission import submit_graph


def test_other_readers_of_an_input_are_no_part_of_our_graph():
    with threaded_cluster() as client:
        scheduler, shared = client.cluster.scheduler, client.submit(abs, -1, key="shared")
        unrelated = client.submit(str, shared, key="unrelated")
        (ours,) = submit_graph(client, {"ours": (abs, shared)}, ["ours"])
        reader = client.submit(max, ours, client.submit(abs, -2, key="other"), key="reader")
        assert client.gather([unrelated, reader]) == ["1", 2]
        assert stalled_tasks.our_keys(scheduler) == {"ours"}
        found = {task.key for task in stalled_tasks.graphs_of(scheduler, ["ours"])}
        assert found == {"shared", "ours", "reader", "other"}
