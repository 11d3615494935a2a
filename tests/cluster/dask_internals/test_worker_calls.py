import pytest
from support.small_clusters import threaded_cluster

from joinshuffle.cluster.dask_internals import worker_calls
from joinshuffle.cluster.dask_internals.scheduler_calls import add_handlers
from joinshuffle.cluster.interruption import Interrupted

NEVER = {"op": "no"}


@pytest.fixture
def client():
    with threaded_cluster() as connected:
        add_handlers(connected.cluster.scheduler, no=lambda: False)
        yield connected


def test_a_served_function_gets_its_arguments_as_they_were(client):
    (worker,) = client.cluster.workers.values()
    worker_calls.serve(worker, "pair", lambda first, second: {first, second})
    assert worker_calls.call_worker(client, worker.address, "pair", (1, 2), None, is_worthwhile=NEVER) == {(1, 2), None}


def test_a_worker_that_has_gone_is_given_up():
    with threaded_cluster() as other:
        (address,) = other.nthreads()
    with threaded_cluster() as client, pytest.raises(Interrupted):
        add_handlers(client.cluster.scheduler, no=lambda: False)
        worker_calls.call_worker(client, address, "anything", is_worthwhile=NEVER)


def test_a_result_is_fetched_by_its_key(client):
    future = client.submit(abs, -3, key="three")
    future.result()
    assert worker_calls.result_of(client, "three", NEVER) == 3
    with pytest.raises(Interrupted):
        worker_calls.result_of(client, "unknown", NEVER)
