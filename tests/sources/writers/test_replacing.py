"""A write is failed, killed and overtaken at each of its filesystem calls. Readers get the old rows or the new."""

import contextlib
import errno
import functools
import itertools
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from fsspec.implementations.local import LocalFileSystem
from support.object_store import serving
from support.source_samples import collected

import joinshuffle as js
from joinshuffle.plan.expressions import Column
from joinshuffle.sources import open_table
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.files.markers import token_of
from joinshuffle.sources.parquet.buckets import Bucketing
from joinshuffle.sources.writers import replacing
from joinshuffle.sources.writers.file_layout import Layout
from joinshuffle.sources.writers.parquet_writer import FolderTransaction

OLD, NEW, LATER = [1, 2], [3, 4], [5, 6]
CHANGES = ["pipe_file", "cp_file", "rm_file", "mkdir", "makedirs", "rmdir"]
LOOKS = ["open", "info", "exists", "ls", "find", "glob", "size", "modified"]
OS_CALLS = ["replace", "listdir", "fsync"]
# S3 is slow, so only some of its calls are tried unless this is set.
EVERY_CALL = "JOINSHUFFLE_TEST_EVERY_CALL" in os.environ
_thread = threading.local()


class Killed(BaseException):
    pass


def intercepted(call, name, hook):
    """`hook(name, run)` stands in for each call that is not made inside another."""

    def wrapper(*arguments, **options):
        active = hook or getattr(_thread, "hook", None)
        if active is None or getattr(_thread, "is_inside", False):
            return call(*arguments, **options)
        _thread.is_inside = True
        try:
            return active(name, lambda: call(*arguments, **options))
        finally:
            _thread.is_inside = False

    return wrapper


class Place:
    """A table's folder, on disk or on S3."""

    def __init__(self, root, server=None):
        self.files, self.options = (server.files, server.options) if server else (LocalFileSystem(True), None)
        self._paths = (f"{root}/{number}/t" for number in itertools.count())
        self._hook = None
        self._watched = self._hooked(lambda name, run: self._hook(name, run) if self._hook else run())

    def _hooked(self, hook):
        kind = s3fs.S3FileSystem if self.options else LocalFileSystem
        files = kind(**(self.options or {}), skip_instance_cache=True)
        for name in CHANGES + LOOKS:
            setattr(files, name, intercepted(getattr(files, name), name, hook if self.options else None))
        return files

    def start(self, values=OLD):
        self.path = next(self._paths)
        self.url = f"s3://{self.path}" if self.options else self.path
        for folder, value in zip(["", "day=1/"], values, strict=False):
            with self.files.open(f"{self.path}/{folder}old[{value}].parquet", "wb") as stream:
                pq.write_table(pa.table({"a": [value]}), stream)

    @contextlib.contextmanager
    def location(self, hook):
        if hook is None:
            yield Location.parse(self.url, self.options)
            return
        self._hook = hook
        _thread.hook = None if self.options else hook
        try:
            yield Location(self._watched, self.path)
        finally:
            _thread.hook = None

    def write(self, values, hook=None, overwrite=True):
        layout = Layout((("a", Column("a", pa.int64())),))
        with self.location(hook) as location, FolderTransaction(location, layout, overwrite) as transaction:
            written = [[transaction.writer.write_file(pa.table({"a": [value]}))] for value in values]
            transaction.commit(written, Bucketing(("a",), len(values)))

    def write_days(self, days, hook=None, overwrite="partitions"):
        """Writes each value of `days` twice, so that a partition has two files."""
        layout = Layout(tuple((name, Column(name, pa.int64())) for name in ("a", "day")), ("day",))
        with self.location(hook) as location, FolderTransaction(location, layout, overwrite) as transaction:
            write = transaction.writer.write_file
            written = [write(pa.table({"a": [value]}), texts=(str(day),)) for day, value in 2 * list(days.items())]
            transaction.commit([written], None)

    def days(self, below=""):
        values = self.read(below)
        assert values[::2] == values[1::2]
        return {value % 10: value for value in values}

    def read(self, below=""):
        try:
            return sorted(collected(open_table(self.url + below, storage_options=self.options))["a"].to_pylist())
        except js.Error as error:
            assert any(text in str(error) for text in ("there are no", "no such", "no file matches")), error
            return []

    def leftovers(self):
        names = [path.removeprefix(f"{self.path}/") for path in self.files.find(self.path, withdirs=not self.options)]
        return [name for name in names if name.startswith("_joinshuffle-")]

    def assert_is_just(self, values):
        assert self.read() == values == sorted(pq.read_table(self.path, filesystem=self.files)["a"].to_pylist())
        assert not self.leftovers()


@pytest.fixture
def disk(tmp_path, monkeypatch):
    for name in OS_CALLS:
        monkeypatch.setattr(os, name, intercepted(getattr(os, name), name, None))
    return Place(str(tmp_path))


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(replacing, "_LONGEST_COPY", timedelta(0))
    with serving() as server:
        place = Place("shop", server)
        place.server = server
        yield place


@pytest.fixture(params=["disk", "store"])
def place(request):
    return request.getfixturevalue(request.param)


