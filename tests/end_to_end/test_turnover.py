"""Workers come, go, pause and differ. The rows are the same, and only what was lost is made again."""

import collections
import itertools
import os
import random
import threading
import time

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, Status, get_worker
from support.faults import after_graph, assert_nothing_left, pool_of
from support.harness import assert_same_rows, check, configure, duck, register, rows
from support.small_clusters import until

import joinshuffle as js
from joinshuffle.cluster import relief, survey
from joinshuffle.execution.driver import roster
from joinshuffle.execution.driver.run import Run
from joinshuffle.execution.driver.runner import Runner
from joinshuffle.execution.exchange.inboxes import Inbox, Reading
from joinshuffle.explain.progress import ProgressBar

SEEDS = int(os.environ.get("JOINSHUFFLE_SEEDS", "6"))
SQL = "SELECT l.k % 100 AS g, COUNT(*), SUM(l.v * r.v) FROM l JOIN [shuffle] r ON l.k = r.k GROUP BY g"
QUERIES = [
    SQL,
    "SELECT COUNT(*), COUNT(h.k), COUNT(r.k), SUM(h.v * r.v) FROM hot h FULL JOIN [shuffle] r ON h.k = r.k",
    "SELECT l.k, l.v FROM l JOIN [broadcast] r USING (k) WHERE r.v = 0 AND l.v < 20 ORDER BY ALL",
    "SELECT SUM(n * v), MAX(n) FROM (SELECT v, RANK() OVER (ORDER BY k) AS n FROM l)",
    "WITH s AS (SELECT k, SUM(v) AS v FROM l GROUP BY k) SELECT SUM(a.v * b.v) FROM s a JOIN s b ON a.k = b.k + 1",
]
ROWS = 240_000


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    rng = np.random.default_rng(5)
    keys = {
        "l": rng.integers(0, 90_000, ROWS),
        "r": rng.permutation(ROWS // 2),
        "hot": np.where(rng.random(ROWS) < 0.6, 7, rng.integers(0, 200_000, ROWS)),
    }
    folders = {name: tmp_path_factory.mktemp(name) for name in keys}
    for name, values in keys.items():
        for part, own in enumerate(np.array_split(values, 6)):
            pq.write_table(pa.table({"k": own, "v": rng.integers(0, 100, len(own))}), folders[name] / f"{part}.parquet")
    return {name: str(folder) for name, folder in folders.items()}


@pytest.fixture
def pool():
    with pool_of(3) as made:
        yield made


@pytest.fixture
def session(pool, tables, routed):
    with js.connect(pool.client) as opened:
        register(opened, tables, partitions=6)
        opened.set("exec.shuffle_partitions", 6)
        yield opened


def after_stage(monkeypatch, number, action):
    """Call `action` between two stages, when the n-th that the driver waits for has finished."""
    calls, complete = [], Runner.complete

    def counted(*args, **options):
        complete(*args, **options)
        calls.append(None)
        if len(calls) == number:
            action()

    monkeypatch.setattr(Runner, "complete", counted)


def disturb(monkeypatch, pool, session, seed):
    """Has workers leave at seeded moments of the next query, and new ones take their places."""
    rng = random.Random(seed)
    session.set("exec.fallback", rng.choice([False, False, "auto", True]))
    events = []

    def change():
        events.append(rng.choice([pool.crash, pool.crash, pool.retire]))
        events[-1](rng.randrange(len(pool.workers)))
        pool.add()

    for number in (rng.randint(1, 2), rng.randint(3, 4), rng.randint(5, 7)):
        after_graph(monkeypatch, number, change, delay=rng.choice([0, 0.01, 0.03, 0.1]))
    return events


@pytest.mark.parametrize("seed", range(max(SEEDS, len(QUERIES))))
def test_random_losses_change_no_row(session, pool, tables, monkeypatch, seed):
    events, sql = disturb(monkeypatch, pool, session, seed), QUERIES[seed % len(QUERIES)]
    session.set("planner.memory.max_query_memory_per_node", "1MiB" if seed % 3 == 2 else "1GiB")
    check(session, tables, sql, ordered="ORDER BY ALL" in sql)
    assert events
    assert_nothing_left(pool.client, collect=True)


def crash_in_mid_join(monkeypatch, pool):
    """Has a worker die when most of the join's tasks have finished, and one has yet to read."""
    events, turns, parcels = [], itertools.count(), Inbox._parcels
    started = collections.defaultdict(lambda: next(turns))

    def crash_once(self, *arguments):
        if self._reading is Reading.PIECE and started[self._partitions.start] == 4 and not events:
            events.append(get_worker())
            time.sleep(0.5)  # The others' outcomes reach the driver meanwhile.
            pool.crash(next(at for at, worker in enumerate(pool.workers) if worker is not events[0]))
        return parcels(self, *arguments)

    monkeypatch.setattr(Inbox, "_parcels", crash_once)
    return events


def other_keys_each_time(part):
    ids = np.arange(part * 20_000, (part + 1) * 20_000)
    return pd.DataFrame({"id": ids, "k": np.random.default_rng().integers(0, ROWS // 2, len(ids))})


@pytest.mark.parametrize("door", ["sql", "to_parquet", "merge"])
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_two_runs_that_differ_never_mix(session, pool, tables, monkeypatch, tmp_path, door, seed):
    """Each id has one partner, in whichever partition. A mix of two runs would have some ids twice and lack others."""
    changing = dd.from_map(other_keys_each_time, range(6), meta={"id": "int64", "k": "int64"})
    session.register("c", changing)
    events = disturb(monkeypatch, pool, session, f"{door} {seed}") if seed else crash_in_mid_join(monkeypatch, pool)
    frame = session.sql("SELECT id FROM c JOIN [shuffle] r USING (k)")
    if door == "sql":
        ids = frame.to_pandas().id
    elif door == "to_parquet":
        frame.to_parquet(tmp_path / "out")
        ids = pd.read_parquet(tmp_path / "out").id
        assert os.listdir(tmp_path) == ["out"]
    else:
        with pool.client.as_current(), dask.config.set({"joinshuffle.exec.shuffle_partitions": 6}):
            ids = js.merge(changing, dd.read_parquet(tables["r"]), on="k", broadcast=False).compute().id
    assert events and np.array_equal(np.sort(ids), np.arange(120_000))


def recovery_after(session, tables, monkeypatch, event):
    """Both sides of the join have been shuffled, by six tasks each, when the event comes."""
    after_stage(monkeypatch, 2, event)
    return check(session, tables, SQL)["recovery"]


def test_a_death_loses_only_the_dead_workers_rows(session, pool, tables, monkeypatch):
    held = []

    def crash():
        shelves = pool.workers[0].extensions["joinshuffle_depot"]._shelves.values()
        held.append(sum(len(shelf.shipments) for shelf in shelves))
        pool.crash()

    recovery = recovery_after(session, tables, monkeypatch, crash)
    assert 0 < sum(stage["tasks"] for stage in recovery["redone"]) <= held[0] < 12
    assert (recovery["lost_workers"], recovery["restarts"]) == (1, [])
    assert check(session, tables, SQL)["recovery"] == {
        "lost_workers": 0,
        "redone": [],
        "restarts": [],
        "fallback": True,
    }


def test_the_profile_and_the_page_say_what_was_redone(session, pool, monkeypatch):
    after_stage(monkeypatch, 2, pool.crash)
    profile = session.sql(SQL).analyze()
    lines = profile.recovery_lines()
    assert any("Redone: " in line and "of stage" in line for line in lines) and all(
        line in str(profile) for line in lines
    )
    assert lines[0] in profile._repr_html_() and latest_entry(pool)["recovery"] == lines


def test_a_retiring_worker_hands_over_its_rows(session, pool, tables, monkeypatch):
    recovery = recovery_after(session, tables, monkeypatch, lambda: [pool.retire(), pool.retire()])
    assert (recovery["redone"], recovery["restarts"], recovery["fallback"]) == ([], [], False)


def test_with_fallback_a_death_loses_nothing(session, pool, tables, monkeypatch):
    session.set("exec.fallback", True)
    recovery = recovery_after(session, tables, monkeypatch, pool.crash)
    assert (recovery["redone"], recovery["restarts"]) == ([], [])


def test_fallback_turns_itself_on_in_a_long_query(session, tables, monkeypatch):
    assert not check(session, tables, SQL)["recovery"]["fallback"]
    monkeypatch.setattr(roster, "LONG_QUERY_SECONDS", 0)
    assert check(session, tables, SQL)["recovery"]["fallback"]


def test_a_query_ends_although_workers_keep_dying(session, pool, tables, monkeypatch):
    for number in range(2, 50, 2):
        after_graph(monkeypatch, number, lambda: [pool.crash(), pool.add()])
    assert check(session, tables, SQL)["recovery"]["restarts"] == []


def test_a_recursion_starts_again(session, pool, monkeypatch):
    after_stage(monkeypatch, 4, lambda: [pool.add(), pool.crash(), pool.crash(), pool.crash()])
    step = "SELECT (k + n) % 1000 AS k, n + 1 FROM t WHERE n < 5"
    sql = f"WITH RECURSIVE t(k, n) AS (SELECT k, 0 FROM r UNION ALL {step}) SELECT COUNT(*) FROM t"
    assert rows(session.sql(sql).to_arrow()) == [(6 * ROWS // 2,)]


def latest_entry(pool):
    history = pool.client.cluster.scheduler.extensions["joinshuffle_history"]
    return history.latest_first()[0].snapshot


def set_status(pool, worker, status):
    async def change():
        worker.status = status

    pool.client.sync(change)
    until(lambda: pool.client.cluster.scheduler.workers[worker.address].status == status)


@pytest.fixture
def troubles(monkeypatch):
    shown = []
    monkeypatch.setattr(ProgressBar, "show", lambda self, seconds, done, total, trouble: shown.append(trouble))
    return shown


@pytest.mark.parametrize("graph", [0, 1, 3])
def test_a_paused_worker_holds_up_nothing(session, pool, tables, monkeypatch, graph):
    monkeypatch.setattr(relief, "LONG_PAUSE_SECONDS", 0.1)
    after_graph(monkeypatch, graph, pause := lambda: set_status(pool, pool.workers[0], Status.paused), delay=0)
    if not graph:
        pause()
    assert check(session, tables, SQL)["recovery"]["redone"] == []
    assert pool.workers[0].status == Status.paused


def test_a_local_table_is_not_sent_to_a_worker_that_has_just_paused(session, pool, tables, monkeypatch):
    local = tables | {"l": pq.read_table(tables["l"])}
    session.register("l", local["l"], partitions=3)
    after_stage(monkeypatch, 1, lambda: set_status(pool, pool.workers[0], Status.paused))
    check(session, local, SQL)


def test_a_merge_does_without_a_worker_that_pauses(pool, tables, monkeypatch):
    monkeypatch.setattr(relief, "LONG_PAUSE_SECONDS", 0.1)

    turns = itertools.count()

    def pause_at_first(part):
        if next(turns) == 0:
            set_status(pool, get_worker(), Status.paused)
        return len(part)

    READERS.append(pause_at_first)
    with pool.client.as_current():
        merged = js.merge(dd.read_parquet(tables["l"]), dd.read_parquet(tables["r"]), on="k", npartitions=6)
        assert merged.map_partitions(read_with_latest, meta=(None, "int64")).compute().sum() == ROWS
    assert any(worker.status == Status.paused for worker in pool.workers)


READERS = []  # The workers share this process, and so need no pickle of the pool.


def read_with_latest(part):
    return pd.Series([READERS[-1](part)])


def test_a_query_says_that_it_waits_for_paused_workers(session, pool, tables, monkeypatch, troubles):
    seen = []

    def resume_once_shown():
        until(lambda: any("waiting for a worker" in trouble for trouble in troubles) and latest_entry(pool)["trouble"])
        seen.append(latest_entry(pool))
        set_status(pool, pool.workers[0], Status.running)

    after_stage(monkeypatch, 1, lambda: [set_status(pool, worker, Status.paused) for worker in pool.workers])
    (resuming := threading.Thread(target=resume_once_shown)).start()
    check(session, tables, SQL)
    resuming.join()
    assert seen[0]["state"] == "running" and f"{pool.workers[0].address}" in seen[0]["trouble"]
    assert "are paused for lack of memory" in seen[0]["trouble"]


def test_a_query_gives_up_on_workers_that_stay_paused(session, pool, monkeypatch):
    monkeypatch.setattr(survey, "STALL_SECONDS", 0.3)
    for worker in pool.workers:
        set_status(pool, worker, Status.paused)
    with pytest.raises(js.Error, match=r"gave up after .* are paused"):
        session.sql(SQL).analyze()
    assert latest_entry(pool)["state"] == "failed"


def test_a_query_goes_on_when_all_its_workers_have_been_replaced(session, pool, tables, monkeypatch):
    after_graph(monkeypatch, 2, lambda: [pool.crash(), pool.crash(), pool.crash(), pool.add()], delay=0)
    check(session, tables, SQL)


def test_later_stages_use_a_worker_that_arrives(session, pool, monkeypatch):
    monkeypatch.setattr(roster, "SURVEY_SECONDS", 0)
    after_graph(monkeypatch, 1, lambda: pool.add(threads=3))
    session.sql(SQL).analyze()
    assert pool.workers[-1].state.executed_count >= 3


def test_a_worker_takes_tasks_by_its_threads(session, pool):
    large = pool.add(threads=9)
    session.set("exec.shuffle_partitions", 12)
    session.sql(SQL).analyze()
    assert large.state.executed_count > 4 * max(worker.state.executed_count for worker in pool.workers[:3])


def test_an_adaptive_cluster_grows_from_no_worker(tables):
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, memory_limit=0, **addresses) as cluster,
        Client(cluster, set_as_default=False) as client,
        js.connect(client) as session,
    ):
        cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=2)
        register(session, tables, partitions=6)
        for _ in range(2):
            check(session, tables, SQL)
            until(lambda: not client.nthreads())


def test_many_small_partitions_share_tasks(session, pool, tables):
    session.set("exec.shuffle_partitions", 400)
    (join,) = check(session, tables, SQL)["joins"]
    assert len(join["partition_rows"]) == 400
    assert sum(worker.state.executed_count for worker in pool.workers) < 60


@pytest.mark.parametrize(("condition", "is_enough"), [("TRUE", True), ("l.v + r.v > 196", False)])
def test_a_limit_stops_the_probe_side_early(session, tables, condition, is_enough):
    configure(session, {"planner.enable_runtime_filter": False})
    sql = f"SELECT l.k, l.v, r.v FROM l JOIN [shuffle] r ON l.k = r.k AND {condition}"
    frame = session.sql(f"{sql} LIMIT 50")
    got, every = rows(frame.to_arrow()), duck(tables).sql(sql.replace("[shuffle]", "")).fetchall()
    assert len(got) == min(50, len(every)) and set(got) <= set(every)
    assert (frame.profile.to_dict()["joins"][0]["probe_rows"] < ROWS / 5) == is_enough


def test_a_limit_that_has_stopped_early_never_comes_short(session, pool, tmp_path, monkeypatch):
    def matches_first_at_first(part):
        keys = np.r_[np.arange(50_000), np.full(50_000, -1)]
        return pd.DataFrame({"k": keys[::-1] if (tmp_path / "again").exists() else keys})

    def try_and_lose_all(*arguments):
        if (is_enough := try_limit(*arguments)) and not (tmp_path / "again").exists():
            (tmp_path / "again").touch()
            pool.add()
            for _ in range(3):
                pool.crash()
        return is_enough

    try_limit = Run._try_limit
    monkeypatch.setattr(Run, "_try_limit", try_and_lose_all)
    session.register("c", dd.from_map(matches_first_at_first, range(6), meta={"k": "int64"}))
    session.set("planner.enable_runtime_filter", False)
    assert len(session.sql("SELECT * FROM c JOIN [shuffle] r USING (k) LIMIT 500").to_arrow()) == 500
    assert (tmp_path / "again").exists()


def test_a_window_over_a_sort_sees_all_rows_that_tie(session, tables):
    ranks = "SELECT RANK() OVER (ORDER BY k) AS n, COUNT(*) OVER (ORDER BY k) AS m FROM (FROM hot ORDER BY k)"
    check(session, tables, f"SELECT COUNT(DISTINCT n), SUM(n), SUM(m) FROM ({ranks})")


def test_a_sort_spreads_equal_values(session, tables, tmp_path):
    session.sql("SELECT k = 7 AS is_hot, v FROM hot ORDER BY is_hot").to_parquet(tmp_path / "out")
    parts = [pq.read_table(path) for path in sorted((tmp_path / "out").glob("*.parquet"))]
    assert max(map(len, parts)) < 0.4 * ROWS
    whole = pa.concat_tables(parts)
    assert np.all(np.diff(whole["is_hot"].to_numpy().astype(int)) >= 0)
    assert_same_rows(
        rows(whole.group_by("is_hot").aggregate([("v", "sum")])),
        duck(tables).sql("SELECT k = 7, SUM(v) FROM hot GROUP BY 1").fetchall(),
    )
