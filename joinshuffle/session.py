"""Where users start."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from distributed import Client

from joinshuffle.clusters import open_client
from joinshuffle.engine import Engine
from joinshuffle.frame import Frame
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import Query, Values
from joinshuffle.plan.types import TEXT
from joinshuffle.settings import Settings, checked
from joinshuffle.sources import open_table
from joinshuffle.sources.table import Table
from joinshuffle.sql import Explain, Select, bind, parse

_EXPLAIN_COLUMN = "Explain String"


def connect(cluster: Any = None) -> Session:
    """Open a session on a `distributed.Client`, a cluster object or a scheduler's address.

    With none, on the current Dask client, or else on an embedded cluster that listens on loopback only.
    """
    with contextlib.ExitStack() as started:
        client = open_client(cluster, started)
        return Session(client, started.pop_all())


class Session:
    """Tables and settings on one cluster. Closing it stops only what it started."""

    def __init__(self, client: Client, started: contextlib.ExitStack) -> None:
        self._engine = Engine(client)
        self._started = started

    @property
    def client(self) -> Client:
        return self._engine.client

    @property
    def settings(self) -> Settings:
        return self._engine.settings()

    def set(self, name: str, value: Any) -> None:
        """Change a setting for this session."""
        self._engine.session_settings.update([checked(name, value)])

    def register(self, name: str, source: Any, *, partitions: int | None = None) -> None:
        """Make a Parquet file or folder, a pyarrow Table or a pandas DataFrame a table. A name may be used again."""
        self._engine.catalog.register(name, open_table(source, partitions=partitions))

    def table(self, name: str) -> Frame:
        return self.sql('SELECT * FROM "{}"'.format(str(name).replace('"', '""')))

    def sql(self, text: str) -> Frame:
        """One statement. A query does not run until its rows are asked for."""
        statement = parse(text)
        if isinstance(statement, Explain):
            return self._explained(statement.mode, self._query(statement.select))
        return self._query(statement)

    def _query(self, select: Select) -> Frame:
        """A Frame keeps the tables that it was made from, whatever is registered under their names later."""
        catalog = self._engine.catalog
        tables: dict[str, tuple[str, Table] | None] = {}

        def bound() -> Query:
            @functools.cache
            def resolve(name: str) -> tuple[str, Table] | None:
                found = tables.get(name) or catalog.find(name)
                tables[name] = found and (found[0], catalog.refresh(*found))
                return tables[name]

            return bind(select, lambda name: resolve(name.lower()), catalog.names)

        return Frame(self._engine, bound)

    def _explained(self, mode: str, frame: Frame) -> Frame:
        texts: dict[str, Callable[[], object]] = {
            "shape": frame.explain,
            "plain": lambda: frame.explain().details(),
            "analyze": frame.analyze,
        }

        def bound() -> Query:
            lines = pa.array(str(texts[mode]()).splitlines(), TEXT)
            column = Column(_EXPLAIN_COLUMN, TEXT)
            return Query(Values(((column, lines),), len(lines)), ((column.name, column),))

        return Frame(self._engine, bound, pa.schema({_EXPLAIN_COLUMN: TEXT}))

    def close(self) -> None:
        self._engine.close()
        self._started.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
