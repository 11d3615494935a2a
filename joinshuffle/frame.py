"""A lazy result."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from joinshuffle.binding import Binding
from joinshuffle.columns.boundary import shown_value
from joinshuffle.columns.pandas_io import to_pandas, to_partition
from joinshuffle.comparing import Variants, compare
from joinshuffle.drafts import Draft, quoted
from joinshuffle.engine import Engine
from joinshuffle.errors import Error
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
from joinshuffle.sql import Select, View, in_descending_order, parse
from joinshuffle.tables import bucketed, by_position, named_as, whole_table

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


class Frame:
    """A query that runs each time its rows are asked for."""

    def __init__(
        self, engine: Engine, bind: Callable[[], Query], schema: pa.Schema | None = None, draft: Draft | None = None
    ) -> None:
        """`bind` makes the plan afresh, so that each run sees the files as they are then."""
        self._engine = engine
        self._bind = bind
        self._draft = draft
        self.schema: pa.Schema = bind().schema if schema is None else schema
        self.profile: Profile | None = None  # of the last run

    @property
    def view(self) -> View:
        return View(self._bind)

    def alias(self, name: str) -> Frame:
        """The same rows, under a name that a join's condition can use."""
        if not isinstance(name, str) or not name:
            raise Error(f"An alias must be a name, not {name!r}.")
        return self._from(self._as_table(name))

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
    ) -> Frame:
        """`how` is inner, left, right, full, semi, anti or cross. `on` is SQL's USING."""
        if not isinstance(other, Frame):
            raise Error(f"Only a Frame can be joined, not a {type(other).__name__}. Register it first.")
        left, name = self._open_for("source"), other._name or "r"
        while name.lower() in left.tables:
            name += "_right"
        return self._from(left.joined(other._as_table(name), how, on, left_on, right_on, condition, hint))

    def filter(self, condition: str) -> Frame:
        draft = self._open_for("where")
        return self._from(replace(draft, where=(*draft.where, *(f"({c})" for c in draft.expressions([condition])))))

    def select(self, /, *expressions: str | Sequence[str], **named: str) -> Frame:
        return self.group_by().agg(*expressions, **named)

    def group_by(self, *keys: str | Sequence[str]) -> Grouped:
        draft = self._open_for("items")
        return Grouped(self._from, replace(draft, groups=draft.expressions(keys)))

    def sort(self, *keys: str | Sequence[str], descending: bool = False) -> Frame:
        """A key may have its own ASC, DESC or NULLS FIRST. `descending` is for those that name no direction."""
        draft = self._open_for("order")
        names = [(name, quoted(name)) for name in self.schema.names]
        order = replace(draft, columns=tuple(names)).expressions(keys)
        return self._from(replace(draft, order=tuple(map(in_descending_order, order)) if descending else order))

    def limit(self, count: int) -> Frame:
        if not isinstance(count, numbers.Integral) or count < 0:
            raise Error(f"A limit must be a whole number of rows, not {count!r}.")
        return self._from(replace(self._open_for("limit"), limit=f"LIMIT {int(count)}"))

    def head(self, count: int = 5) -> pd.DataFrame:
        """Run, and collect the first rows."""
        return self.limit(count).to_pandas()

    @property
    def _name(self) -> str | None:
        """Of its one table."""
        return self._draft.alias if self._draft else None

    def _as_table(self, name: str) -> Draft:
        is_bare = self._draft and self._name and self._draft.can_take("source")
        entry = next(iter(self._draft.tables.values())) if self._draft and is_bare else (name, self.view)
        return Draft.over(name, entry, self.schema.names)

    def _open_for(self, clause: str) -> Draft:
        return self._draft if self._draft and self._draft.can_take(clause) else self._as_table(self._name or "l")

    def _from(self, draft: Draft) -> Frame:
        select = parse(draft.sql)
        assert isinstance(select, Select)
        return Frame(self._engine, Binding(self._engine, select, draft.sql, draft.tables), draft=draft)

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
        return compare(self._engine, self._bind, variants, Frame._query_of)

    @staticmethod
    def _query_of(value: object) -> Query | None:
        return value._bind() if isinstance(value, Frame) else None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The query runs when the first batch is read, since some readers open a stream only for its schema."""

        def batches() -> Iterator[pa.RecordBatch]:
            yield from self.to_arrow().to_batches()

        return pa.RecordBatchReader.from_batches(self.schema, batches()).__arrow_c_stream__(requested_schema)

    def _repr_html_(self) -> str:
        """Showing a Frame does not run it."""
        cells = "".join(f"<tr><td>{escape(f.name)}</td><td>{escape(str(f.type))}</td></tr>" for f in self.schema)
        note = (
            "A lazy <code>joinshuffle.Frame</code>: call <code>head()</code> or <code>to_pandas()</code> for its rows."
        )
        return f"<p>{note}</p><table><tr><th>column</th><th>type</th></tr>{cells}</table>"

    def __repr__(self) -> str:
        return f"<joinshuffle.Frame ({', '.join(f'{field.name}: {field.type}' for field in self.schema)})>"


@dataclass(frozen=True)
class Grouped:
    _make: Callable[[Draft], Frame]
    _draft: Draft

    def agg(self, /, *aggregates: str | Sequence[str], **named: str) -> Frame:
        """The keys, and then these."""
        items = self._draft.groups + self._draft.expressions(aggregates, named)
        if not items:
            raise Error("Give at least one expression.")
        ordinals = tuple(str(position + 1) for position in range(len(self._draft.groups)))
        return self._make(replace(self._draft, items=items, groups=ordinals))
