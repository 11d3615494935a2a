"""Workers are killed or stopped, disks fill, and users interrupt. The rows are the same, and nothing is left behind."""

import contextlib
import ctypes
import gc
import os
import resource
import signal
import tempfile
import time
import traceback
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import futures_of, wait
from support.faults import after_graph, assert_nothing_left, open_files
from support.harness import assert_same_rows, check, configure, duck, local_cluster, register, rows
from support.small_clusters import until

import joinshuffle as js
from joinshuffle.cluster.dask_internals import membership
from joinshuffle.execution.driver import run
from joinshuffle.execution.driver.held_tables import HeldTable
from joinshuffle.execution.exchange.shelves import Shelf
from joinshuffle.explain.progress import ProgressBar

SQL = "SELECT l.k, COUNT(*) AS n, SUM(l.v * r.v) AS s FROM l JOIN {} r ON l.k = r.k GROUP BY l.k"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    rng = np.random.default_rng(11)
    folder = tmp_path_factory.mktemp("l")
    for part in range(4):
        columns = {"k": rng.integers(0, 9000, 500_000), "v": rng.integers(0, 100, 500_000)}
        pq.write_table(pa.table(columns), folder / f"{part}.parquet")
    return {"l": str(folder), "r": pa.table({"k": np.arange(600_000) % 300_000, "v": rng.integers(0, 9, 600_000)})}


@pytest.fixture(scope="module")
def mortal_client():
    """A cluster of its own, which waits for a killed worker however long its restart takes."""
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}), local_cluster() as client:
        yield client


@pytest.fixture
def session(mortal_client, tables):
    mortal_client.wait_for_workers(2)
    mortal_client.run(gc.disable)  # so that a cycle which holds memory shows every time
    with js.connect(mortal_client) as opened:
        register(opened, tables, partitions=4)
        yield opened
        mortal_client.wait_for_workers(2)
        assert_nothing_left(mortal_client, collect=True)  # Dask's broken connections leave cycles of their own


def killer(client, count=1):
    victims = sorted(client.run(os.getpid).values())[:count]
    return lambda: [os.kill(pid, signal.SIGKILL) for pid in victims]


def replace_worker(client):
    """Kill one, and wait for the one that takes its place."""
    before = set(client.nthreads())
    killer(client)()
    until(lambda: set(client.nthreads()) - before)


@pytest.mark.parametrize(("hint", "stage"), [("[shuffle]", 3), ("[broadcast]", 2)])
def test_a_killed_worker_changes_no_row_file_or_figure(session, tables, monkeypatch, tmp_path, hint, stage):
    calls = after_graph(monkeypatch, stage, killer(session.client))
    frame = session.sql(SQL.format(hint))
    frame.to_parquet(tmp_path / "out")
    assert len(calls) >= stage and os.listdir(tmp_path) == ["out"]
    assert_same_rows(rows(pq.read_table(tmp_path / "out")), duck(tables).sql(SQL.format("")).fetchall())
    (join,) = frame.profile.to_dict()["joins"]
    assert (join["build_rows"], join["output_rows"]) == (600_000, 4_000_000)


def test_a_reader_whose_holder_is_killed_gives_its_memory_back(session, monkeypatch, tmp_path):
    pq.write_table(pa.table({"k": np.arange(10_000_000) % 300_000}), tmp_path / "long.parquet")
    session.register("long", str(tmp_path / "long.parquet"))

    def kill_mid_join():
        until(lambda: "join" in str(list(session.client.processing().values())))
        killer(session.client)()

    after_graph(monkeypatch, 3, kill_mid_join)
    assert rows(session.sql("SELECT COUNT(*) FROM long JOIN [shuffle] r USING (k)").to_arrow()) == [(20_000_000,)]


