import pytest
from support.small_clusters import threaded_cluster, until

from joinshuffle.cluster.dask_internals import worker_calls
from joinshuffle.cluster.dask_internals.scheduler_calls import add_handlers
from joinshuffle.cluster.interruption import Interrupted


@pytest.fixture
def client():
    with threaded_cluster() as connected:
        scheduler = connected.cluster.scheduler
        add_handlers(scheduler, joinshuffle_answers=lambda address: address in scheduler.workers)
        add_handlers(scheduler, joinshuffle_has_result=lambda key: key in scheduler.tasks)
        yield connected


def call(client, *arguments):
    line = worker_calls.Line(client)
    return line.start(line.call(*arguments)).result()


def test_a_served_function_may_return_any_object(client):
    async def pair(first, second):
        return {first, second}

    (worker,) = client.cluster.workers.values()
    worker_calls.serve(worker, "pair", pair)
    assert call(client, worker.address, "pair", 1, None) == {1, None}


def test_a_worker_that_has_gone_is_given_up(client):
    with threaded_cluster() as other:
        (address,) = other.nthreads()
    with pytest.raises(Interrupted):
        call(client, address, "anything")


def test_a_worker_that_does_not_serve_the_function_is_given_up(client):
    """A new worker may have the address of one that has died."""
    (address,) = client.nthreads()
    with pytest.raises(Interrupted):
        call(client, address, "anything")


def test_the_calls_of_a_worker_that_is_closing_are_interrupted(client):
    (worker,) = client.cluster.workers.values()
    line = worker_calls.Line(worker)
    line.start(worker.rpc.close()).result()
    for attempt in line.call(worker.address, "anything"), line.ask("identity"):
        with pytest.raises(Interrupted, match="a worker left"):
            line.start(attempt).result()


def test_a_worker_hears_the_scheduler_and_repeats_a_function(client):
    async def tick():
        heard.append("tick")

    heard, scheduler, (worker,) = [], client.cluster.scheduler, client.cluster.workers.values()
    worker_calls.listen(worker, "note", heard.append)
    client.loop.add_callback(worker_calls.notify, scheduler, worker.address, "note", "hello")
    worker_calls.repeat(worker, "ticking", 0.01, tick)
    until(lambda: "hello" in heard and heard.count("tick") > 1)


def test_a_result_is_fetched_by_its_key(client):
    future = client.submit(abs, -3, key="three")
    future.result()
    assert worker_calls.result_of(client, "three") == 3
    with pytest.raises(Interrupted):
        worker_calls.result_of(client, "unknown")
