"""One session, used by several threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from joinshuffle.common.caching import cached_property
from joinshuffle.execution.driver.local_tables import LocalTables
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter
from joinshuffle.plan.types import BIGINT

THREADS = 4


def at_once(work):
    start = threading.Barrier(THREADS)

    def started(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(started, range(THREADS)))


def test_no_thread_waits_for_the_columns_of_another_plan():
    inside, column = threading.Barrier(THREADS, timeout=20), Column("k", BIGINT)

    class Leaf(Node):
        @cached_property
        def columns(self):
            inside.wait()
            return (column,)

    assert at_once(lambda _: Filter(Leaf(), ()).column_set) == [{column}] * THREADS


def test_threads_that_race_for_a_cached_value_get_the_same_one():
    inside = threading.Barrier(THREADS, timeout=20)

    class Owner:
        @cached_property
        def value(self):
            inside.wait()
            return object()

    owner = Owner()
    assert set(at_once(lambda _: owner.value)) == {owner.value}


@pytest.mark.parametrize("options", [{"partitions": 3}, {"distributed_by": "k", "buckets": 3}])
def test_threads_that_first_use_a_table_together_send_it_once(session, monkeypatch, options):
    sends, send = [], LocalTables._send
    monkeypatch.setattr(LocalTables, "_send", lambda *arguments: sends.append(1) or send(*arguments))
    session.register("t", pa.table({"k": range(50)}), **options)

    def count(number):
        session.register(f"other{number}", pa.table({"k": [number]}))
        return session.sql(f"SELECT COUNT(*) AS n FROM t a JOIN t b USING (k) WHERE k >= {number}").to_arrow()["n"][0]

    assert [n.as_py() for n in at_once(count)] == [50, 49, 48, 47]
    assert len(sends) == 1