def test_a_stopped_worker_is_named_and_done_without(session, tables, monkeypatch):
    address, pid = min(session.client.run(os.getpid).items())
    check(session, tables, SQL.format("[shuffle]"))
    shown = []
    monkeypatch.setattr(ProgressBar, "show", lambda self, seconds, done, total, trouble: shown.append(trouble))
    monkeypatch.setattr(membership, "SILENT_SECONDS", 2.0)
    monkeypatch.setattr(run, "_REPORT_SECONDS", 0)
    after_graph(monkeypatch, 3, lambda: os.kill(pid, signal.SIGSTOP), delay=0)
    try:
        assert check(session, tables, SQL.format("[shuffle]"))["recovery"]["redone"]
    finally:
        os.kill(pid, signal.SIGCONT)
    assert f"going on without some workers: {address} does not answer" in shown


@pytest.mark.parametrize("victim", ["driver", "other"])
def test_a_merge_does_without_a_stopped_worker(session, tables, monkeypatch, victim):
    client, pids = session.client, session.client.run(os.getpid)

    def drivers():
        return [address for address, keys in client.processing().items() if "joinshuffle_driver" in str(keys)]

    with client.as_current():
        merged, total = merged_tables(tables, 6)
        future = client.compute(merged.map_partitions(checksum, meta=(None, "int64")).sum())
    until(lambda: "stage" in str(client.processing()))
    (pid,) = (pid for address, pid in pids.items() if (address in drivers()) == (victim == "driver"))
    monkeypatch.setattr(membership, "SILENT_SECONDS", 2.0)
    os.kill(pid, signal.SIGSTOP)
    try:
        assert future.result(timeout=100) == total
    finally:
        os.kill(pid, signal.SIGCONT)
    until(lambda: len(client.cluster.scheduler.running) == 2)


def test_a_new_session_and_a_csv_table_do_without_a_stopped_worker(session, monkeypatch, tmp_path):
    for number in range(8):
        (tmp_path / f"{number}.csv").write_text(f"k\n{number}\n")
    monkeypatch.setattr(membership, "SILENT_SECONDS", 1.0)
    os.kill(pid := min(session.client.run(os.getpid).values()), signal.SIGSTOP)
    try:
        with js.connect(session.client) as new:
            assert rows(new.sql("SELECT 1").to_arrow()) == [(1,)]
            new.register("t", str(tmp_path))
            assert rows(new.sql("SELECT SUM(k) FROM t").to_arrow()) == [(28,)]
    finally:
        os.kill(pid, signal.SIGCONT)


def test_tasks_that_silence_their_workers_still_finish(session, monkeypatch):
    def holding_the_lock(number):
        ctypes.PyDLL(None).usleep(2_200_000 * is_slow.exists())
        return pd.DataFrame({"k": np.full(50_000, number)})

    with tempfile.TemporaryDirectory() as folder:
        is_slow = Path(folder, "slow")
        session.register("t", dd.from_map(holding_the_lock, range(3), meta={"k": "int64"}))
        is_slow.touch()
        monkeypatch.setattr(membership, "SILENT_SECONDS", 0.4)
        assert rows(session.sql("SELECT COUNT(*) FROM t JOIN [shuffle] r USING (k)").to_arrow()) == [(300_000,)]


def test_a_task_that_kills_its_workers_is_not_tried_for_long(session, tmp_path, monkeypatch):
    def kill_own_worker(_):
        tempfile.mkdtemp(dir=tmp_path)
        if len(os.listdir(tmp_path)) > 1:  # Registering computes it first.
            os.kill(os.getpid(), signal.SIGKILL)
        return pd.DataFrame({"k": [1]})

    monkeypatch.setattr(session.client.cluster.scheduler, "allowed_failures", 1)
    session.register("t", dd.from_map(kill_own_worker, [0], meta={"k": "int64"}))
    with pytest.raises(js.Error, match=r"2 workers died .* not tried again"):
        session.sql("SELECT SUM(k) FROM t").analyze()
    assert len(os.listdir(tmp_path)) == 3


def test_an_unexpected_error_in_a_task_keeps_no_memory(session):
    def break_sends():
        def add(*_):
            kept.append(RuntimeError("a bug"))
            raise kept[-1]

        kept, Shelf.unbroken, Shelf._stored = [], Shelf._stored, add

    session.client.run(break_sends)
    try:
        with pytest.raises(js.Error, match="RuntimeError: a bug") as raised:
            session.sql("SELECT COUNT(*) FROM l a JOIN [shuffle] l b USING (k)").analyze()
        assert "in add" in "".join(traceback.format_exception(raised.value))
        assert_nothing_left(session.client)
    finally:
        session.client.run(lambda: setattr(Shelf, "_stored", Shelf.unbroken))


