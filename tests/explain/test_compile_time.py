"""Compiling is shown apart from the operators' own time."""

import threading

import numba
import pyarrow as pa
from numba.core.compiler_lock import global_compiler_lock

from joinshuffle.execution.operators.join.build_side import BuildSide
from joinshuffle.kernels import compile_clock


def compile_at_the_next_build():
    usual = BuildSide.matcher

    def matcher(side):
        BuildSide.matcher = usual
        numba.njit(lambda count: sum(range(count)))(3)
        return usual(side)

    BuildSide.matcher = matcher


def test_a_small_join_is_not_charged_for_compiling(session):
    session.register("t", pa.table({"k": range(25)}), partitions=8)
    frame = session.sql("SELECT * FROM t a JOIN [broadcast] t b USING (k)")
    frame.analyze()
    session.client.run(compile_at_the_next_build)
    profile = frame.analyze()
    (join,) = (one for one in profile.to_dict()["operators"] if "Join" in one["label"])
    assert join["seconds"] < join["compile_seconds"]
    assert 0 < profile.to_dict()["compile_seconds"] <= profile.seconds
    for shown in (str(profile), profile._repr_html_()):
        assert "of it compiling" in shown and "for compiling" in shown


def test_a_thread_that_waits_for_the_compiler_is_timed():
    spans, seconds = [], []

    def wait():
        with compile_clock.recording(spans), global_compiler_lock, global_compiler_lock:
            pass
        seconds.append(compile_clock.thread_seconds())

    with global_compiler_lock:
        (thread := threading.Thread(target=wait)).start()
    thread.join()
    assert len(spans) == 1 and seconds[0] > 0


def test_waiting_for_a_shared_table_counts_only_while_its_maker_compiles():
    def after_compiling(key, make):
        def compile_elsewhere():
            with global_compiler_lock:
                pass

        (thread := threading.Thread(target=compile_elsewhere)).start()
        thread.join()
        return key

    before = compile_clock.thread_seconds()
    assert compile_clock.shared(lambda key, make: make(), "key", lambda: "made") == "made"
    assert compile_clock.thread_seconds() == before
    assert compile_clock.shared(after_compiling, "key", lambda: "made") == "key"
    assert compile_clock.thread_seconds() > before
