import pytest
from distributed import get_worker
from support.small_clusters import threaded_cluster

import joinshuffle as js
from joinshuffle.cluster.dask_internals.scheduler_calls import add_handlers, call_from_client, call_from_task


def test_a_handler_answers_tasks_and_clients_until_they_close():
    with threaded_cluster() as client:
        add_handlers(client.cluster.scheduler, twice=lambda value: 2 * value)
        assert call_from_client(client, "twice", value=b"a") == b"aa"
        assert client.submit(lambda: call_from_task(get_worker(), "twice", value=4)).result() == 8
    with pytest.raises(js.Error, match="The Dask client is closed"):
        call_from_client(client, "twice", value=1)
