import pytest
from support.small_clusters import threaded_cluster, until

from joinshuffle.cluster.dask_internals import scheduler_state


@pytest.fixture
def client():
    with threaded_cluster() as connected:
        yield connected


def ask(client, function, *args):
    return client.run_on_scheduler(lambda dask_scheduler: function(dask_scheduler, *args))


def test_the_first_value_stays_attached(client):
    assert [ask(client, scheduler_state.attach_once, "name", make) for make in (int, str)] == [0, 0]


def test_a_wanted_result_outlives_its_future(client):
    first = client.submit(abs, -1, key="first")
    last = client.submit(str, first, key="last")
    last.result()
    assert ask(client, scheduler_state.dependents_of, "first") == {"last"}
    assert ask(client, scheduler_state.dependencies_of, "last") == {"first"}
    ask(client, scheduler_state.want, ["first"])
    del first, last
    until(lambda: not ask(client, scheduler_state.is_needed, "last"))
    assert ask(client, scheduler_state.has_results, ["first"]) and ask(client, scheduler_state.is_needed, "first")
    ask(client, scheduler_state.stop_wanting, ["first"])
    until(lambda: not client.cluster.scheduler.tasks)


def test_a_lease_is_current_until_it_is_ended(client):
    names = [f"{client.id} a", f"{client.id} b", "Client-gone a"]
    client.log_event("ended", names[1])
    assert [ask(client, scheduler_state.is_lease_current, "ended", name) for name in names] == [True, False, False]


def test_a_replaced_lineage_forgets_the_inputs_and_runs_after_a_loss(client):
    future = client.get({"input": (abs, -1), "kept": (str, "input")}, "kept", sync=False)
    future.result()
    ask(client, scheduler_state.replace_lineage, ["kept"], lambda: "replaced")
    assert list(client.cluster.scheduler.tasks) == ["kept"]
    assert future.result() == "1"
    ask(client, lambda scheduler: scheduler.transitions({"kept": "released"}, "test"))
    until(lambda: future.result() == "replaced")
