import contextlib

import dask
from dask.task_spec import Task, TaskRef
from distributed import default_client
from support.small_clusters import threaded_cluster

from joinshuffle.cluster.dask_internals import task_clients


def test_tasks_wait_for_other_tasks_without_a_default_client():
    def nested(depth):
        if not depth:
            return 0
        with task_clients.outside_thread_pool():
            return 1 + task_clients.client_of(task_clients.running_worker()).submit(nested, depth - 1).result()

    def default():
        with contextlib.suppress(ValueError):
            return default_client()

    before = default()  # An earlier test in this process may have left one.
    with threaded_cluster() as client:
        assert client.submit(nested, 8).result() == 8  # It is deeper than the worker has threads.
        assert default() is before
    assert task_clients.running_worker() is None


def test_a_task_that_gives_up_runs_again_if_it_is_wanted(tmp_path):
    def second_time():
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            task_clients.give_up()
        return "done"

    with threaded_cluster() as client:
        assert client.submit(second_time).result() == "done"


def test_an_unfused_task_keeps_its_key():
    tasks = [Task("a", abs, -1), task_clients.UnfusedTask("b", abs, TaskRef("a")), Task("c", abs, TaskRef("b"))]
    assert "b" in dask._task_spec.fuse_linear_task_spec({task.key: task for task in tasks}, ["c"])
