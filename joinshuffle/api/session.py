"""This is where users start: `connect` opens a `Session`, which registers tables and runs SQL."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from distributed import Client

from joinshuffle.api.bound_statement import Binding
from joinshuffle.api.chains import Chain
from joinshuffle.api.frame import Frame
from joinshuffle.api.origins import note_origin
from joinshuffle.api.table_queries import held_in_buckets, held_result
from joinshuffle.cluster.connection import open_client
from joinshuffle.common.templating import render
from joinshuffle.errors import Error
from joinshuffle.execution.driver.engine import Engine
from joinshuffle.execution.driver.page_entries import Reply
from joinshuffle.explain.advice.calls import call_text
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import Query
from joinshuffle.plan.types import TEXT
from joinshuffle.settings import SETTINGS, Settings, checked, known_name
from joinshuffle.sources import open_table
from joinshuffle.sources.parquet.buckets import Bucketing
from joinshuffle.sql import Alter, Explain, Select, ShowSettings
from joinshuffle.sql.parse.parameters import Params
from joinshuffle.sql.parse.parser import parse

_EXPLAIN_COLUMN = "Explain String"


def connect(cluster: Any = None) -> Session:
    """Open a session on a `distributed.Client`, a cluster object or a scheduler's address.

    With none, on the current Dask client, or else on an embedded cluster that listens on loopback only.
    """
    with contextlib.ExitStack() as started:
        client = open_client(cluster, started)
        session = Session(client)
        session._started.push(started.pop_all())
        return session


class Session:
    """A session holds tables and settings on one cluster. Closing it stops only what it started."""

    def __init__(self, client: Client) -> None:
        self._engine = Engine(client)
        self._started = contextlib.ExitStack()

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
        """Return the URL of the Joins page in Dask's dashboard, or None if the scheduler has no dashboard."""
        prefix = self._engine.link.dashboard_prefix()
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
        version: int | str | None = None,
        storage_options: dict[str, Any] | None = None,
        csv: dict[str, Any] | None = None,
    ) -> None:
        """Register files, a Delta or Iceberg table, a DataFrame, Arrow data or a Frame. A name may be used again.

        With `distributed_by`, the cluster holds the table hashed on those columns, from its first use on.
        `version` is a Delta version or an Iceberg snapshot. Without it, each query sees the latest.
        """
        if isinstance(source, Frame) and (storage_options, csv, version) != (None, None, None):
            raise Error("version, storage_options and csv are for files, and this source is a Frame.")
        if isinstance(source, Frame) and (partitions, distributed_by, buckets) == (None, None, None):
            self._engine.catalog.register(name, source.view)
            return
        if isinstance(source, Frame):
            count = partitions or self._engine.placement_partitions()
            bucketing = Bucketing.checked(source.schema, distributed_by, buckets, count)
            if bucketing is None:
                raise Error("A Frame has the partitions of its plan. To choose them, pass distributed_by too.")
            self._engine.catalog.register(name, held := held_result(self._engine, source.view.bind, bucketing))
            note_origin(held, name, source, held)
            return
        table = opened = open_table(
            source, partitions=partitions, storage_options=storage_options, csv=csv, client=self.client, version=version
        )
        if distributed_by is not None or buckets is not None:
            default = partitions or self._engine.placement_partitions()
            bucketing = Bucketing.checked(table.schema, distributed_by, buckets, default)
            table = held_in_buckets(self._engine, name, table, bucketing) if bucketing else table
        self._engine.catalog.register(name, table)
        note_origin(table, name, source, opened)

    def unregister(self, name: str) -> None:
        """Remove a table or a view. The cluster lets go of its rows once no Frame that reads them is left."""
        self._engine.catalog.unregister(name)
        gc.collect()  # The plans of past queries have cycles, which an idle process would not collect.

    def table(self, name: str) -> Frame:
        return Frame(Chain.of_table(self._engine, name))

    def sql(self, text: str, params: Params = None) -> Frame:
        """Return a Frame for one SQL statement. A query does not run until its rows are asked for.

        `params` is a list for `?` and `$1`, or a dict for `$name`. They are bound as values, and never read as SQL.
        """
        with self._engine.history.listing_refusal(lambda: text if isinstance(text, str) else None):
            statement = parse(text, params)
            if isinstance(statement, Explain):
                return self._explained(statement.mode, self._query(statement.select, text), text)
            if not isinstance(statement, Alter | ShowSettings):
                return self._query(statement, text)
        return self._settings_table(self._alter(statement) if isinstance(statement, Alter) else list(SETTINGS), text)

    def _alter(self, command: Alter) -> list[str]:
        """Apply an ALTER statement, and return the names of the settings that it touched."""
        changes: dict[str, Any] = dict.fromkeys([known_name(command.name)] if command.name else SETTINGS)
        if command.name and command.value is not None:
            changes.update([checked(command.name, command.value)])
        if command.is_system:
            self._engine.link.alter_system(changes)
        else:
            # The dict is changed in place, so that what another thread sets meanwhile is kept.
            for name, value in changes.items():
                if value is None:
                    self._engine.session_settings.pop(name, None)
                else:
                    self._engine.session_settings[name] = value
        return list(changes)

    def _settings_table(self, names: list[str], statement: str) -> Frame:
        def text(value: Any) -> str:
            return str(value).lower() if isinstance(value, bool) else str(value)

        settings = self.settings
        columns = {
            "name": names,
            "value": [text(settings[name]) for name in names],
            "default": [text(SETTINGS[name].default) for name in names],
            "meaning": [SETTINGS[name].meaning for name in names],
        }
        return Frame(Chain.of_result(self._engine, lambda: _text_table(columns), call_text("session.sql", statement)))

    def _query(self, select: Select, text: str) -> Frame:
        return Frame(Chain.of_statement(self._engine, Binding(self._engine, select, text)))

    def _explained(self, mode: str, frame: Frame, statement: str) -> Frame:
        texts: dict[str, Callable[[], object]] = {
            "shape": frame.explain,
            "plain": lambda: frame.explain().details(),
            "analyze": frame.analyze,
        }

        def bound() -> Query:
            return _text_table({_EXPLAIN_COLUMN: str(texts[mode]()).splitlines()})

        text = call_text("session.sql", statement)
        return Frame(Chain.of_result(self._engine, bound, text, like=_text_table({_EXPLAIN_COLUMN: []})))

    def close(self) -> None:
        self._engine.close()
        self._started.close()

    def _repr_html_(self) -> str:
        is_open = self._engine.is_open
        link = self.dashboard_link if is_open else None
        return render("joinshuffle.api", "session.html", is_open=is_open, link=link, tables=self._engine.catalog.names)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _text_table(columns: dict[str, list[str]]) -> Query:
    arrays = tuple((Column(name, TEXT), pa.array(lines, TEXT)) for name, lines in columns.items())
    return Query(Reply(arrays, len(arrays[0][1])), tuple((column.name, column) for column, _ in arrays))
