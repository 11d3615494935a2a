import pytest
from distributed import Event
from support.small_clusters import threaded_cluster, until

from joinshuffle.cluster.dask_internals import membership


@pytest.fixture
def client():
    with threaded_cluster() as connected:
        yield connected


def test_workers_are_listed_with_their_identity_and_state(client, monkeypatch):
    scheduler, (worker,) = client.cluster.scheduler, client.cluster.workers.values()
    facts = {"identity": worker.id, "threads": 3, "memory": 0, "host": "127.0.0.1", "state": membership.RUNNING}
    assert membership.workers_of(scheduler) == {worker.address: facts}
    monkeypatch.setattr(membership, "SILENT_SECONDS", -60)
    assert membership.state_of(scheduler, worker.address) == membership.SILENT
    assert membership.state_of(scheduler, "unknown") is None


def test_a_running_task_is_seen(client):
    future = client.submit(lambda: Event("go").wait(60), key="waiting")
    until(lambda: membership.executing(client.cluster.scheduler, ["waiting", "unknown"]) == ["waiting"])
    Event("go", client).set()
    assert future.result()


def test_a_retirement_waits_and_adapting_is_noticed(client):
    async def prepare(address):
        seen.append(membership.state_of(scheduler, address))

    seen, scheduler = [], client.cluster.scheduler
    membership.before_retirement(scheduler, prepare)
    membership.on_adapting(scheduler, lambda: seen.append("adapting"))
    client.retire_workers(list(client.nthreads()))
    assert client.sync(client.scheduler.adaptive_target, target_duration="5s") == 0
    assert scheduler.adaptive_target() == 0  # as Dask's HTTP API calls it
    assert seen == [membership.LEAVING, "adapting", "adapting"]
