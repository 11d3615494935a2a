"""Run a query for a driver, and make pandas objects of its partitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from distributed import Client

from joinshuffle.columns.boundary import empty_table, to_table
from joinshuffle.dataframes.running.driver_tasks import Driver, settings_for
from joinshuffle.execution.driver.dealing import Dealt, deal
from joinshuffle.execution.driver.run import Run
from joinshuffle.execution.worker.tallying import Tallying
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import Query

# It is given the columns by name, which it may take away, and the number of rows. It returns each step's partition.
Convert = Callable[[dict[str, pa.ChunkedArray], int], Sequence[Any]]


@dataclass(frozen=True)
class DealtPartitions:
    dealt: Dealt
    outputs: Sequence[tuple[str, Column]]
    convert: Convert

    @property
    def fingerprint(self) -> int:
        return self.dealt.fingerprint

    @property
    def nbytes(self) -> int:
        return self.dealt.nbytes

    def read(self, partition: int, client: Client) -> Sequence[Any]:
        start, stop = self.dealt.cuts[partition : partition + 2]
        return self.convert(self._columns(partition, client), stop - start)

    def _columns(self, partition: int, client: Client) -> dict[str, pa.ChunkedArray]:
        tables = [to_table(batch, self.outputs) for batch in self.dealt.read(partition, client)]
        schema = pa.schema([column.result_field(name) for name, column in self.outputs])
        table = pa.concat_tables(tables) if tables else empty_table(schema)
        return dict(zip(table.column_names, table.columns, strict=True))


def dealt_for(driver: Driver, query: Query, tallying: Tallying) -> Dealt:
    def finish(run: Run) -> Dealt:
        dealt = deal(run, driver.recipe.partitions, tallying)
        driver.keep((), dealt.exchanges, dealt.fingerprint)
        return dealt

    query = replace(query, settings=settings_for(driver, query.settings))
    return driver.engine.run(query, finish, driver.checkpoint)[0]