def each_call(place, act, values=OLD):
    """Gives a hook for each call of a write, which has `act(run)` make that call."""
    is_sampled = place.options and not EVERY_CALL
    for position in itertools.count(4, 6) if is_sampled else itertools.count():
        calls, reached = itertools.count(), []

        def hook(name, run, position=position, calls=calls, reached=reached):
            if reached and reached[0] is Killed:
                raise Killed
            if (is_sampled and name not in CHANGES) or next(calls) != position:
                return run()
            reached.append(None)
            try:
                return act(run)
            except Killed:
                reached[0] = Killed
                raise

        place.start(values)
        yield hook
        if not reached:
            assert position > 8
            return


def refuse(run):
    raise OSError(errno.EIO, "broken")


def lose_the_reply(run):
    run()
    refuse(run)


def kill(run):
    raise Killed


def check_failures(place, act, before):
    for hook in each_call(place, act, before):
        try:
            place.write(NEW, hook, overwrite=bool(before))
        except js.Error as error:
            now = place.read()
            assert now in (before, NEW)
            assert not place.leftovers() or f"{place.url}/_joinshuffle-" in str(error)
            assert ("rows are committed" in str(error)) == (now == NEW)
        else:
            place.assert_is_just(NEW)


def test_a_failed_call_leaves_the_old_rows_or_the_new(place):
    check_failures(place, refuse, OLD)


@pytest.mark.parametrize(("act", "before"), [(lose_the_reply, OLD), (refuse, [])])
def test_lost_replies_and_first_writes(disk, act, before):
    check_failures(disk, act, before)


def test_a_kill_leaves_the_old_rows_or_the_new_and_the_next_write_clears_up(place):
    for hook in each_call(place, kill):
        with contextlib.suppress(Killed):
            place.write(NEW, hook)
        now = place.read()
        assert now in (OLD, NEW)
        assert place.read("/**/*.parquet") == now
        assert place.read("/day=1") == ([2] if now == OLD else [])
        place.write(LATER)
        place.assert_is_just(LATER)


def test_a_write_that_is_overtaken_changes_nothing(disk):
    def overtake(run):
        disk.write(LATER)
        return run()

    for hook in each_call(disk, overtake):
        try:
            disk.write(NEW, hook)
        except js.Error as error:
            assert "began later" in str(error)
            disk.assert_is_just(LATER)
        else:
            assert disk.read() in (NEW, LATER)
            disk.assert_is_just(disk.read())


def interleaved(seed, *actors):
    """Runs the actors a few calls at a time, in a seeded order. Gives what each returned, or its error."""
    chooser, turn = random.Random(seed), threading.Condition()
    running, current, keenness = list(range(len(actors))), [0], chooser.choice([0.5, 0.1, 0.03])

    def pass_on():
        current[0] = chooser.choice(running or [None])
        turn.notify_all()

    def perform(number):
        def hook(name, run):
            if chooser.random() < keenness:
                pass_on()
                turn.wait_for(lambda: current[0] == number)
            return run()

        with turn:
            turn.wait_for(lambda: current[0] == number)
            try:
                return actors[number](hook)
            except js.Error as error:
                return error
            finally:
                running.remove(number)
                pass_on()

    with ThreadPoolExecutor(len(actors)) as pool:
        return list(pool.map(perform, range(len(actors))))


@pytest.mark.parametrize("before", [OLD, []])
def test_writers_and_a_reader_at_once(disk, before):
    def lists(hook):
        for _ in range(6):
            with disk.location(hook) as location, contextlib.suppress(*[] if before else [js.Error]):
                files = Listing(location, Listing.of([disk.path], None).members).files()
                assert len(files) == 2 and len({file.name.partition("-0000")[2][1:] for file in files}) == 1

    def writes(values):
        def checked(hook):
            def checking(name, run):
                result = hook(name, run)
                assert name not in [*CHANGES, "replace"] or disk.read() in (before, NEW, LATER)
                return result

            disk.write(values, checking, overwrite=bool(before))
            return values

        return checked

    for seed in range(300 if EVERY_CALL else 12):
        disk.start(before)
        *outcomes, listing_error = interleaved(seed, writes(NEW), writes(LATER), lists)
        assert listing_error is None
        succeeded = [outcome for outcome in outcomes if isinstance(outcome, list)]
        assert succeeded if before else len(succeeded) < 2, outcomes
        disk.assert_is_just(disk.read())
        assert disk.read() in (succeeded or [NEW, LATER])


def test_a_copy_that_arrives_after_its_write_was_stopped_stays_hidden(store, monkeypatch):
    monkeypatch.setattr(replacing, "_LONGEST_COPY", timedelta(hours=1))

    def dies_copying(name, run):
        return kill(run) if name in ("cp_file", "rm_file") else run()

    store.start()
    with pytest.raises(Killed):
        store.write(NEW, dies_copying)
    content = store.files.cat_file(f"{store.path}/{next(name for name in store.leftovers() if '.staged/' in name)}")
    store.write(LATER)
    (marker,) = store.leftovers()
    store.files.pipe_file(f"{store.path}/part-00000-{marker.removesuffix('.placing')[-16:]}.parquet", content)
    assert store.read() == LATER


