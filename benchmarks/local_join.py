"""The partition-local join on one thread, beside Polars, DuckDB and Acero. Each builds the whole output."""

import os
import statistics
from functools import partial

os.environ["POLARS_MAX_THREADS"] = "1"

import duckdb
import numpy as np
import polars
import pyarrow as pa
from common import MILLION, best_seconds, sparse
from pyarrow import acero

from joinshuffle.columns.batch import Batch
from joinshuffle.execution.operators.join.build_side import matcher_of
from joinshuffle.execution.operators.join.matching import JoinSpec, probe_all
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.join_terms import JoinKey, JoinKind

PROBE_ROWS = 4 * MILLION
KEYS = {
    "integer": lambda ids: {"k": sparse(ids)},
    "text": lambda ids: {"k": pa.array(sparse(ids)).cast(pa.large_string())},
    "composite": lambda ids: {"a": ids % 1000, "b": ids // 1000},
}


def ours(probe, build, keys):
    left, right = ({field.name: Column(field.name, field.type) for field in side.schema} for side in (probe, build))
    pairs = tuple(JoinKey(left[key], right[key]) for key in keys)
    spec = JoinSpec(JoinKind.INNER, pairs, (), (left["v"],), (right["w"],), tuple(left.values()), tuple(right.values()))

    def batch(table, columns):
        return Batch({column.id: table[name].chunk(0) for name, column in columns.items()}, len(table))

    matcher = matcher_of(spec, [batch(build, right)])
    return sum(made.rows for made in list(probe_all(spec, matcher, batch(probe, left).pieces(), lambda: None)))


def acero_join(probe, build, keys):
    sides = [acero.Declaration("table_source", acero.TableSourceNodeOptions(side)) for side in (probe, build)]
    options = acero.HashJoinNodeOptions("inner", keys, keys, left_output=["v"], right_output=["w"])
    return acero.Declaration("hashjoin", options, sides).to_table(use_threads=False)


def main():
    pa.set_cpu_count(1)
    rng, connection, speedups = np.random.default_rng(0), duckdb.connect(config={"threads": 1}), []
    print(f"{'seconds':22}{'joinshuffle':>12}{'Polars':>12}{'DuckDB':>12}{'Acero':>12}")
    for build_rows in (100_000, 2 * MILLION):
        for name, make in KEYS.items():
            probe = pa.table(make(rng.integers(0, build_rows, PROBE_ROWS)) | {"v": rng.random(PROBE_ROWS)})
            build = pa.table(make(rng.permutation(build_rows)) | {"w": rng.random(build_rows)})
            keys, frames = probe.column_names[:-1], [polars.from_arrow(side).lazy() for side in (probe, build)]
            connection.sql("CREATE OR REPLACE TABLE l AS FROM probe; CREATE OR REPLACE TABLE r AS FROM build")
            assert ours(probe, build, keys) == PROBE_ROWS
            sql = f"SELECT v, w FROM l JOIN r USING ({', '.join(keys)})"
            runs = {
                "joinshuffle": partial(ours, probe, build, keys),
                "Polars": frames[0].join(frames[1], on=keys).select("v", "w").collect,
                "DuckDB": lambda sql=sql: connection.sql(sql).to_arrow_table(),
                "Acero": partial(acero_join, probe, build, keys),
            }
            own, *others = best_seconds(runs, rounds=2).values()
            speedups.append(min(others) / own)
            print(f"{name:10}{build_rows:>12,}" + "".join(f"{seconds:12.3f}" for seconds in (own, *others)))
    print(f"{statistics.geometric_mean(speedups):.2f} x as fast as the best of the others, in the geometric mean")


if __name__ == "__main__":
    main()
