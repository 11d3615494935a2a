"""A session's DataFrame runs on that session's cluster, whichever client computes it."""

import contextlib

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.small_clusters import threaded_cluster

import joinshuffle as js
from joinshuffle.dataframes.running import homes
from joinshuffle.execution.driver import dealing
from joinshuffle.execution.driver.engine import Engine

KEYS = list(range(1000))
TABLE = pa.table({"k": KEYS})


@pytest.fixture(scope="module")
def other():
    with threaded_cluster() as connected:
        yield connected


@pytest.fixture(scope="module")
def client():
    with threaded_cluster() as connected:
        yield connected


@pytest.fixture
def ran_on(monkeypatch):
    """Collects the addresses of the schedulers that queries run on."""
    addresses, run = set(), Engine.run

    def noted(engine, *arguments):
        addresses.add(engine.client.scheduler.address)
        return run(engine, *arguments)

    monkeypatch.setattr(Engine, "run", noted)
    return addresses


def frames_of(session, folder):
    pq.write_table(TABLE, folder / "t.parquet")
    session.register("file", folder / "t.parquet")
    session.register("local", TABLE)
    sources = session.table("file"), session.table("local"), session.table("local").persist()
    return [source.to_dask(npartitions) for source, npartitions in zip(sources, (1, 3, 2), strict=True)]


@contextlib.contextmanager
def seen_from_another_process():
    """The tasks then connect by address, as the session's client is not theirs to use."""
    with pytest.MonkeyPatch.context() as patch:
        for name, empty in ("_of_sessions", {}), ("_ids_of_sessions", set()), ("_visitors", visitors := {}):
            patch.setattr(homes, name, empty)
        yield
    for visitor in visitors.values():
        visitor.close()


@pytest.mark.parametrize("is_large", [False, True])
def test_any_client_computes_it_at_home(session, other, ran_on, tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(dealing, "_CARRIED_BYTES", 0)
    frames = frames_of(session, tmp_path)
    for frame in frames:
        with other.as_current():
            assert list(frame.compute().k) == list(session.client.compute(frame).result().k) == KEYS
    with session.client.as_current():
        unheld = other.compute(session.table("local").persist().to_dask())
        assert list(unheld.result().k) == list(frames[1].compute(scheduler="threads").k) == KEYS
        assert list(other.compute(session.table("local").persist().to_dask(1).to_delayed()[0]).result().k) == KEYS
    with seen_from_another_process():
        assert list(frames[2].compute(scheduler=other).k) == KEYS
    assert ran_on == {session.client.scheduler.address}


def test_a_home_that_is_closed_or_out_of_reach(other, tmp_path, monkeypatch):
    with threaded_cluster() as first, js.connect(first) as session:
        of_file, of_local, _ = frames_of(session, tmp_path)
        connect = homes.visiting_client
        monkeypatch.setattr(homes, "visiting_client", lambda _, *rest: connect(other.scheduler.address, *rest))
        with seen_from_another_process(), pytest.raises(js.Error, match="cannot reach: another scheduler"):
            of_local.compute(scheduler=other)
    assert list(of_file.compute(scheduler=other).k) == KEYS
    with pytest.raises(js.Error, match="its session's client has closed"):
        of_local.compute(scheduler=other)


def test_merges_follow_the_current_client(session, other, ran_on):
    session.register("t", TABLE)
    rows = pd.DataFrame({"k": np.arange(0, 2000, 2)})
    merged = js.merge(rows, rows, on="k")
    for current in other, session.client:
        ran_on.clear()
        with current.as_current(), js.accelerate():
            assert len(merged.compute()) == len(dd.from_pandas(rows, 2).merge(dd.from_pandas(rows, 2)).compute())
        assert ran_on == {current.scheduler.address}
    with other.as_current():
        assert sorted(js.merge(session.table("t").to_dask(), rows, on="k").compute().k) == KEYS[::2]


def test_what_is_persisted_on_another_cluster_is_named(session, other):
    rows = TABLE.to_pandas()
    persisted = other.persist(dd.from_pandas(rows, 2))
    with session.client.as_current():
        merged = js.merge(persisted, rows, on="k")
        with pytest.raises(js.Error, match="persisted on another Dask cluster"):
            merged.compute()
        assert sorted(other.compute(merged).result().k) == KEYS
    with pytest.raises(js.Error, match="persisted on another cluster"):
        session.register("t", persisted)
    with js.connect(other) as abroad:
        abroad.register("t", TABLE)
        session.register("t", held := abroad.table("t").persist())
        with pytest.raises(js.Error, match="persisted or bucketed on another Dask cluster"):
            session.table("t").to_arrow()
        session.register("t", held.to_dask())
        assert sorted(session.table("t").to_arrow()["k"].to_pylist()) == KEYS


def test_two_clusters_may_have_the_same_keys(session, other):
    plain = dd.from_pandas(TABLE.to_pandas(), 2).map_partitions(pd.DataFrame.copy)
    session.register("t", session.client.persist(plain))
    both = dd.concat([session.table("t").to_dask(2), plain])
    for computing in other, session.client:
        assert list(both.compute(scheduler=computing).k) == KEYS * 2


def test_a_large_pandas_frame_under_a_registered_one_is_sent_home(session, other):
    session.register("t", dd.from_pandas(pd.DataFrame({"k": np.arange(600_000)}), 1))
    for computing in other, session.client:
        assert list(session.sql("SELECT MAX(k) AS k FROM t").to_dask().compute(scheduler=computing).k) == [599_999]
