import uuid

import pytest
from distributed import Event
from support.small_clusters import threaded_cluster, until

from joinshuffle.cluster.dask_internals import scheduler_state


@pytest.fixture
def client():
    with threaded_cluster() as connected:
        yield connected


def ask(client, function, *args):
    return client.run_on_scheduler(lambda dask_scheduler: function(dask_scheduler, *args))


def test_workers_are_listed_with_their_identity(client):
    (worker,) = client.cluster.workers.values()
    expected = {worker.address: {"identity": worker.id, "threads": 3, "memory": 0}}
    assert ask(client, scheduler_state.live_workers) == expected


def test_the_first_value_stays_attached(client):
    assert [ask(client, scheduler_state.attach_once, "name", value) for value in (1, 2)] == [1, 1]


def test_a_discarded_result_is_computed_again_and_makes_later_ones_stale(client):
    gate = Event("gate", client)
    gate.set()
    first = client.submit(lambda: Event("gate").wait(60) and uuid.uuid4().hex, key="first-marked")
    last = client.submit(str.upper, first, key="last")
    before = last.result().lower()
    assert ask(client, scheduler_state.results_after_pending, "marked") == []
    gate.clear()
    ask(client, scheduler_state.discard_results, [first.key], "test")
    assert not ask(client, scheduler_state.has_results, [first.key, last.key])
    assert ask(client, scheduler_state.results_after_pending, "marked") == ["last"]
    assert ask(client, scheduler_state.results_after_pending, "other") == []
    gate.set()
    until(lambda: ask(client, scheduler_state.has_results, [first.key, last.key]))
    assert first.result() != before


def test_a_replaced_lineage_forgets_the_inputs_and_runs_after_a_loss(client):
    future = client.get({"input": (abs, -1), "kept": (str, "input")}, "kept", sync=False)
    future.result()
    ask(client, scheduler_state.replace_lineage, ["kept"], lambda: "replaced")
    assert list(client.cluster.scheduler.tasks) == ["kept"]
    assert future.result() == "1"
    ask(client, scheduler_state.discard_results, ["kept"], "test")
    until(lambda: future.result() == "replaced")
