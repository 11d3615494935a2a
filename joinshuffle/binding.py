"""A statement, tied to the tables that it names."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

from joinshuffle.catalog import Entry
from joinshuffle.engine import Engine
from joinshuffle.plan.hints import HintLog
from joinshuffle.plan.nodes import Query
from joinshuffle.sql import Select, View, bind


class Binding:
    """Calling it makes a fresh plan, which sees the files as they are then.

    It keeps the tables that it first found, whatever is registered under their names later.
    """

    def __init__(self, engine: Engine, select: Select, text: str, given: Mapping[str, Entry] | None = None) -> None:
        self._engine, self._select, self._text = engine, select, text
        self.tables: dict[str, Entry] = dict(given or {})  # by name in lower case

    def __call__(self) -> Query:
        catalog, inner = self._engine.catalog, list[Query]()

        def noted(view: View) -> Query:
            inner.append(view.bind())
            return inner[-1]

        @functools.cache
        def resolve(name: str) -> Entry | None:
            if (found := self.tables.get(name) or catalog.find(name)) is None:
                return None
            registered, table = found
            if isinstance(table, View):
                self.tables[name] = found
                return registered, View(functools.partial(noted, table))
            self.tables[name] = registered, catalog.refresh(registered, table)
            return self.tables[name]

        partitions = functools.partial(self._engine.placement_partitions, self._select.hints.settings)
        query = bind(self._select, lambda name: resolve(name.lower()), catalog.names, partitions)
        log, settings = HintLog(), dict[str, object]()
        for part in (*inner, query):
            log.extend(part.hint_log)
            settings.update(part.settings)
        log.hints, log.syntax_error = list(dict.fromkeys(log.hints)), list(dict.fromkeys(log.syntax_error))
        return replace(query, text=self._text, hint_log=log if inner else query.hint_log, settings=settings)
