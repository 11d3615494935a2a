"""How long a query takes to parse, bind, optimize and distribute, once its tables' statistics are known."""

from functools import partial
from itertools import combinations, pairwise

import numpy as np
import pyarrow as pa
from common import best_seconds, cluster

import joinshuffle as js

TARGET_SECONDS = {10: 0.05, 64: 1.0}
SHAPES = {
    "chain": lambda count: [f"t{a}.c1 = t{b}.c0" for a, b in pairwise(range(count))],
    "star": lambda count: [f"t0.c{n} = t{n}.c0" for n in range(1, count)],
    "one key": lambda count: [f"t{a}.c0 = t{b}.c0" for a, b in pairwise(range(count))],
    "clique": lambda count: [f"t{a}.c{b} = t{b}.c{a}" for a, b in combinations(range(count), 2)],
}


def table(number, columns):
    rng = np.random.default_rng(number)
    rows = int(rng.integers(100, 5000))
    return pa.table({f"c{n}": rng.integers(0, rows, rows) for n in range(columns)})


def explain(session, sql):
    return session.sql(sql).explain()


def main():
    with cluster() as client, js.connect(client) as session:
        for count, target in TARGET_SECONDS.items():
            for number in range(count):
                session.register(f"t{number}", table(number, count))
            names = ", ".join(f"t{number}" for number in range(count))
            runs = {
                shape: partial(explain, session, f"SELECT COUNT(*) FROM {names} WHERE {' AND '.join(keys(count))}")
                for shape, keys in SHAPES.items()
            }
            for shape, seconds in best_seconds(runs, rounds=5).items():
                print(f"{count} tables, {shape:8} {seconds * 1000:6.0f} ms   (target {target * 1000:.0f} ms)")


if __name__ == "__main__":
    main()
