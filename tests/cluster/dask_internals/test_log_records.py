import pytest
from support.small_clusters import threaded_cluster

from joinshuffle.cluster.dask_internals import log_records


@pytest.fixture
def records_of(monkeypatch):
    def watch(logger):
        records = []
        monkeypatch.setattr(logger, "filters", [records.append])
        return records

    return watch


def test_a_worker_logs_a_failed_heartbeat(records_of, monkeypatch):
    async def refuse(*_, **__):
        raise OSError("closed")

    with threaded_cluster() as client:
        (worker,) = client.cluster.workers.values()
        records = records_of(log_records.WORKER_LOG)
        monkeypatch.setattr(worker.scheduler, "heartbeat_worker", refuse, raising=False)
        client.sync(worker.heartbeat)
    assert any(map(log_records.is_failed_heartbeat, records))


def test_the_clusters_log_has_the_handler_that_prints_the_workers():
    assert log_records.WORKER_LOG.parent is log_records.CLUSTER_LOG
    assert log_records.CLUSTER_LOG.handlers
