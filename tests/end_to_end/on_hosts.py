"""Queries on three hosts that share no disk, with tables on S3. `test_hosts.py` runs this file.

Starting a worker takes seconds, so the tests that end one come last.
"""

import contextlib
import os
import socket
import time
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import configure, duck, register, without_hints
from support.hosted_cluster import S3, started
from support.small_clusters import until

import joinshuffle as js

SQL = "SELECT l.k, l.v AS v_x, r.v AS v_y FROM l JOIN [shuffle] r ON l.k = r.k"
PARTS = 4
NOTHING_LOST = {"lost_workers": 0, "redone": [], "restarts": []}


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(5)
    sizes = {"l": 160_000, "r": 120_000}
    return {
        name: pa.table({"k": rng.integers(0, 10**6, n), "v": rng.integers(0, 10**9, n)}) for name, n in sizes.items()
    }


@pytest.fixture(scope="module")
def expected(tables):
    return in_order(duck(tables).sql(without_hints(SQL)).to_arrow_table())


def in_order(table):
    return table.sort_by([(name, "ascending") for name in table.column_names]).to_pydict()


def parts_of(table):
    size = len(table) // PARTS
    return {f"{part}.parquet": table.slice(part * size, size) for part in range(PARTS)}


@pytest.fixture(scope="module")
def rig(tmp_path_factory, tables):
    with started(tmp_path_factory.mktemp("shared")) as made:
        for name, table in tables.items():
            for file, part in parts_of(table).items():
                pq.write_table(part, f"shop/{name}/{file}", filesystem=made.files)
        yield made


@pytest.fixture
def session(rig, tables, request):
    """Its parameter may give the host of each worker by number, and their memory limit."""
    hosts, memory = getattr(request, "param", ([0, 1, 2], None))
    rig.staff([rig.hosts[number] for number in hosts], memory)
    until(rig.is_at_rest)
    with js.connect(rig.client) as opened:
        register(opened, {name: f"s3://shop/{name}/" for name in tables}, storage_options=S3)
        configure(opened, {"exec.shuffle_partitions": 6, "exec.fallback": False})
        yield opened


def through_sql(session, rig):
    """Like the other routes, this returns a function that reads the join's rows, and the profile."""
    frame = session.sql(SQL)
    table = frame.to_arrow()
    return lambda: in_order(table), frame.profile.to_dict()


def through_parquet(session, rig):
    frame, folder = session.sql(SQL), f"shop/{uuid.uuid4().hex}"
    frame.to_parquet(f"s3://{folder}", storage_options=S3)

    def read():
        files = rig.files.find(folder)  # Hidden files would count too.
        return in_order(pa.concat_tables(pq.read_table(pa.BufferReader(rig.files.cat(file))) for file in files))

    return read, frame.profile.to_dict()


def through_merge(session, rig):
    merged = js.merge(session.table("l").to_dask(PARTS), session.table("r").to_dask(PARTS), on="k", broadcast=False)
    table = pa.Table.from_pandas(merged.compute(), preserve_index=False)
    return lambda: in_order(table), None


def with_fault(route, session, rig, fault):
    """Take a route, in the middle of which `fault` is given the address of the worker with the most shuffled rows."""

    def hit():
        held = rig.shipments()
        fault(max(held, key=lambda address: len(held[address])))

    return rig.in_mid_shuffle(lambda: route(session, rig), hit)


def assert_only_the_lost_is_redone(profile):
    recovery = profile["recovery"]
    assert recovery["lost_workers"] == 1 and recovery["restarts"] == []
    assert 0 < sum(stage["tasks"] for stage in recovery["redone"]) < 2 * PARTS


def assert_nothing_is_redone(profile):
    assert profile["recovery"]["redone"] == profile["recovery"]["restarts"] == []


@pytest.mark.parametrize("session", [([0, 1, 2], "0")], indirect=True)
def test_workers_with_no_memory_limit(session, rig, expected):
    assert not any(rig.client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit).values())
    read, profile = through_sql(session, rig)
    assert read() == expected
    assert profile["recovery"].items() >= NOTHING_LOST.items()


def test_each_host_has_its_own_name_and_spill_folder(rig):
    rig.staff(rig.hosts)
    assert len(set(rig.client.run(socket.gethostname).values())) == 3
    for address, folder in rig.client.run(lambda dask_worker: dask_worker.local_directory).items():
        assert [host for host in rig.hosts if host.view(folder).exists()] == [rig.workers[address].host]
    assert os.listdir(rig.private) == []


def test_joins_and_writes_that_spill_over_slow_links(session, rig, expected, tmp_path_factory):
    configure(session, {"planner.memory.max_query_memory_per_node": "1MiB", "exec.max_hash_table_size": 5000})
    with contextlib.ExitStack() as links:
        for host in rig.hosts:
            links.enter_context(host.delayed(5, tmp_path_factory.mktemp("d")))
        for address in rig.workers:
            start = time.monotonic()
            rig.client.run(os.getpid, workers=[address])
            assert time.monotonic() - start >= 0.01
        for route, fallback in (through_sql, True), (through_parquet, False):
            session.set("exec.fallback", fallback)
            read, profile = route(session, rig)
            assert read() == expected
            assert any(operator["spilled_bytes"] for operator in profile["operators"])
            assert profile["recovery"].items() >= NOTHING_LOST.items()


