"""A lazy result."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from joinshuffle.columns.boundary import shown_value
from joinshuffle.columns.pandas_io import to_pandas, to_partition
from joinshuffle.comparing import Variants, compare
from joinshuffle.engine import Engine
from joinshuffle.execution.collect import collect
from joinshuffle.execution.held_tables import HeldTable, Holding
from joinshuffle.execution.holding import hold
from joinshuffle.execution.sinks import Discard, Write
from joinshuffle.explain.comparison import Comparison
from joinshuffle.explain.distribution import KeyDistribution
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.key_queries import commonest_keys, rows_per_partition
from joinshuffle.plan.nodes import Query
from joinshuffle.sources.buckets import Bucketing
from joinshuffle.sources.files import Location
from joinshuffle.sources.parquet_writer import FolderTransaction
from joinshuffle.tables import bucketed, by_position, named_as, whole_table

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


class Frame:
    """A query that runs each time its rows are asked for."""

    def __init__(self, engine: Engine, bind: Callable[[], Query], schema: pa.Schema | None = None) -> None:
        """`bind` makes the plan afresh, so that each run sees the files as they are then."""
        self._engine = engine
        self._bind = bind
        self.schema: pa.Schema = bind().schema if schema is None else schema
        self.profile: Profile | None = None  # of the last run

    def to_arrow(self) -> pa.Table:
        """Run, and collect the rows."""
        query = self._bind()
        table, self.profile = self._engine.run(query, lambda run: collect(run, query))
        return table

    def to_parquet(
        self,
        path: str | os.PathLike[str],
        *,
        distributed_by: str | Sequence[str] | None = None,
        buckets: int | None = None,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Run, and have the workers write a folder of files whose names sort in row order.

        With `distributed_by`, the folder is a bucketed table. A run that fails leaves what was there before.
        """
        query = self._bind()
        bucketing = Bucketing.checked(query.schema, distributed_by, buckets, self._engine.placement_partitions())
        with FolderTransaction(Location.for_writing(path, storage_options), query, overwrite) as transaction:
            sink = Write(transaction.writer)
            written, self.profile = self._engine.run(bucketed(query, bucketing), lambda run: run.finish(sink))
            transaction.commit(written, bucketing)

    def persist(self) -> Frame:
        """Run, and keep the rows on the cluster as they are distributed, for as long as the new Frame lives."""
        query = by_position(self._bind())

        def compute(_: object) -> Holding:
            holding, self.profile = self._engine.run(query, lambda run: hold(run, query))
            return holding

        table = self._engine.own(HeldTable(query.schema, compute))
        table.ensure()
        return Frame(self._engine, lambda: named_as(whole_table("persisted", table), self.schema))

    def distribution(self, columns: str | Sequence[str], partitions: int | None = None) -> KeyDistribution:
        """How the rows would spread if they were hashed on `columns`."""
        hashed = Bucketing.checked(
            self.schema, columns or [], partitions, self._engine.placement_partitions(), "partitions"
        )
        assert hashed is not None

        def rows(query: Query) -> list[tuple[Any, ...]]:
            table = Frame(self._engine, lambda: query).to_arrow().combine_chunks()
            return [tuple(shown_value(c.chunk(0).slice(row, 1)) for c in table.columns) for row in range(len(table))]

        counts = dict(rows(rows_per_partition(self._bind(), hashed.fields, hashed.count)))
        commonest = [(row[:-1], row[-1]) for row in rows(commonest_keys(self._bind(), hashed.fields))]
        return KeyDistribution(
            hashed.fields, [counts.get(partition, 0) for partition in range(hashed.count)], commonest
        )

    def to_pandas(self) -> pd.DataFrame:
        """Run, and collect the rows. Integers with NULLs stay exact."""
        return to_pandas(self.to_arrow())

    def to_dask(self) -> dd.DataFrame:
        """A lazy Dask DataFrame. Its graph is fixed: it spills, but is not planned again while it runs."""
        frame: dd.DataFrame = self._engine.to_dask(self._bind(), to_partition)
        return frame

    def explain(self) -> Explanation:
        """The plan. No data moves."""
        return self._engine.explain(self._bind())

    def analyze(self) -> Profile:
        """Run, and discard the rows."""
        _, self.profile = self._engine.run(self._bind(), lambda run: run.finish(Discard()))
        return self.profile

    def compare(self, variants: Variants | None = None) -> Comparison:
        """Run under each legal strategy, or as each of `variants`, and check that all give the same rows.

        A variant is SQL text, a hint, a Frame or a dict of settings. A dict of variants gives them names.
        """
        return compare(self._engine, self._bind(), variants, Frame._query_of)

    @staticmethod
    def _query_of(value: object) -> Query | None:
        return value._bind() if isinstance(value, Frame) else None

    def __repr__(self) -> str:
        return f"<joinshuffle.Frame ({', '.join(f'{field.name}: {field.type}' for field in self.schema)})>"
