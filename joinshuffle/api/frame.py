"""This module defines the Frame, the lazy result of a query."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from joinshuffle.api.chains import Chain, HintStep, JoinStep, Step
from joinshuffle.api.key_queries import commonest_keys, rows_per_partition
from joinshuffle.api.table_queries import bucketed, by_position, named_as, whole_table
from joinshuffle.api.variants import Variants, compare
from joinshuffle.api.write_queries import laid_out, with_distinct_names
from joinshuffle.columns.boundary import shown_value
from joinshuffle.columns.pandas_io import to_pandas
from joinshuffle.common.templating import render
from joinshuffle.errors import Error
from joinshuffle.execution.driver.collect import collect
from joinshuffle.execution.driver.held_tables import HeldTable, Holding
from joinshuffle.execution.driver.holding import hold
from joinshuffle.execution.worker.sinks import Discard, Write
from joinshuffle.explain.advice.calls import call_text
from joinshuffle.explain.comparison_view import Comparison
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.key_distribution import KeyDistribution
from joinshuffle.explain.profile import Profile
from joinshuffle.plan.nodes import Query
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.parquet.buckets import Bucketing
from joinshuffle.sources.writers.delta.delta_transaction import DeltaTransaction
from joinshuffle.sources.writers.file_layout import checked_codec, partition_names
from joinshuffle.sources.writers.parquet_outputs import for_parquet
from joinshuffle.sources.writers.parquet_writer import FolderTransaction
from joinshuffle.sql import View, bare_hint
from joinshuffle.sql.bind import methods
from joinshuffle.sql.bind.asof_method import AsofSpec, Tolerance

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


class Frame:
    """A Frame is a query that runs each time its rows are asked for."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self._engine = chain, chain.engine
        self.schema: pa.Schema = chain.schema
        self.profile: Profile | None = None  # of the last run

    def _bind(self) -> Query:
        """Makes the plan afresh, so that each run sees the files as they are then."""
        with self._engine.history.listing_refusal(lambda: self._chain.text):
            return self._chain.bind()

    @property
    def columns(self) -> list[str]:
        """Returns the names of the result's columns, without running the query."""
        return list(self.schema.names)

    @property
    def view(self) -> View:
        return View(self._chain.bind)

    def alias(self, name: str) -> Frame:
        """Returns the same rows under a name that a join's condition can use."""
        if not isinstance(name, str) or not name:
            raise Error(f"An alias must be a name, not {name!r}.")
        return self._then(Step(call_text("alias", name), lambda rows, _: methods.aliased(rows, name), alias=name))

    def join(
        self,
        other: Frame,
        on: str | Sequence[str] | None = None,
        *,
        left_on: str | Sequence[str] | None = None,
        right_on: str | Sequence[str] | None = None,
        how: str = "inner",
        condition: str | None = None,
        hint: str | None = None,
        validate: str | None = None,
    ) -> Frame:
        """Returns the join with `other`.

        `how` is inner, left, right, full, semi, anti or cross. `on` is SQL's USING.
        With `validate`, such as "many_to_one" or "m:1", each run first checks that the keys of a "one" side are unique.
        """
        written = {"on": on, "left_on": left_on, "right_on": right_on}
        keys = {name: _texts(given) for name, given in written.items() if given is not None}
        spec = methods.JoinSpec(
            how, condition=None if condition is None else _text(condition) or None, hint=hint, validate=validate, **keys
        )
        return self._joined(other, spec)

    def join_asof(
        self,
        other: Frame,
        on: str,
        *,
        by: str | Sequence[str] | None = None,
        direction: str = "backward",
        tolerance: Tolerance | None = None,
        how: str = "left",
    ) -> Frame:
        """Returns each row joined to the row of `other` with the same `by` whose `on` is nearest.

        `direction` is backward, forward or nearest, which prefers the earlier of two rows that are equally near.
        `tolerance` is the greatest distance: a number, a timedelta, or text such as "5 minutes".
        """
        return self._joined(other, AsofSpec(on, () if by is None else _texts(by), direction, tolerance, how))

    def _joined(self, other: Frame, spec: methods.JoinSpec | AsofSpec) -> Frame:
        if not isinstance(other, Frame):
            raise Error(f"Only a Frame can be joined, not a {type(other).__name__}. Register it first.")
        return self._then(JoinStep(other._chain, spec))

    def filter(self, condition: str) -> Frame:
        text = _text(condition)
        return self._then(Step(call_text("filter", text), lambda rows, read: methods.filtered(rows, text, read)))

    def select(self, /, *expressions: str | Sequence[str], **named: str) -> Frame:
        return self._selected("select", (), expressions, named)

    def group_by(self, *keys: str | Sequence[str]) -> Grouped:
        return Grouped(self, _texts(*keys))

    def sort(self, *keys: str | Sequence[str], descending: bool = False) -> Frame:
        """Returns the rows sorted by these keys.

        A key may have its own ASC, DESC or NULLS FIRST. `descending` applies to the keys that name no direction.
        """
        if not isinstance(descending, numbers.Integral | np.bool_):
            raise Error(f'descending must be True or False, not {descending!r}. Give one key its own, as in "a DESC".')
        texts = _texts(*keys)
        call = call_text("sort", *texts, **({"descending": True} if descending else {}))
        return self._then(Step(call, lambda rows, read: methods.in_order(rows, texts, bool(descending), read)))

    def limit(self, count: int) -> Frame:
        if not isinstance(count, numbers.Integral) or not 0 <= count < 2**63:
            raise Error(f"A limit must be a whole number of rows, not {count!r}.")
        return self._then(Step(call_text("limit", int(count)), lambda rows, _: methods.limited(rows, int(count))))

    def hint(self, hint: str) -> Frame:
        """Returns the Frame with a hint, such as `BUILD(t)`, for the last joins of the chain.

        It takes any hint that a comment after SELECT does.
        """
        if not isinstance(hint, str):
            raise Error(f"A hint must be text, not {type(hint).__name__}.")
        return self._then(HintStep(bare_hint(hint)))

    def head(self, count: int = 5) -> pd.DataFrame:
        """Runs the query, and returns its first rows as a pandas DataFrame."""
        return self.limit(count).to_pandas()

    def _selected(self, method: str, keys: Sequence[str], items: Sequence[object], named: dict[str, str]) -> Frame:
        texts = _texts(*items)
        pairs = [*((None, text) for text in texts), *((name, _text(text)) for name, text in named.items())]
        if not keys and not pairs:
            raise Error("Give at least one expression.")
        if "" in named:
            raise Error("A column's name cannot be empty.")
        call = call_text(method, *texts, **named)
        call = call if method == "select" else f"{call_text('group_by', *keys)}.{call}"
        return self._then(Step(call, lambda rows, read: methods.selected(rows, keys, pairs, read)))

    def _then(self, step: Step | JoinStep | HintStep) -> Frame:
        return Frame(self._chain.then(step))

    def to_arrow(self) -> pa.Table:
        """Runs the query, and returns its rows as an Arrow table."""
        query = self._bind()
        table, self.profile = self._engine.run(query, lambda run: collect(run, query))
        return table

    def to_parquet(
        self,
        path: str | os.PathLike[str],
        *,
        partition_by: str | Sequence[str] | None = None,
        distributed_by: str | Sequence[str] | None = None,
        buckets: int | None = None,
        compression: str | None = "snappy",
        overwrite: bool | str = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Runs the query, and has the workers write a folder of Parquet files whose names sort in row order.

        `partition_by` writes Hive folders, and `overwrite="partitions"` replaces only those that the result has.
        With `distributed_by`, the folder is a bucketed table. A run that fails leaves what was there before.
        """
        query = for_parquet(with_distinct_names(self._bind()))
        bucketing = Bucketing.checked(query.schema, distributed_by, buckets, self._engine.placement_partitions())
        query, layout = laid_out(query, partition_names(query.schema, partition_by), checked_codec(compression))
        if bucketing and layout.partition_names:
            raise Error("A folder is either partitioned or bucketed. Pass partition_by or distributed_by, not both.")
        with FolderTransaction(Location.for_writing(path, storage_options), layout, overwrite) as transaction:
            sink = Write(transaction.writer)
            written, self.profile = self._engine.run(bucketed(query, bucketing), lambda run: run.finish(sink))
            transaction.commit(written, bucketing)

    def to_delta(
        self,
        path: str | os.PathLike[str],
        *,
        mode: str = "error",
        partition_by: str | Sequence[str] | None = None,
        compression: str | None = "snappy",
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Runs the query, has the workers write Parquet files, and shows them in one commit to a Delta table.

        `mode` says what to do if the table exists: error, append or overwrite. A run that fails changes nothing.
        """
        # The log is read before the query is bound, so that an overwrite notices any commit that the query missed.
        transaction = DeltaTransaction(Location.for_writing(path, storage_options), mode)
        query, names = transaction.fitted(with_distinct_names(self._bind()), partition_by)
        query, layout = laid_out(query, names, checked_codec(compression))
        with transaction.writing(layout) as writer:
            written, self.profile = self._engine.run(query, lambda run: run.finish(Write(writer)))
            transaction.commit([file for own in written for file in own])

    def persist(self) -> Frame:
        """Runs the query, and returns a Frame that reads the result from the cluster.

        The rows stay there, distributed as they are, for as long as the new Frame lives.
        """
        query = by_position(self._bind())

        def compute(_: object) -> Holding:
            holding, self.profile = self._engine.run(query, lambda run: hold(run, query))
            return holding

        table = self._engine.own(HeldTable(query.schema, compute))
        table.ensure()
        schema = self.schema
        return Frame(
            Chain.of_result(self._engine, lambda: named_as(whole_table("persisted", table), schema), "persisted")
        )

    def distribution(self, columns: str | Sequence[str], partitions: int | None = None) -> KeyDistribution:
        """Returns how the rows would spread over partitions if they were hashed on `columns`."""
        hashed = Bucketing.checked(
            self.schema, columns or [], partitions, self._engine.placement_partitions(), "partitions"
        )
        assert hashed is not None

        own = self._bind()

        def rows(counting: Query) -> list[tuple[Any, ...]]:
            query = replace(own, plan=counting.plan, outputs=counting.outputs)
            table = self._engine.run(query, lambda run: collect(run, query))[0].combine_chunks()
            return [tuple(shown_value(c.chunk(0).slice(row, 1)) for c in table.columns) for row in range(len(table))]

        counts = dict(rows(rows_per_partition(own, hashed.fields, hashed.count)))
        commonest = [(row[:-1], row[-1]) for row in rows(commonest_keys(own, hashed.fields))]
        return KeyDistribution(
            hashed.fields, [counts.get(partition, 0) for partition in range(hashed.count)], commonest
        )

    def to_pandas(self) -> pd.DataFrame:
        """Runs the query, and returns its rows as a pandas DataFrame. Integers with NULLs stay exact."""
        return to_pandas(self.to_arrow())

    def to_dask(self, npartitions: int | None = None) -> dd.DataFrame:
        """Returns a lazy Dask DataFrame, whose partitions share the rows evenly."""
        from joinshuffle.dataframes.sql_frames import to_dask  # It imports dask.dataframe, which takes a while.

        frame: dd.DataFrame = to_dask(self._engine, self._bind(), npartitions)
        return frame

    def explain(self) -> Explanation:
        """Returns the plan without running it. No data moves."""
        return self._engine.explain(self._bind())

    def analyze(self) -> Profile:
        """Runs the query, discards the rows, and returns the profile."""
        _, self.profile = self._engine.run(self._bind(), lambda run: run.finish(Discard()))
        return self.profile

    def compare(self, variants: Variants | None = None) -> Comparison:
        """Runs the query under each legal strategy, or as each of `variants`, and checks that all give the same rows.

        A variant is SQL text, a hint, a Frame or a dict of settings. A dict of variants gives them names.
        """
        return compare(self._chain, variants, Frame._query_of)

    @staticmethod
    def _query_of(value: object) -> Query | None:
        return value._bind() if isinstance(value, Frame) else None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Returns the rows as an Arrow C stream.

        The query runs when the first batch is read, since some readers open a stream only for its schema.
        """

        def batches() -> Iterator[pa.RecordBatch]:
            yield from self.to_arrow().to_batches()

        return pa.RecordBatchReader.from_batches(self.schema, batches()).__arrow_c_stream__(requested_schema)

    def _repr_html_(self) -> str:
        """Returns the schema as HTML for a notebook. Showing a Frame does not run it."""
        return render("joinshuffle.api", "frame.html", schema=self.schema)

    def __repr__(self) -> str:
        return f"<joinshuffle.Frame ({', '.join(f'{field.name}: {field.type}' for field in self.schema)})>"


@dataclass(frozen=True)
class Grouped:
    _frame: Frame
    _keys: tuple[str, ...]

    def agg(self, /, *aggregates: str | Sequence[str], **named: str) -> Frame:
        """Returns a Frame with a row for each group, which holds the keys and then these aggregates."""
        return self._frame._selected("agg", self._keys, aggregates, named)


def _text(expression: object) -> str:
    if not isinstance(expression, str):
        raise Error(f"An expression must be SQL text, not {type(expression).__name__}.")
    return str(expression)


def _texts(*given: object) -> tuple[str, ...]:
    """Returns the expressions as one flat tuple. Each argument is one expression, or a list of them."""
    lists = [item if isinstance(item, Iterable) and not isinstance(item, str) else [item] for item in given]
    return tuple(_text(text) for texts in lists for text in texts)
