"""What spilling, a lost worker and fallback cost, and how time and memory grow with the data."""

import os
import signal
import threading
import time

from common import MIB, MILLION, best_seconds, cluster, generated, peak_memory, sparse, worker_pids

import joinshuffle as js

BUDGET = "planner.memory.max_query_memory_per_node"
SQL = "SELECT COUNT(*), SUM(v * w) FROM facts JOIN [shuffle] dims USING (k)"


def register(session, millions):
    """So many million build rows, and four times as many probe rows."""

    def facts(_, rng):
        return {"k": sparse(rng.integers(0, millions * MILLION, 2 * MILLION)), "v": rng.random(2 * MILLION)}

    def dims(number, rng):
        return {"k": sparse(rng.permutation(MILLION) + number * MILLION), "w": rng.random(MILLION)}

    session.register("facts", generated(f"facts-{millions}", 2 * millions, facts))
    session.register("dims", generated(f"dims-{millions}", millions, dims))


def a_tenth_of_the_memory():
    """With the partitions fixed, or the planner would avoid spilling by making more of them."""
    with cluster() as client, js.connect(client) as session:
        register(session, 5)
        session.set("exec.shuffle_partitions", 2)
        joins = {}

        def run(budget):
            session.set(BUDGET, budget)
            (joins[budget],) = session.sql(SQL).analyze().to_dict()["joins"]

        run("auto")
        tenth = joins["auto"]["peak_bytes"] // 10
        seconds = best_seconds({budget: lambda budget=budget: run(budget) for budget in ("auto", tenth)})
    for budget, join in joins.items():
        print(f"{join['mode']:10} table {join['peak_bytes'] / MIB:4.0f} MiB  {seconds[budget]:.2f} s")
    print(f"a tenth of the memory takes {seconds[tenth] / seconds['auto']:.2f} x the time")


def ten_times_the_data():
    seconds = {}
    for millions in (5, 50):
        with cluster(memory="1GiB") as client, js.connect(client) as session:
            register(session, millions)
            with peak_memory(worker_pids(client)) as peaks:
                seconds |= best_seconds({millions: session.sql(SQL).analyze})
        print(
            f"{4 * millions}M x {millions}M rows  {seconds[millions]:.2f} s  worker {max(peaks.values()) / MIB:.0f} MiB"
        )
    print(f"ten times the data takes {seconds[50] / seconds[5]:.1f} x the time")


def one_loss():
    """One of three workers goes two thirds of the way through, when much of the shuffle has been written."""
    with cluster(workers=3) as client, js.connect(client) as session:
        register(session, 20)

        def timed(fallback, event=None, after=0.0):
            client.cluster.scale(3)
            client.wait_for_workers(3)
            session.set("exec.fallback", fallback)
            session.sql(SQL).analyze()  # A new worker must first load its kernels.
            address, pid = min(client.run(os.getpid).items())
            events = {
                "is killed": lambda: os.kill(pid, signal.SIGKILL),
                "retires": lambda: client.retire_workers([address], close_workers=False, remove=True),
                None: lambda: None,
            }
            (timer := threading.Timer(after, events[event])).start()
            start = time.perf_counter()
            profile = session.sql(SQL).analyze().to_dict()
            seconds = time.perf_counter() - start
            timer.join()
            return seconds, sum(stage["tasks"] for stage in profile["recovery"]["redone"]), profile["tasks"]

        quiet = {fallback: min(timed(fallback) for _ in range(2)) for fallback in (False, True)}
        runs = {(fallback, "no loss"): figures for fallback, figures in quiet.items()}
        for fallback, event in (False, "is killed"), (True, "is killed"), (False, "retires"):
            runs[fallback, f"a worker {event}"] = timed(fallback, event, after=quiet[fallback][0] * 2 / 3)
    for (fallback, event), (seconds, redone, tasks) in runs.items():
        ratio = seconds / quiet[False][0]
        print(f"fallback {fallback!s:5}  {event:18} {seconds:5.1f} s  {ratio:.2f} x  {redone} of {tasks} tasks redone")


if __name__ == "__main__":
    a_tenth_of_the_memory()
    ten_times_the_data()
    one_loss()
