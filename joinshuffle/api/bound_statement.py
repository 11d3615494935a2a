"""Tie a query to the tables that it names."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import replace

from joinshuffle.execution.driver.engine import Engine
from joinshuffle.explain.advice.calls import FrameQuery
from joinshuffle.plan.hints import Hint, HintLog
from joinshuffle.plan.nodes import Query
from joinshuffle.sources.table import Table
from joinshuffle.sql import BoundQuery, Resolver, Select, View, ViewText
from joinshuffle.sql.bind.binder import bind
from joinshuffle.sql.catalog import Catalog, Entry
from joinshuffle.sql.hints.hint_text import with_only_hint
from joinshuffle.sql.hints.view_hints import is_join_hint, without_view_hints
from joinshuffle.sql.parse.block_hints import IGNORE_VIEW_HINTS
from joinshuffle.sql.parse.parameters import Params
from joinshuffle.sql.parse.parser import parse

# A view binds its own tables, and must find them as the plan that reads it does.
_reading_a_view: ContextVar[Inputs | None] = ContextVar("reading_a_view", default=None)


class Inputs:
    """Finds the tables and the views of one plan, and gathers the views' hints."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        enclosing = _reading_a_view.get()
        self._fresh: dict[object, Table] = enclosing._fresh if enclosing else {}  # by lineage
        self._views: list[Query] = []
        self._texts: list[ViewText] = []
        self._view_hints: dict[Hint, str] = {}
        self._reads_replaced_table = False

    def resolver(self, kept: dict[str, Entry]) -> Resolver:
        """Returns a function that finds tables by name.

        The function looks in `kept` first, by the name in lower case, and stores there what it finds in the catalog.
        """

        def resolve(name: str) -> Entry | None:
            if (found := kept.get(name.lower()) or self._catalog.find(name)) is None:
                return None
            registered, table = found
            self._reads_replaced_table |= not self._is_registered(name, table)
            if isinstance(table, View):
                kept[name.lower()] = found
                return registered, View(functools.partial(self.view, table.bind, registered))
            kept[name.lower()] = registered, self._refreshed(registered, table)
            return kept[name.lower()]

        return resolve

    def _is_registered(self, name: str, table: Table | View) -> bool:
        _, present = self._catalog.find(name) or (name, None)
        if present is None or isinstance(table, View) or isinstance(present, View):
            return table is present
        return self._catalog.lineage_of(table) is self._catalog.lineage_of(present)

    def _refreshed(self, name: str, table: Table) -> Table:
        """Returns the table refreshed once for this plan, so that all its uses see the same files."""
        if (lineage := self._catalog.lineage_of(table)) not in self._fresh:
            self._fresh[lineage] = self._catalog.refresh(name, table)
        return self._fresh[lineage]

    def view(self, bind_view: Callable[[], Query], name: str | None = None) -> Query:
        """Binds a view. The query that a chain of methods starts from has no `name`."""
        token = _reading_a_view.set(self)
        try:
            self._views.append(query := bind_view())
        finally:
            _reading_a_view.reset(token)
        if isinstance(query, BoundQuery):
            can_be_rewritten = not isinstance(query, FrameQuery) and not query.reads_replaced_table
            own = [ViewText(name, query.text, query.from_items)] if can_be_rewritten else []
            self._texts += [*own, *(inner for inner in query.views if inner.name or not name)]
            self._view_hints |= query.view_hints
        if name:
            self.note_view_hints(query.hint_log.hints, f"the view {name}")
        return query

    def note_view_hints(self, hints: Iterable[Hint], place: str) -> None:
        for hint in filter(is_join_hint, hints):
            self._view_hints.setdefault(hint, place)

    def with_hints_of_views(self, query: BoundQuery) -> BoundQuery:
        log, settings = HintLog(), dict[str, object]()
        for part in (*self._views, query):
            log.extend(part.hint_log)
            settings.update(part.settings)
        if self._views:  # A view may be read twice.
            log.hints, log.syntax_error = list(dict.fromkeys(log.hints)), list(dict.fromkeys(log.syntax_error))
        checks = tuple(check for part in (*self._views, query) for check in part.checks)
        whole = replace(
            query, hint_log=log, settings=settings, checks=checks, views=tuple(self._texts), view_hints=self._view_hints
        )
        whole = replace(whole, reads_replaced_table=self._reads_replaced_table)
        asking = [hint for hint in query.hint_log.hints if hint.entry == IGNORE_VIEW_HINTS]
        return without_view_hints(whole, asking, query.settings) if asking else whole


class Binding:
    """Binds a statement. Each call makes a fresh plan, which sees the files as they are then.

    It keeps the tables that it first found, whatever is registered under their names later.
    """

    def __init__(self, engine: Engine, select: Select, text: str, given: Mapping[str, Entry] | None = None) -> None:
        self._engine, self._select, self.text = engine, select, text
        self.tables: dict[str, Entry] = dict(given or {})  # by name in lower case
        self._unused: deque[tuple[BoundQuery, dict[str, Entry]]] = deque(maxlen=1)

    def preview(self) -> BoundQuery:
        """Returns a plan only to look at. The next call takes it over, unless anything that it rests on has changed."""
        return self._bound(is_preview=True)

    def __call__(self) -> BoundQuery:
        return self._bound(is_preview=False)

    def _bound(self, is_preview: bool) -> BoundQuery:
        rests_on_cluster = False

        def partitions() -> int:
            nonlocal rests_on_cluster
            rests_on_cluster = True
            return self._engine.placement_partitions(self._select.hints.settings)

        inputs = Inputs(catalog := self._engine.catalog)
        resolve = inputs.resolver(self.tables)
        query = self._previewed(resolve) or bind(self._select, resolve, catalog.names, partitions)
        if is_preview and not rests_on_cluster:
            self._unused.append((query, dict(self.tables)))
        return replace(inputs.with_hints_of_views(query), text=self.text)

    def _previewed(self, resolve: Resolver) -> BoundQuery | None:
        if _reading_a_view.get():  # The ids in a plan follow the order in which its parts were written.
            return None
        try:
            query, tables = self._unused.pop()
        except IndexError:
            return None
        # A view is never found as the same object, so it is always bound again.
        is_current = all((found := resolve(name)) and found[1] is table for name, (_, table) in tables.items())
        return query if is_current else None

    @property
    def params(self) -> Params:
        return self._select.params

    def with_only_hint(self, hint: str) -> Binding:
        """Returns the statement with this hint, which may be empty, in place of its own hints."""
        text = with_only_hint(self.text, hint)
        statement = parse(text, self.params)
        assert isinstance(statement, Select)
        return Binding(self._engine, statement, text, self.tables)