def write_part(table, path):
    if path.suffix == ".csv":
        table.to_pandas().to_csv(path, index=False)
    else:
        pq.write_table(table, path, compression="none", use_dictionary=False)  # The size then ignores the values.


def copies_of(table, rig, suffix):
    """Give the client and each host a copy of the table at one path, each with other times. Return that path."""
    folder = rig.private / uuid.uuid4().hex
    for number, view in enumerate([folder, *(host.view(folder) for host in rig.hosts)]):
        view.mkdir()
        for file, part in parts_of(table).items():
            write_part(part, path := (view / file).with_suffix(suffix))
            os.utime(path, (10**9 + number, 10**9 + number))
    return folder


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_equal_copies_with_other_times(session, rig, tables, expected, suffix):
    session.register("l", str(copies_of(tables["l"], rig, suffix)))
    assert through_sql(session, rig)[0]() == expected


def with_two_values_swapped(part):
    """Neither the file's size nor its statistics show this change."""
    values = part["v"].to_numpy().copy()
    values[[100, 30_000]] = values[[30_000, 100]]
    return part.set_column(1, "v", pa.array(values))


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        (".parquet", lambda part: part.slice(1)),
        (".parquet", with_two_values_swapped),
        (".csv", with_two_values_swapped),
        (".parquet", None),
    ],
    ids=["shorter", "same footer", "text", "missing"],
)
def test_one_host_has_other_files(session, rig, tables, expected, suffix, change):
    folder = copies_of(tables["l"], rig, suffix)
    for file, part in parts_of(tables["l"]).items():
        (path := (rig.hosts[1].view(folder) / file).with_suffix(suffix)).unlink()
        if change:
            write_part(change(part), path)
    with pytest.raises(js.Error, match=rf"{folder}/\d{suffix}.* Workers must see the client's paths"):
        session.register("l", str(folder))
        # A task may run on another worker than the one that it prefers, but not every time.
        for _ in range(5):
            assert through_sql(session, rig)[0]() == expected


@pytest.mark.parametrize("is_on_hosts", [False, True])
def test_a_write_to_a_folder_that_is_not_shared(session, rig, tables, is_on_hosts):
    folder = copies_of(tables["l"], rig, ".parquet") if is_on_hosts else rig.private / "only-here"
    views = [folder, *(host.view(folder) for host in rig.hosts)]

    def files():
        return {path: path.read_bytes() for view in views for path in view.rglob("*") if path.is_file()}

    before = files()
    with pytest.raises(js.Error, match=rf"Cannot write {folder}.* Workers must see the client's paths"):
        session.sql(SQL).to_parquet(str(folder), overwrite=True)
    until(rig.is_at_rest)
    assert files() == before and folder.exists() == is_on_hosts


@pytest.mark.parametrize(("route", "fallback"), [(through_sql, False), (through_sql, True), (through_parquet, False)])
def test_a_host_is_cut_off_and_comes_back(session, rig, expected, route, fallback):
    session.set("exec.fallback", fallback)
    workers = set(rig.workers)
    with contextlib.ExitStack() as cut:

        def cut_off(address):
            cut.enter_context(rig.workers[address].host.cut_off())
            if route is through_parquet or fallback:  # One case waits in real time.
                rig.hasten_silence(address)

        read, profile = with_fault(route, session, rig, cut_off)
    assert read() == expected
    (assert_nothing_is_redone if fallback else assert_only_the_lost_is_redone)(profile)
    until(rig.is_at_rest)  # The host's old tasks have now had their chance to write, and its old rows are dropped.
    assert read() == expected and set(rig.states()) == workers


@pytest.mark.parametrize("route", [through_sql, through_merge, through_parquet])
def test_a_worker_is_killed(session, rig, expected, route):
    read, profile = with_fault(route, session, rig, rig.kill)
    assert read() == expected
    if profile:
        assert_only_the_lost_is_redone(profile)


def test_a_retiring_worker_hands_its_rows_over(session, rig, expected):
    read, profile = with_fault(through_sql, session, rig, rig.retire)
    assert read() == expected
    assert_nothing_is_redone(profile)


@pytest.mark.parametrize("session", [([0, 0, 1], None)], indirect=True)
def test_fallback_outlives_a_host_with_two_workers(session, rig, expected):
    def kill_the_host(_):
        held = rig.shipments()
        near = [address for address in held if rig.workers[address].host is rig.hosts[0]]
        (far,) = held.keys() - near
        assert sorted(held[near[0]] + held[near[1]]) == sorted(held[far]) != []
        for address in near:
            rig.kill(address)

    session.set("exec.fallback", True)
    read, profile = with_fault(through_sql, session, rig, kill_the_host)
    assert read() == expected
    assert_nothing_is_redone(profile)
