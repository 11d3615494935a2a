"""A `%%joinsql` cell finds its tables here, and learns which of them differ from the notebook's variables."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from joinshuffle.api.bound_statement import Binding
from joinshuffle.api.frame import Frame
from joinshuffle.api.origins import is_table, origin_of, variables_named
from joinshuffle.api.session import Session
from joinshuffle.errors import Error
from joinshuffle.plan.nodes import Query, Scan
from joinshuffle.sources.table import Table
from joinshuffle.sql import View
from joinshuffle.sql.catalog import Catalog, Entry


class NotebookCatalog(Catalog):
    """Finds registered tables first, and then variables. A variable is converted only when the query asks for it."""

    def __init__(self, session: Session, namespace: Mapping[str, Any]) -> None:
        super().__init__()
        self._session, self._namespace = session, namespace
        self._registered = session._engine.catalog
        self._tables.update(self._registered._tables)
        self._asked: dict[str, None] = {}  # The statement has these names, here in lower case.

    @staticmethod
    @contextlib.contextmanager
    def in_use(session: Session, namespace: Mapping[str, Any]) -> Iterator[NotebookCatalog]:
        """Makes the variables tables for one statement only, so that the next one sees them as they are then."""
        session._engine.catalog = catalog = NotebookCatalog(session, namespace)
        try:
            yield catalog
        finally:
            session._engine.catalog = catalog._registered

    def find(self, name: str) -> Entry | None:
        self._asked[name.lower()] = None
        if found := super().find(name):
            return found
        matches = variables_named(name, self._namespace)
        if len(matches) > 1:
            raise Error(f"SQL ignores case, so it cannot tell the variables {' and '.join(matches)} apart.")
        if matches:
            self._session.register(matches[0], self._namespace[matches[0]])
        return super().find(name)

    def refresh(self, name: str, table: Table) -> Table:
        """Leaves the name to the session's catalog, since a view's own tables are not names of this statement."""
        return self._registered.refresh(name, table)

    def lineage_of(self, table: Table) -> object:
        return self._registered.lineage_of(table)

    @property
    def names(self) -> list[str]:
        variables = [name for name, value in self._namespace.items() if is_table(type(value)) and not is_history(name)]
        return list(dict.fromkeys([*super().names, *variables]))

    def notices(self, query: Query) -> list[str]:
        """Returns a notice for each table of the query whose rows are not, or may not be, those of its variable."""
        named = [self._tables[name] for name in self._asked if name in self._tables]
        notices = [self._of_registered(*entry) for entry in named if self._registered.find(entry[0])]
        notices += [self._of_inner(table) for table in _scanned(query) if all(table is not own for _, own in named)]
        return [notice for notice in dict.fromkeys(notices) if notice]

    def _of_registered(self, name: str, table: Table | View) -> str | None:
        variables = variables_named(name, self._namespace)
        frames = [value for variable in variables if isinstance(value := self._namespace[variable], Frame)]
        if any(self._is_frame_of(frame, table) for frame in frames):
            return None
        if isinstance(table, View) or origin_of(table) is None:
            if not variables:
                return None
            problem = f"{name} is the registered table, and not the variable {variables[0]}"
        elif change := self._change(table):
            problem = f"{name} is the copy that was registered, and {change}"
        else:
            return None
        return f"{problem}. Register it again, or call session.unregister({name!r})."

    def _is_frame_of(self, frame: Frame, table: Table | View) -> bool:
        """Tells whether the Frame was registered as this table, or is what `session.table` gave for it."""
        chain = frame._chain
        if frame.view == table:
            return True
        if chain.steps or isinstance(chain.start, Binding):
            return False
        return any(
            own == table
            if isinstance(own, View) or isinstance(table, View)
            else self.lineage_of(own) is self.lineage_of(table)
            for _, own in chain.tables.values()
        )

    def _of_inner(self, table: object) -> str | None:
        """Returns the notice for a table that the statement reads through a view or a lazy Frame."""
        if (origin := origin_of(table)) is None:
            return None
        values = [self._namespace[variable] for variable in variables_named(origin.name, self._namespace)]
        if any(isinstance(value, Frame) and table in _scanned(value._bind()) for value in values):
            return None  # The variable was replaced with a query over itself.
        change = self._change(table)
        return change and f"A view or a lazy Frame here reads a copy of {origin.name}, and {change}. Make it again."

    def _change(self, table: object) -> str | None:
        """Says what has become of the object that the table was copied from, or returns None if it is as it was."""
        origin = origin_of(table)
        assert origin is not None
        if variables := variables_named(origin.name, self._namespace):
            is_same = any(origin.matches(self._namespace[variable]) for variable in variables)
            return None if is_same else f"the variable {variables[0]} has changed since"
        if origin.had_variable:
            return "no variable of that name holds a table any more"
        source = origin.source
        return None if source is None or origin.matches(source) else "its DataFrame has changed since"


def _scanned(query: Query) -> list[object]:
    return list(dict.fromkeys(node.source for node in query.plan.walk() if isinstance(node, Scan)))


def is_history(name: str) -> bool:
    """Tells whether the name is one under which IPython keeps earlier outputs: _, __, _7 and so on."""
    return not name.strip("_0123456789")
