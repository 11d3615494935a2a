"""A lazy result."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import pyarrow as pa

from joinshuffle.columns.pandas_io import to_pandas
from joinshuffle.engine import Engine
from joinshuffle.execution.collect import collect
from joinshuffle.execution.sinks import Discard, Write
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.plan.nodes import Query
from joinshuffle.sources.files import Location
from joinshuffle.sources.parquet_writer import FolderTransaction

if TYPE_CHECKING:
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

    def to_parquet(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Run, and have the workers write a folder of files whose names sort in row order.

        A run that fails leaves what was there before.
        """
        query = self._bind()
        with FolderTransaction(Location.for_writing(path), query, overwrite) as transaction:
            written, self.profile = self._engine.run(query, lambda run: run.finish(Write(transaction.writer)))
            transaction.commit(written)

    def to_pandas(self) -> pd.DataFrame:
        """Run, and collect the rows. Integers with NULLs stay exact."""
        return to_pandas(self.to_arrow())

    def explain(self) -> Explanation:
        """The plan. No data moves."""
        return self._engine.explain(self._bind())

    def analyze(self) -> Profile:
        """Run, and discard the rows."""
        _, self.profile = self._engine.run(self._bind(), lambda run: run.finish(Discard()))
        return self.profile

    def __repr__(self) -> str:
        return f"<joinshuffle.Frame ({', '.join(f'{field.name}: {field.type}' for field in self.schema)})>"
