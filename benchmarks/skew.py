"""What a hot key costs, and what watching for one costs a join that has none."""

import numpy as np
from common import MILLION, best_seconds, cluster, generated, sparse

import joinshuffle as js
from joinshuffle.execution.exchange.hot_key_finder import HotKeyFinder

SQL = "SELECT COUNT(*), SUM(v * w) FROM facts {} JOIN [shuffle] dims ON facts.{} = dims.k"


def facts(_, rng):
    ids = rng.integers(0, 4 * MILLION, 2 * MILLION)
    return {"even": sparse(ids), "hot": sparse(np.where(rng.random(len(ids)) < 0.5, 7, ids)), "v": rng.random(len(ids))}


def dims(number, rng):
    return {"k": sparse(rng.permutation(MILLION) + number * MILLION), "w": rng.random(MILLION)}


def watch_for_hot_keys(on):
    """On a worker. No setting does this: with adaptive execution off, hot keys are still found, to be reported."""
    HotKeyFinder.watching = getattr(HotKeyFinder, "watching", HotKeyFinder.route)
    HotKeyFinder.route = HotKeyFinder.watching if on else lambda *_: None


def main():
    with cluster() as client, js.connect(client) as session:
        session.register("facts", generated("skewed-facts", 8, facts))
        session.register("dims", generated("dims-4", 4, dims))
        session.set("exec.shuffle_partitions", 8)
        joins = {}

        def case(name, kind, key, adaptive=True, watching=True):
            def run():
                client.run(watch_for_hot_keys, watching)
                session.set("exec.enable_adaptive", adaptive)
                (joins[name],) = session.sql(SQL.format(kind, key)).analyze().to_dict()["joins"]

            return name, run

        cases = [
            case("even", "INNER", "even"),
            case("even, not watching", "INNER", "even", watching=False),
            case("half on one key", "INNER", "hot"),
            case("half on one key, not split", "INNER", "hot", adaptive=False),
            case("FULL, even", "FULL", "even"),
            case("FULL, half on one key", "FULL", "hot"),
        ]
        seconds = best_seconds(dict(cases), rounds=5)
    for name, taken in seconds.items():
        rows = joins[name]["partition_rows"]
        ratio, largest = taken / seconds["even"], max(rows) / np.mean(rows)
        print(f"{name:28}{taken:6.2f} s {ratio:5.2f} x even; largest task {largest:.2f} x mean")


if __name__ == "__main__":
    main()