def test_local_tables_are_sent_again(session, tables):
    check(session, tables, SQL.format(""))
    killer(session.client, count=2)()
    check(session, tables, SQL.format(""))


def test_a_lazy_frame_over_local_tables_outlives_a_worker(session, tables):
    with session.client.as_current():
        merged = js.merge(tables["r"].to_pandas(), pd.DataFrame({"k": np.arange(100_000)}))
        assert len(merged.compute()) == 200_000
        replace_worker(session.client)
        assert len(merged.compute()) == 200_000


def lose_a_partition_of(client, frame):
    wait(frame)
    address = next(iter(client.who_has(frame).values()))[0]
    before = set(client.nthreads())
    os.kill(client.run(os.getpid)[address], signal.SIGKILL)
    until(lambda: set(client.nthreads()) - before)


def test_a_lazy_frame_never_mixes_two_runs_that_differ(session, tmp_path):
    def other_keys_each_time(_):
        tempfile.mkdtemp(dir=tmp_path)
        return pd.DataFrame({"k": np.full(10, len(os.listdir(tmp_path)))})

    session.register("t", dd.from_map(other_keys_each_time, [0], meta={"k": "int64"}))
    sql = "SELECT t.k FROM r CROSS JOIN [broadcast] (SELECT k FROM t LIMIT 1) t"
    with session.client.as_current():
        lazy = session.sql(sql).to_dask(4).map_partitions(pd.DataFrame.drop_duplicates)
        held = lazy.persist()
        lose_a_partition_of(session.client, held)
        with pytest.raises(js.Error, match="two runs were not mixed"):
            session.client.gather(futures_of(held))
        assert session.sql(sql).to_dask(4).drop_duplicates().compute().shape == (1, 1)
    session.client.cancel(held)  # The client keeps the error, whose traceback holds the futures.


def merged_tables(tables, npartitions):
    """A shuffle join with 4 million rows, too many to travel in the driver's value, and their checksum."""
    merged = js.merge(dd.read_parquet(tables["l"]), tables["r"].slice(0, 9000).to_pandas(), on="k", broadcast=False)
    merged = js.merge(merged, pd.DataFrame({"copy": [0, 1]}), how="cross", npartitions=npartitions)
    total = duck(tables).sql("SELECT 2 * SUM(l.v * r.v) FROM l JOIN (FROM r LIMIT 9000) r USING (k)").fetchall()[0][0]
    return merged, total


def checksum(part):
    return pd.Series([(part.v_x * part.v_y).sum()])


def test_a_lost_partition_of_a_merge_fits_beside_the_others(session, tables):
    with session.client.as_current():
        merged, total = merged_tables(tables, 6)
        held = merged.map_partitions(checksum, meta=(None, "int64")).persist()
        lose_a_partition_of(session.client, held)
        assert held.compute().sum() == total


@pytest.mark.parametrize("victim", ["reader", "other"])
def test_readers_have_a_lost_result_made_again(session, tables, tmp_path, victim):
    pids = set(session.client.run(os.getpid).values())

    def kill_once(part):
        with contextlib.suppress(FileExistsError):
            (tmp_path / "killed").touch(exist_ok=False)
            os.kill(os.getpid() if victim == "reader" else (pids - {os.getpid()}).pop(), signal.SIGKILL)
        return checksum(part)

    with session.client.as_current():
        merged, total = merged_tables(tables, 12)
        assert merged.map_partitions(kill_once, meta=(None, "int64")).compute().sum() == total
    assert (tmp_path / "killed").exists()


def test_a_cancelled_merge_stops_its_stages(session, tmp_path):
    def slowly(number):
        (tmp_path / str(number)).touch()
        time.sleep(0.2)
        return pd.DataFrame({"k": [number]})

    with session.client.as_current():
        future = session.client.compute(
            js.merge(dd.from_map(slowly, range(500), meta={"k": "int64"}), pd.DataFrame({"k": [1]}))
        )
        until(lambda: os.listdir(tmp_path))
        future.cancel()
        assert_nothing_left(session.client)
    assert len(os.listdir(tmp_path)) < 500


