"""Where users start."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from distributed import Client

from joinshuffle.clusters import open_client
from joinshuffle.engine import Engine
from joinshuffle.frame import Frame
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import Query, Values
from joinshuffle.plan.types import TEXT
from joinshuffle.settings import SETTINGS, Settings, checked, known_name
from joinshuffle.sources import open_table
from joinshuffle.sources.buckets import Bucketing
from joinshuffle.sources.dask_table import DaskTable
from joinshuffle.sources.table import Table
from joinshuffle.sql import Alter, Explain, Select, ShowSettings, bind, parse
from joinshuffle.tables import held_in_buckets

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

    @property
    def dashboard_link(self) -> str | None:
        """The Joins page of Dask's dashboard, or None if the scheduler has no dashboard."""
        self._engine.link.survey()  # explains a closed client or a lost scheduler
        scheduler: Any = self.client.scheduler
        prefix = self.client.sync(scheduler.joinshuffle_dashboard_prefix)
        if prefix is None:
            return None
        # Dask's link has the prefix only if `distributed.dashboard.link` was configured with it.
        root = str(self.client.dashboard_link).removesuffix("status").rstrip("/").removesuffix(prefix)
        return f"{root}{prefix}/joins"

    def register(
        self,
        name: str,
        source: Any,
        *,
        partitions: int | None = None,
        distributed_by: str | Sequence[str] | None = None,
        buckets: int | None = None,
        storage_options: dict[str, Any] | None = None,
        csv: dict[str, Any] | None = None,
    ) -> None:
        """Make a Parquet file or folder, a pyarrow Table or a pandas DataFrame a table. A name may be used again.

        With `distributed_by`, the cluster holds it hashed on those columns, from its first use on.
        """
        if hasattr(source, "__dask_graph__") and hasattr(source, "columns"):
            table: Table = DaskTable(source, partitions, self.client)
        else:
            table = open_table(source, partitions=partitions, storage_options=storage_options, csv=csv)
        if distributed_by is not None or buckets is not None:
            default = partitions or self._engine.placement_partitions()
            bucketing = Bucketing.checked(table.schema, distributed_by, buckets, default)
            table = held_in_buckets(self._engine, name, table, bucketing) if bucketing else table
        self._engine.catalog.register(name, table)

    def table(self, name: str) -> Frame:
        return self.sql('SELECT * FROM "{}"'.format(str(name).replace('"', '""')))

    def sql(self, text: str) -> Frame:
        """One statement. A query does not run until its rows are asked for."""
        statement = parse(text)
        if isinstance(statement, Explain):
            return self._explained(statement.mode, self._query(statement.select, text))
        if isinstance(statement, Alter):
            return self._settings_table(self._alter(statement))
        if isinstance(statement, ShowSettings):
            return self._settings_table(list(SETTINGS))
        return self._query(statement, text)

    def _alter(self, command: Alter) -> list[str]:
        """Returns the names of the settings that it touched."""
        changes: dict[str, Any] = dict.fromkeys([known_name(command.name)] if command.name else SETTINGS)
        if command.name and command.value is not None:
            changes.update([checked(command.name, command.value)])
        if command.is_system:
            self._engine.link.alter_system(changes)
        else:
            merged = self._engine.session_settings | changes
            self._engine.session_settings = {name: value for name, value in merged.items() if value is not None}
        return list(changes)

    def _settings_table(self, names: list[str]) -> Frame:
        def text(value: Any) -> str:
            return str(value).lower() if isinstance(value, bool) else str(value)

        settings = self.settings
        columns = {
            "name": names,
            "value": [text(settings[name]) for name in names],
            "default": [text(SETTINGS[name].default) for name in names],
            "meaning": [SETTINGS[name].meaning for name in names],
        }
        return Frame(self._engine, lambda: _text_table(columns))

    def _query(self, select: Select, text: str) -> Frame:
        """A Frame keeps the tables that it was made from, whatever is registered under their names later."""
        catalog = self._engine.catalog
        tables: dict[str, tuple[str, Table] | None] = {}

        def bound() -> Query:
            @functools.cache
            def resolve(name: str) -> tuple[str, Table] | None:
                found = tables.get(name) or catalog.find(name)
                tables[name] = found and (found[0], catalog.refresh(*found))
                return tables[name]

            partitions = functools.partial(self._engine.placement_partitions, select.hints.settings)
            query = bind(select, lambda name: resolve(name.lower()), catalog.names, partitions)
            return replace(query, text=text)

        return Frame(self._engine, bound)

    def _explained(self, mode: str, frame: Frame) -> Frame:
        texts: dict[str, Callable[[], object]] = {
            "shape": frame.explain,
            "plain": lambda: frame.explain().details(),
            "analyze": frame.analyze,
        }

        def bound() -> Query:
            return _text_table({_EXPLAIN_COLUMN: str(texts[mode]()).splitlines()})

        return Frame(self._engine, bound, pa.schema({_EXPLAIN_COLUMN: TEXT}))

    def close(self) -> None:
        self._engine.close()
        self._started.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _text_table(columns: dict[str, list[str]]) -> Query:
    arrays = tuple((Column(name, TEXT), pa.array(lines, TEXT)) for name, lines in columns.items())
    return Query(Values(arrays, len(arrays[0][1])), tuple((column.name, column) for column, _ in arrays))
