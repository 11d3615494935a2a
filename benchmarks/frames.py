"""Dask DataFrame programs on plain Dask, with js.merge, and unchanged under js.accelerate().

The ways take turns on one cluster, and a program's time includes building its frame. Answers are checked against plain
Dask's.
"""

import argparse
import contextlib
import logging
import statistics
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
from answers import agree, rows
from common import best_seconds, cluster
from tpch_programs import TPCH_PROGRAMS
from typical_programs import TYPICAL_PROGRAMS
from workloads import tpch_tables

import joinshuffle as js

TARGET_GAIN = 4
PATIENCE_SECONDS = 300


def own_merge(left, right, **options):
    return left.merge(right, **options)


# name -> the context that a program runs in, and the merge that it calls
WAYS = {
    "Dask": (contextlib.nullcontext, own_merge),
    "js.merge": (contextlib.nullcontext, js.merge),
    "accelerate": (js.accelerate, own_merge),
}


@contextlib.contextmanager
def current_cluster(**options):
    with cluster(**options) as client, client.as_current():
        yield client


def reader(scale):
    tables = tpch_tables(scale, floats=True)
    return lambda table: dd.read_parquet(tables[table])


def run(program, way, finish=lambda frame: frame.compute()):
    """Builds program(merge) in one of the WAYS, and gives what `finish` makes of it."""
    context, merge = WAYS[way]
    with context():
        return finish(program(merge))


def check(name, way, answer, expected):
    ours, theirs = rows(answer), rows(expected)
    if not agree(ours, theirs):
        raise SystemExit(f"{way} and Dask disagree on {name}: {ours[:2]}, {theirs[:2]}")


def checked_seconds(name, program, ways, rounds):
    """The best time of each way."""
    answers = {}

    def keep_answer(way):
        answers[way] = run(program, way)

    seconds = best_seconds({way: partial(keep_answer, way) for way in ways}, rounds)
    for way, answer in answers.items():
        check(name, way, answer, answers["Dask"])
    return seconds


def report(name, seconds):
    """Prints each way's time, and how many times as fast as Dask it is."""
    cells = [
        f"{way} {taken:7.3f} s" + ("" if way == "Dask" else f" {seconds['Dask'] / taken:5.2f} x")
        for way, taken in seconds.items()
    ]
    print(f"{name:22}", *cells, sep="   ", flush=True)


def compare(programs, ways, rounds):
    """Reports each program and their total, and gives the total time of each way."""
    totals = dict.fromkeys(ways, 0)
    with current_cluster(memory="8GiB"):
        for name, program in programs.items():
            seconds = checked_seconds(name, program, ways, rounds)
            report(name, seconds)
            totals = {way: totals[way] + seconds[way] for way in ways}
    report("total", totals)
    return totals


def typical_programs(scale):
    read = reader(scale)
    return {name: partial(program, read) for name, program in TYPICAL_PROGRAMS.items()}


def typical(options):
    """five typical programs"""
    totals = compare(typical_programs(options.scale or 10), list(WAYS), options.rounds)
    gains = ", ".join(f"{way} {totals['Dask'] / totals[way]:.2f}" for way in WAYS if way != "Dask")
    print(f"times as fast as Dask: {gains} (target {TARGET_GAIN})")


def tpch(options):
    """TPC-H's queries"""
    read = reader(options.scale or 5)
    programs = {f"q{number}": lambda _, number=number: TPCH_PROGRAMS[f"q{number}"](read) for number in options.only}
    compare(programs, ["Dask", "accelerate"], options.rounds)


def outcome_in_little_memory(name, program, way, expected):
    """Each run has a cluster of its own, because one that runs out of memory leaves its workers paused or dead."""
    with current_cluster(memory="1GiB") as client:
        try:
            answer = run(program, way, lambda frame: client.compute(frame).result(timeout=PATIENCE_SECONDS))
        except Exception as error:  # Lack of memory shows as a killed worker, a broken shuffle or an endless wait.
            return f"fails ({type(error).__name__})"
    check(name, way, answer, expected)
    return "finishes"


def memory(options):
    """whether the typical programs finish on two workers of 1 GiB"""
    programs = typical_programs(options.scale or 10)
    with current_cluster(memory="8GiB"):
        expected = {name: run(program, "Dask") for name, program in programs.items()}
    for name, program in programs.items():
        cells = [f"{way} {outcome_in_little_memory(name, program, way, expected[name]):22}" for way in WAYS]
        print(f"{name:22}", *cells, sep="   ", flush=True)


def keyed_frame(column, size, partitions, seed):
    rng = np.random.default_rng(seed)
    return dd.from_pandas(pd.DataFrame({"k": rng.permutation(size), column: rng.random(size)}), npartitions=partitions)


def merge_all(frames, merge):
    merged, *others = frames
    for other in others:
        merged = merge(merged, other, on="k")
    return merged


def small(_):
    """a merge of two frames of 10,000 rows (median of 31 runs)"""
    with current_cluster():
        for partitions in (1, 4):
            name, runs = f"{partitions} by {partitions} partitions", []
            for seed in range(31):
                # New rows each time, so that no way finds an earlier result or plan.
                frames = [keyed_frame(column, 10_000, partitions, (seed, side)) for side, column in enumerate("vw")]
                runs.append(checked_seconds(name, partial(merge_all, frames), WAYS, rounds=1))
            report(name, {way: statistics.median(seconds[way] for seconds in runs) for way in WAYS})


def chains(options):
    """building a chain of merges, without computing it"""

    def build(way, inputs):
        run(partial(merge_all, inputs.pop()), way, finish=lambda frame: frame.dtypes)

    with current_cluster():
        for length in (25, 50, 100):
            # New frames each time, because Dask reuses an expression that it has already built.
            inputs = [
                [keyed_frame(f"v{number}", 100, 4, (length, turn, number)) for number in range(length + 1)]
                for turn in range(options.rounds * len(WAYS))
            ]
            report(f"{length} merges", best_seconds({way: partial(build, way, inputs) for way in WAYS}, options.rounds))


PARTS = {part.__name__: part for part in (typical, tpch, memory, small, chains)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    described = "; ".join(f"{name}: {part.__doc__}" for name, part in PARTS.items())
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help=f"{described} (default: all)")
    parser.add_argument("--scale", type=float, help="of the TPC-H tables (default: 5 for tpch, otherwise 10)")
    numbers = range(1, len(TPCH_PROGRAMS) + 1)
    parser.add_argument("--only", nargs="+", type=int, choices=numbers, default=numbers, metavar="N", help="queries")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    logging.getLogger("distributed.shuffle").setLevel(logging.ERROR)  # the scheduler is in this process
    for name in options.parts:
        print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
        PARTS[name](options)


if __name__ == "__main__":
    main()