def test_a_lost_persisted_table_is_made_again_but_not_by_dask(session, tables):
    held = session.sql(SQL.format("[shuffle]")).persist()
    expected = duck(tables).sql(SQL.format("")).fetchall()
    with session.client.as_current():
        lazy = held.to_dask()
        killer(session.client, count=2)()
        for _ in range(2):
            with pytest.raises(js.Error, match=r"lost with a worker.*to_dask"):
                lazy.compute()
            assert len(held.to_dask().compute()) == len(expected)
    assert_same_rows(rows(held.to_arrow()), expected)
    del lazy
    gc.collect()  # the errors' tracebacks hold it
    session.close()


def test_a_bucketed_table_is_lost_while_the_next_is_made(session, tables, monkeypatch):
    register(session, {"l": tables["l"], "r": tables["l"]}, distributed_by="k", buckets=4)
    ensure, held = HeldTable.ensure, []

    def ensure_then_kill(table):
        holding = ensure(table)
        if not held:
            held.append(None)
            replace_worker(session.client)
        return holding

    monkeypatch.setattr(HeldTable, "ensure", ensure_then_kill)
    check(session, {"l": tables["l"], "r": tables["l"]}, "SELECT COUNT(*), SUM(v) FROM l SEMI JOIN r USING (k)")
    session.close()


@pytest.mark.parametrize("hint", ["[shuffle]", "[broadcast]"])
def test_an_unwritable_spill_folder_is_named(session, tables, tmp_path, hint):
    (tmp_path / "file").touch()
    configure(session, {"exec.spill_directory": tmp_path / "file" / "spill", "exec.max_hash_table_size": 1000})
    with pytest.raises(js.Error, match=r"file/spill.*exec\.spill_directory"):
        session.sql(SQL.format(hint)).analyze()
    session.set("exec.spill_directory", tmp_path / "made")
    check(session, tables, SQL.format(hint))
    assert os.listdir(tmp_path / "made") == []


def test_a_full_disk_is_named(session):
    session.set("exec.max_hash_table_size", 1000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    session.client.run(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(js.Error, match=r"Cannot spill to .*exec\.spill_directory"):
            session.sql(SQL.format("[shuffle]")).analyze()
    finally:
        session.client.run(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
    assert_nothing_left(session.client)


def test_ctrl_c_stops_the_tasks(session, monkeypatch):
    def interrupt_the_join():
        until(lambda: "join" in str(list(session.client.processing().values())))
        time.sleep(0.5)
        raise KeyboardInterrupt

    after_graph(monkeypatch, 2, interrupt_the_join)
    with pytest.raises(KeyboardInterrupt):
        session.sql("SELECT COUNT(*) FROM l JOIN r ON l.k + r.k < 0").analyze()  # a trillion pairs
    assert_nothing_left(session.client)


def test_many_queries_do_not_grow_the_workers(session, routed):
    def allocated():
        gc.collect()
        return pa.total_allocated_bytes(), len(open_files())

    session.register("t", pa.table({"k": np.arange(20_000)}), partitions=2)
    sizes = []
    for _ in range(2):
        for hint in ["[shuffle]", "[broadcast]"] * 15:
            session.sql(f"SELECT COUNT(*) FROM t a JOIN {hint} t b USING (k)").to_arrow()
        assert_nothing_left(session.client)
        sizes.append(np.sum(list(session.client.run(allocated).values()), axis=0))
    assert sizes[1][0] <= sizes[0][0] + (1 << 20) and sizes[1][1] <= sizes[0][1]


def test_local_and_persisted_tables_go_with_their_last_user(session):
    with session.client.as_current():
        session.table("r").persist().to_dask().compute()
        session.table("r").to_dask().compute()
        session.table("r").persist().analyze()
    session.register("r", pa.table({"k": [1]}))

    def keys():
        gc.collect()
        return session.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))

    until(lambda: not keys())
