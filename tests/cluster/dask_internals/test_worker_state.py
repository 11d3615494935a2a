import time

from distributed import Event, get_worker

from joinshuffle.cluster.dask_internals import worker_state


def test_a_task_knows_its_key_and_its_workers_limits(client):
    def look():
        worker = get_worker()
        return worker_state.current_key(), worker_state.thread_count(worker), worker_state.memory_limit(worker)

    assert client.submit(look, key=("look", 3)).result() == (("look", 3), 2, 2 << 30)


def test_a_running_task_sees_that_it_is_cancelled(client):
    def run():
        worker, key = get_worker(), worker_state.current_key()
        assert not worker_state.is_cancelled(worker, key)
        Event("started").set()
        for _ in range(6000):
            if worker_state.is_cancelled(worker, key):
                return Event("noticed").set()
            time.sleep(0.01)

    future = client.submit(run)
    assert Event("started", client).wait(60)
    future.release()
    assert Event("noticed", client).wait(60)
