import pytest
from support.small_clusters import threaded_cluster, until

import joinshuffle as js
from joinshuffle.cluster.dask_internals.scheduler_calls import add_handlers, call_from_client, tell


def test_a_handler_answers_clients_until_they_close():
    with threaded_cluster() as client:
        add_handlers(client.cluster.scheduler, twice=lambda value: 2 * value)
        assert call_from_client(client, "twice", value=b"a") == b"aa"
        tell(client, "log_event", topic="topic", msg="hello")
        until(lambda: [message for _, message in client.get_events("topic")] == ["hello"])
    with pytest.raises(js.Error, match="The Dask client is closed"):
        call_from_client(client, "twice", value=1)
