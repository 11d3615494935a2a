"""Build queries over one table, and tables from queries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from joinshuffle.execution.driver.engine import Engine
from joinshuffle.execution.driver.held_tables import HeldTable, Holding
from joinshuffle.execution.driver.holding import hold
from joinshuffle.plan.distribution import Hashed
from joinshuffle.plan.nodes import Query, Scan
from joinshuffle.sources.parquet.buckets import Bucketing
from joinshuffle.sources.schemas import checked_schema
from joinshuffle.sources.table import Table


def whole_table(name: str, table: Table) -> Query:
    scan = Scan.of(name, name, table)
    return Query(scan, tuple((field, column) for column, field in scan.fields))


def bucketed(query: Query, bucketing: Bucketing | None) -> Query:
    if bucketing is None:
        return query
    columns = dict(query.outputs)
    return replace(query, placement=Hashed.on((columns[field] for field in bucketing.fields), bucketing.count))


def held_in_buckets(engine: Engine, name: str, table: Table, bucketing: Bucketing) -> Table:
    if table.bucket_fields == bucketing.fields and table.partitions(1) == bucketing.count:
        return table

    def compute(origin: Table | None) -> Holding:
        query = replace(bucketed(whole_table(name, origin or table), bucketing), text=f"-- bucket the table {name}")
        return engine.run(query, lambda run: hold(run, query))[0]

    return engine.own(HeldTable(table.schema, compute, table, bucketing))


def held_result(engine: Engine, bind: Callable[[], Query], bucketing: Bucketing) -> Table:
    def compute(_: Table | None) -> Holding:
        query = bucketed(bind(), bucketing)
        return engine.run(query, lambda run: hold(run, query))[0]

    return engine.own(HeldTable(checked_schema(bind().schema, "the Frame"), compute, bucketing=bucketing))


def by_position(query: Query) -> Query:
    """Prefix each output's name with its position, since a result may repeat a name and a table may not."""
    return replace(query, outputs=tuple((f"{at}:{name}", column) for at, (name, column) in enumerate(query.outputs)))


def named_as(query: Query, schema: pa.Schema) -> Query:
    outputs = [(name, column) for name, (_, column) in zip(schema.names, query.outputs, strict=True)]
    return replace(query, outputs=tuple(outputs))
