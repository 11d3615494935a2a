"""`Frame.to_dask` makes a lazy Dask DataFrame of a query, which a task runs when the DataFrame is computed."""

from __future__ import annotations

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import pandas as pd
import pyarrow as pa
from dask.typing import Key

from joinshuffle.cluster.dask_internals.default_client import make_default
from joinshuffle.cluster.dask_internals.frame_metadata import with_unknown_categories
from joinshuffle.cluster.kept_results import Lease
from joinshuffle.columns.batch import null_batch
from joinshuffle.columns.boundary import to_table
from joinshuffle.columns.pandas_io import to_partition
from joinshuffle.dataframes.running.dealt_partitions import DealtPartitions, dealt_for
from joinshuffle.dataframes.running.driver_tasks import Driver, Partitions, lazy_steps
from joinshuffle.dataframes.running.homes import Home
from joinshuffle.errors import deep_recursion
from joinshuffle.execution.driver.dealing import MANY_PARTITIONS, PARTITION_BYTES, checked_partitions
from joinshuffle.execution.driver.engine import Engine
from joinshuffle.execution.driver.portable import portable
from joinshuffle.execution.driver.total_order import in_total_order
from joinshuffle.execution.driver.transport import Transport
from joinshuffle.execution.worker.tallying import Tallying
from joinshuffle.optimizer import optimize
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.optimizer.physical.distribute import distribute
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import Query, Scan
from joinshuffle.plan.recursion import work_table_of
from joinshuffle.plan.types import TEXT
from joinshuffle.sources.table import Table

_MOST_PER_TASK = 64  # partitions for each task of the plan, since an estimate may be absurd


@deep_recursion()
def to_dask(engine: Engine, query: Query, npartitions: int | None) -> Any:
    engine.hold_tables(query)
    count = checked_partitions(npartitions) or _ample_count(engine, query)
    ordered, tallying = in_total_order(query)
    optimized = optimize(replace(ordered, settings={**engine.session_settings, **query.settings}))
    job = _QueryJob(
        portable(optimized, engine), tallying if count > 1 else replace(tallying, witnesses=()), query.outputs
    )
    make_default(engine.client)
    shape = _meta(query.outputs), [None] * (count + 1)
    home = replace(Home.of(engine.client), tables=tuple(_table_keys(job.query)))
    return lazy_steps(uuid.uuid4().hex, job, Lease(), [shape], home)[0].collection


def _table_keys(query: Query) -> Iterator[Key]:
    """Yield the keys of a portable query's local and held tables."""
    for node in query.plan.walk():
        if isinstance(node, Scan) and not work_table_of(node):
            yield from (future.key for future in cast(Table, node.source).scan_inputs((), 0).futures)


def _ample_count(engine: Engine, query: Query) -> int:
    """Return enough partitions for the estimated result, and many if a join could make it far larger."""
    sizing, estimator = engine.sizing(query.settings), Estimator()
    plan = distribute(optimize(query), sizing, estimator).plan
    tasks, most = Distributions().of(plan).partitions, Transport(sizing, estimator).most_bytes(plan)
    expected = min(math.ceil(estimator.of(plan).nbytes / PARTITION_BYTES), tasks * _MOST_PER_TASK)
    return max(tasks, expected, math.ceil(min(most / PARTITION_BYTES, max(2 * expected, MANY_PARTITIONS))))


@dataclass(frozen=True)
class _QueryJob:
    query: Query
    tallying: Tallying
    outputs: Sequence[tuple[str, Column]]

    def run(self, driver: Driver) -> Partitions:
        plan, new = fresh_copy(self.query.plan)  # The client's ids may be in use in this process.
        outputs = tuple((name, new[column]) for name, column in self.query.outputs)
        dealt = dealt_for(driver, replace(self.query, plan=plan, outputs=outputs), self.tallying.renamed(new))
        numbered = [(str(at), replace(column, id=new[column].id)) for at, (_, column) in enumerate(self.outputs)]
        return DealtPartitions(dealt, numbered, partial(_as_partition, [name for name, _ in self.outputs]))


def _as_partition(names: list[str], columns: dict[str, pa.ChunkedArray], rows: int) -> list[pd.DataFrame]:
    return [to_partition(pa.table(columns).rename_columns(names))]


def _meta(outputs: Sequence[tuple[str, Column]]) -> pd.DataFrame:
    """Return Dask's meta for the partitions that `to_partition` makes."""
    meta = to_partition(to_table(null_batch([column for _, column in outputs], 0), outputs))
    for position, (dtype, (_, column)) in enumerate(zip(meta.dtypes, outputs, strict=True)):
        # Dask takes unknown categories for text. Those of text are left unknown, as a file may have more of them.
        if dtype == "category" and (column.categories is None or column.type == TEXT):
            meta.isetitem(position, with_unknown_categories(meta.iloc[:, position]))
    return meta
