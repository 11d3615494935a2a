"""Make a query that another process can run, although its tables and their statistics are the client's."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import cast

import pyarrow as pa
from dask.task_spec import Task, TaskRef

from joinshuffle.execution.driver.engine import Engine
from joinshuffle.optimizer import optimize
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Project, Query, Scan
from joinshuffle.plan.recursion import work_table_of
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.sources.table import ScanInputs, Table


def portable(query: Query, engine: Engine) -> Query:
    """Return an optimized query with each table replaced by what planning and scanning will ask of it."""
    nodes, threads = list(query.plan.walk()), engine.sizing().cluster.threads
    computing = [value for node in nodes if isinstance(node, Project) for c, value in node.items if c != value]
    tested = {c for node in nodes if not isinstance(node, Project) for c in node.reads}.union(
        *(v.columns for v in computing)
    )

    def rewritten(node: Node) -> Node:
        if not isinstance(node, Scan) or work_table_of(node):
            return node.map_children(rewritten)
        fields, sampled = [name for _, name in node.fields], [name for c, name in node.fields if c in tested]
        return replace(node, source=_Snapshot(cast(Table, node.source), fields, sampled, threads, engine))

    checks = tuple((complaint, portable(optimize(check), engine)) for complaint, check in query.checks)
    return replace(query, plan=rewritten(query.plan), unhinted=None, checks=checks)


class _Snapshot:
    """This is a table as one scan sees it. Only the fields that the plan computes with are sampled."""

    def __init__(
        self, table: Table, fields: Sequence[str], sampled: Collection[str], threads: int, engine: Engine
    ) -> None:
        self.schema, self.rows, self.is_counted = table.schema, table.rows, table.is_counted
        self.local, self.bucket_fields = table.local, table.bucket_fields
        self._statistics = {field: table.statistics(field) for field in fields}
        self._distinct = {field: table.distinct(field) for field in sampled}
        self._samples = {field: table.sample([field]) for field in sampled}
        self._inputs = table.scan_inputs(fields, table.partitions(threads))
        if self._inputs.must_be_sent:
            futures = engine.local_tables.lasting(table, self._inputs.splits)
            self._inputs = ScanInputs([Task(None, _itself, TaskRef(future.key)) for future in futures], futures=futures)

    def statistics(self, field: str) -> ColumnStatistics:
        return self._statistics[field]

    def distinct(self, field: str) -> float | None:
        return self._distinct.get(field, self._statistics[field].distinct)

    def sample(self, fields: Sequence[str]) -> Sample | None:
        found = [sample for field in fields if (sample := self._samples.get(field))]
        if not found or len(found) < len(fields):
            return None
        clustered = frozenset().union(*(sample.clustered for sample in found))
        return Sample(tuple(sample.arrays[0] for sample in found), found[0].rows, clustered)

    def categories(self, field: str) -> pa.Array | None:
        return None  # The plan's columns have them already.

    def partitions(self, threads: int) -> int:
        return len(self._inputs.splits)

    def scan_inputs(self, fields: Sequence[str], partitions: int) -> ScanInputs:
        return self._inputs

    def refreshed(self) -> _Snapshot:
        return self


def _itself(split: object) -> object:
    return split
