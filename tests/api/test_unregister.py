"""Removing a table from a session."""

import gc
import time

import pandas as pd
import pytest
from support.harness import rows

import joinshuffle as js


def keys_on(client):
    return client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.tasks))


@pytest.mark.parametrize("is_in_use", [False, True])
@pytest.mark.parametrize("options", [{}, {"distributed_by": "k", "buckets": 2}])
def test_the_cluster_lets_go_once_no_frame_reads_the_table(session, options, is_in_use):
    before = keys_on(session.client)
    session.register("Sales", pd.DataFrame({"k": range(1000)}), **options)
    frames = [session.sql("SELECT SUM(k) FROM sales")]
    frames[0].analyze()
    assert keys_on(session.client) - before
    if not is_in_use:
        frames.clear()
    session.unregister("SALES")
    with pytest.raises(js.Error, match="unknown table"):
        session.table("sales")
    if is_in_use:
        assert rows(frames.pop().to_arrow()) == [(499_500,)]
        gc.collect()
    deadline = time.monotonic() + 10
    while left := keys_on(session.client) - before:
        assert time.monotonic() < deadline, left
        time.sleep(0.02)


@pytest.mark.parametrize("name", ["sale", "", None, ["sales"]])
def test_an_unknown_name_is_refused(session, name):
    session.register("sales", pd.DataFrame({"k": [1]}))
    with pytest.raises(js.Error, match=r"unknown table.*sales"):
        session.unregister(name)
    assert session.table("sales").columns == ["k"]