@pytest.mark.parametrize("status", ["403 Forbidden", "204 No Content"])
def test_a_delete_that_is_not_done_is_no_success(store, status):
    store.start()
    store.server.answer = lambda method, path: status if method == "DELETE" and "old[2]" in path else None
    with pytest.raises(js.Error, match="new rows are committed"):
        store.write(NEW)
    assert store.read() == NEW


def test_credentials_for_the_prefix_alone_will_do(store):
    store.start([])
    store.server.allow_only(f"{store.path}/")
    store.write(OLD, overwrite=False)
    store.write(NEW)
    assert store.read() == store.read("/*.parquet") == store.read("/**/*.parquet") == NEW


def test_a_partition_is_not_written_under_an_unfinished_write_of_its_table(disk):
    disk.start()
    with pytest.raises(Killed):
        disk.write(NEW, lambda name, run: kill(run) if name == "rm_file" else run())
    disk.url += "/day=2"
    with pytest.raises(js.Error, match="has not finished"):
        disk.write(LATER)


# A value's last digit is its day.
FIRST, SECOND, THIRD = {1: 11, 2: 12, 3: 13}, {2: 22, 3: 23, 4: 24}, {3: 33, 5: 35}


@pytest.mark.parametrize(("before", "overwrite"), [(FIRST, "partitions"), (FIRST, True), ({}, False)])
def test_partitions_outlast_a_kill_and_the_next_write_keeps_what_readers_saw(disk, before, overwrite):
    after = before | SECOND if overwrite == "partitions" else SECOND

    def changes(hook):
        return lambda name, run: hook(name, run) if EVERY_CALL or name in [*CHANGES, "replace"] else run()

    for hook in each_call(disk, kill, []):
        if before:
            disk.write_days(before)
        with contextlib.suppress(Killed):
            disk.write_days(SECOND, changes(hook), overwrite)
        now = disk.days()
        assert now in (before, after) and disk.days("/day=*/*.parquet") == now
        disk.write_days(THIRD, overwrite=False if not now and disk.leftovers() else "partitions")
        disk.assert_is_just(sorted(2 * [*(now | THIRD).values()]))


@pytest.mark.parametrize("overwrites", [("partitions", "partitions"), (True, "partitions")])
def test_writers_of_partitions_at_once_lose_no_other_partition(disk, overwrites):
    def applied(state, number):
        return (state if overwrites[number] == "partitions" else {}) | (SECOND, THIRD)[number]

    states = {order: functools.reduce(applied, order, FIRST) for order in [(), (0,), (1,), (0, 1), (1, 0)]}

    def writes(number):
        def checked(hook):
            def checking(name, run):
                result = hook(name, run)
                assert name not in ("pipe_file", "rm_file") or disk.days() in states.values()
                return result

            disk.write_days((SECOND, THIRD)[number], checking, overwrites[number])
            return number

        return checked

    def by_write(days):
        """Groups the days by the write that made them, given a mark of that write for each."""
        return {frozenset(day for day, own in days if own == mark) for _, mark in days}

    def lists(hook):
        for _ in range(4):
            with disk.location(hook) as location:
                names = [file.name for file in Listing(location, Listing.of([disk.path], None).members).files()]
            days = [(int(name.removeprefix("/day=")[0]), token_of(name)) for name in names]
            assert len(days) == 2 * len(dict(days))
            assert by_write(days) in [
                by_write([(day, value // 10) for day, value in s.items()]) for s in states.values()
            ]

    for seed in range(100 if EVERY_CALL else 4):
        disk.start([])
        disk.write_days(FIRST)
        *outcomes, listing_error = interleaved(seed, writes(0), writes(1), lists)
        assert listing_error is None
        succeeded = {outcome for outcome in outcomes if isinstance(outcome, int)}
        assert succeeded and disk.days() in [state for order, state in states.items() if succeeded <= set(order)]
        disk.assert_is_just(disk.read())


def test_a_run_of_killed_writes_loses_no_partition(place, monkeypatch):
    monkeypatch.setattr(replacing, "_LONGEST_COPY", timedelta(hours=1))
    chooser, state = random.Random(1), FIRST
    place.start([])
    place.write_days(FIRST)
    for number in range(2, (150 if EVERY_CALL else 15) // (5 if place.options else 1) + 2):
        days = {day: 10 * number + day for day in chooser.sample(range(5), 2)}
        overwrite, changes = chooser.choice([True, *3 * ["partitions"]]), itertools.count(-chooser.randrange(10, 40))

        def hook(name, run, changes=changes):
            return kill(run) if name in [*CHANGES, "replace"] and next(changes) >= 0 else run()

        with contextlib.suppress(Killed):
            place.write_days(days, hook, overwrite)
        before, state = state, place.days()
        assert state in (before, days if overwrite is True else before | days)
    place.write_days(THIRD)
    assert place.days() == state | THIRD
    assert pq.read_table(place.path, filesystem=place.files).num_rows == 2 * len(state | THIRD)
