"""A whole query as one Dask graph, which whoever holds it computes. Nothing is planned again while it runs."""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from dask.task_spec import DataNode, Task
from dask.typing import Key
from distributed import Future

from joinshuffle.cluster.recovery import ALL_OR_NOTHING
from joinshuffle.columns.boundary import empty_table, to_table
from joinshuffle.errors import Error
from joinshuffle.execution.driver.collect import read_parts
from joinshuffle.execution.driver.graph import Graph
from joinshuffle.execution.driver.local_tables import LocalTables
from joinshuffle.execution.driver.transport import FixedTransport
from joinshuffle.execution.worker.sinks import Keep
from joinshuffle.execution.worker.tasks import Outcome
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.optimizer.physical.distribute import distribute
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.distribution import Hashed
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Exchange, Join, Query, Sort
from joinshuffle.plan.types import is_comparable, stored
from joinshuffle.plan.variation import varies
from joinshuffle.settings import Settings

_PARTITION_BYTES = 128 << 20
_MOST_PARTS = 64  # of one partition, since an estimate may be absurd


@dataclass(frozen=True)
class _Finish:
    outputs: tuple[tuple[str, Column], ...]
    schema: pa.Schema
    convert: Callable[[pa.Table], Any]

    def __call__(self, outcome: Outcome) -> Any:
        if outcome.failure:
            raise outcome.failure if isinstance(outcome.failure, Error) else Error(str(outcome.failure))
        tables = [to_table(batch, self.outputs) for batch in outcome.value.batches]
        return self.convert(pa.concat_tables(tables) if tables else empty_table(self.schema))


def lazy_graph(
    query: Query,
    sizing: Sizing,
    local_tables: LocalTables,
    convert: Callable[[pa.Table], Any],
    unstable: Collection[Column],
) -> tuple[dict[Key, Any], list[Key]]:
    """Returns the tasks, and the keys of those that give the result's partitions, each passed through `convert`."""
    sizing = Sizing(sizing.cluster, Settings(sizing.settings, {"exec.enable_adaptive": False}))
    estimator = Estimator()
    plan = distribute(query, sizing, estimator, memory_wins=True).plan
    transport = FixedTransport(sizing, estimator)
    partitions = Distributions().of(plan).partitions
    parts = math.ceil(estimator.of(plan).nbytes / partitions / min(_PARTITION_BYTES, sizing.block_bytes))
    parts, columns = min(parts, _MOST_PARTS), [c for c in _columns_to_cut_by(plan) if c not in unstable]
    may_differ = any(varies(node) or isinstance(node, Sort) for node in plan.walk()) or (parts > 1 and not columns)
    query_id = (ALL_OR_NOTHING if may_differ else "") + uuid.uuid4().hex[:12]
    needed: list[Future[Any]] = []
    graph = Graph(query_id, itertools.count(1), plan, transport, {}, partial(local_tables.scatter_lasting, needed))
    if parts <= 1:
        blocks = graph.add_stage(plan, Keep(math.inf))
    elif columns:
        materialized = graph.add_materialized_in_parts(plan, Hashed.on(columns, parts))
        blocks = read_parts(graph, materialized, [(partition, 0, 1) for partition in range(partitions * parts)])
    else:
        wanted = [(partition, part, parts) for partition in range(partitions) for part in range(parts)]
        blocks = read_parts(graph, graph.add_materialized(plan), wanted)
    name, finish = graph.name("to_pandas"), DataNode(None, _Finish(query.outputs, query.schema, convert))
    ends = [graph.add(Task((name, at), _Finish.__call__, finish, block)) for at, block in enumerate(blocks)]
    return graph.tasks | {future.key: future for future in (*needed, *graph.futures)}, [end.key for end in ends]


def _columns_to_cut_by(plan: Node) -> list[Column]:
    """Returns the columns whose hash cuts a partition into parts, or none if it is to be cut by position.

    A part must have the same rows in every run. A position serves only if the rows are sorted or come in the order of
    their table, since the order that joins and groups give depends on what spills.
    """
    top = plan
    while isinstance(top, Exchange) or (isinstance(top, Unary) and top.traits.keeps_order):
        top = top.child
    holding = [node for node in plan.walk() if isinstance(node, Unary) and node.traits.holds_rows]
    if isinstance(top, Sort) or not (holding or any(isinstance(node, Join) for node in plan.walk())):
        return []
    floats_vary = any(varies(node) for node in holding if not isinstance(node, Sort))
    return [
        c for c in plan.columns if is_comparable(stored(c.type)) and not (floats_vary and pa.types.is_floating(c.type))
    ]
