"""Workers die, leave and join, disks fill, and users interrupt. The rows are the same, and nothing is left behind."""

import _thread
import gc
import os
import resource
import signal
import threading
import time
import traceback

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed.comm import connect
from support import assert_same_rows, check, configure, duck, local_cluster, register, rows

import joinshuffle as js
from joinshuffle.execution import shuffle, submission
from joinshuffle.execution.memory import Account

SQL = "SELECT l.k, COUNT(*) AS n, SUM(l.v * r.v) AS s FROM l JOIN {} r ON l.k = r.k GROUP BY l.k"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    rng = np.random.default_rng(11)
    folder = tmp_path_factory.mktemp("l")
    for part in range(4):
        columns = {"k": rng.integers(0, 9000, 500_000), "v": rng.integers(0, 100, 500_000)}
        pq.write_table(pa.table(columns), folder / f"{part}.parquet")
    return {"l": str(folder), "r": pa.table({"k": np.arange(600_000) % 300_000, "v": rng.integers(0, 9, 600_000)})}


@pytest.fixture
def session(tables):
    """On a cluster of its own: `LocalCluster` gives up on a worker that is killed again and again."""
    with local_cluster() as client, js.connect(client) as opened:
        client.run(gc.disable)  # so that a cycle which holds memory shows every time
        register(opened, tables, partitions=4)
        yield opened
        assert_nothing_left(client, collect=True)  # Dask's broken connections leave cycles of their own


def before_wait(monkeypatch, number, action):
    """Call `action` just after the n-th graph of a query has been submitted."""
    calls, gather = [], submission.Submissions._gather

    def counted(*args):
        calls.append(None)
        if len(calls) == number:
            time.sleep(0.03)
            action()
        return gather(*args)

    monkeypatch.setattr(submission.Submissions, "_gather", counted)
    return calls


def killer(client, count=1):
    victims = sorted(client.run(os.getpid).values())[:count]
    return lambda: [os.kill(pid, signal.SIGKILL) for pid in victims]


@pytest.mark.parametrize(("hint", "stage"), [("[shuffle]", 1), ("[shuffle]", 2), ("[shuffle]", 3), ("[broadcast]", 2)])
def test_a_killed_worker_changes_no_row_file_or_figure(session, tables, monkeypatch, tmp_path, hint, stage):
    calls = before_wait(monkeypatch, stage, killer(session.client))
    frame = session.sql(SQL.format(hint))
    frame.to_parquet(tmp_path / "out")
    assert len(calls) >= stage and os.listdir(tmp_path) == ["out"]
    assert_same_rows(rows(pq.read_table(tmp_path / "out")), duck(tables).sql(SQL.format("")).fetchall())
    (join,) = frame.profile.to_dict()["joins"]
    assert (join["build_rows"], join["output_rows"]) == (600_000, 4_000_000)


def test_a_sender_whose_receiver_is_killed_gives_its_memory_back(session, monkeypatch, tmp_path):
    pq.write_table(pa.table({"k": np.arange(20_000_000) % 300_000}), tmp_path / "long.parquet")
    session.register("long", str(tmp_path / "long.parquet"))

    def is_sending(dask_worker):
        runs = dask_worker.plugins["shuffle"].heartbeat().values()
        return len(runs) == 2 and all(run["comm"]["written"] for run in runs)

    def kill_mid_send():
        deadline = time.monotonic() + 20
        while not any(session.client.run(is_sending).values()):
            assert time.monotonic() < deadline
        killer(session.client)()

    before_wait(monkeypatch, 2, kill_mid_send)
    assert rows(session.sql("SELECT COUNT(*) FROM long JOIN [shuffle] r USING (k)").to_arrow()) == [(40_000_000,)]


def test_a_transfer_that_breaks_off_does_not_keep_the_broadcast(session, tables, monkeypatch):
    async def hang_up():
        for key, workers in (await session.client.scheduler.who_has()).items():
            for worker in workers:
                comm = await connect(worker)
                await comm.write({"op": "get_data", "keys": [key], "who": None})
                await comm.read()
                comm.abort()

    before_wait(monkeypatch, 2, lambda: session.client.sync(hang_up))
    check(session, tables, SQL.format("[broadcast]"))
    assert "CommClosedError" in str(session.client.get_worker_logs())


def test_an_unexpected_error_in_a_task_keeps_no_memory(session):
    def break_sends():
        def add_partition(*_):
            kept.append(RuntimeError("a bug"))
            raise kept[-1]

        kept, shuffle.ArrowShuffleRun.add_partition = [], add_partition

    session.client.run(break_sends)
    with pytest.raises(js.Error, match="RuntimeError: a bug") as raised:
        session.sql("SELECT COUNT(*) FROM l a JOIN [shuffle] l b USING (k)").analyze()
    assert "in add_partition" in "".join(traceback.format_exception(raised.value))


def test_local_tables_are_sent_again(session, tables):
    check(session, tables, SQL.format(""))
    killer(session.client, count=2)()
    check(session, tables, SQL.format(""))


def test_workers_join_and_retire_mid_query(session, tables, monkeypatch):
    cluster = session.client.cluster
    for size in (3, 2):
        with monkeypatch.context() as patched:
            before_wait(patched, 2, lambda size=size: (cluster.scale(size), cluster.sync(cluster._correct_state)))
            check(session, tables, SQL.format("[shuffle]"))
        assert len(session.client.nthreads()) == size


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


def assert_nothing_left(client, collect=False):
    def on_worker(dask_worker):
        if collect:
            gc.collect()
        spills = [fd for fd in psutil.Process().open_files() if dask_worker.local_directory + "/" in fd.path]
        keys = [key for key in dask_worker.state.tasks if not str(key).startswith("table-")]
        return [*keys, *spills, *filter(None, [Account.of(dask_worker).used])]

    def on_scheduler(dask_scheduler):
        return [key for key in dask_scheduler.tasks if not str(key).startswith("table-")]

    deadline = time.monotonic() + 20
    while left := client.run_on_scheduler(on_scheduler) or [
        x for found in client.run(on_worker).values() for x in found
    ]:
        assert time.monotonic() < deadline, left
        time.sleep(0.1)


def test_ctrl_c_stops_the_tasks(session, monkeypatch):
    before_wait(monkeypatch, 2, threading.Timer(0.5, _thread.interrupt_main).start)
    with pytest.raises(KeyboardInterrupt):
        session.sql("SELECT COUNT(*) FROM l JOIN r ON l.k + r.k < 0").analyze()  # a trillion pairs
    assert_nothing_left(session.client)


def test_many_queries_do_not_grow_the_workers(session, p2p):
    def allocated():
        gc.collect()
        return pa.total_allocated_bytes(), psutil.Process().num_fds()

    session.register("t", pa.table({"k": np.arange(20_000)}), partitions=2)
    sizes = []
    for _ in range(2):
        for hint in ["[shuffle]", "[broadcast]"] * 15:
            session.sql(f"SELECT COUNT(*) FROM t a JOIN {hint} t b USING (k)").to_arrow()
        assert_nothing_left(session.client)
        sizes.append(np.sum(list(session.client.run(allocated).values()), axis=0))
    assert sizes[1][0] <= sizes[0][0] + (1 << 20) and sizes[1][1] <= sizes[0][1] + 10
