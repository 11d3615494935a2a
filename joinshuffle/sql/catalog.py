"""The catalog holds a session's tables and views by name."""

import threading
import weakref

from joinshuffle.errors import Error
from joinshuffle.sources.table import Table
from joinshuffle.sql import View

Entry = tuple[str, Table | View]  # An entry holds the name as it was registered, and the table.


class Catalog:
    def __init__(self) -> None:
        self._tables: dict[str, Entry] = {}
        self._lock = threading.RLock()
        self._lineages: weakref.WeakKeyDictionary[Table, object] = weakref.WeakKeyDictionary()

    def register(self, name: str, table: Table | View) -> None:
        if not isinstance(name, str) or not name:
            raise Error(f"A table's name must be text, not {name!r}.")
        with self._lock:
            self._tables[name.lower()] = (name, table)

    def unregister(self, name: str) -> None:
        with self._lock:
            if not isinstance(name, str) or self._tables.pop(name.lower(), None) is None:
                raise Error(
                    f"Cannot unregister the unknown table {name!r}. Registered: {', '.join(self.names) or 'none'}."
                )

    def find(self, name: str) -> Entry | None:
        """Returns the table or view of this name, in any letter case, or None."""
        return self._tables.get(name.lower())

    def refresh(self, name: str, table: Table) -> Table:
        """Returns the table with its files as they are at present, and stores that if the table is still registered."""
        fresh = table.refreshed()
        with self._lock:
            self._lineages[fresh] = self.lineage_of(table)
            if (found := self.find(name)) and found[1] is table:
                self.register(found[0], fresh)
        return fresh

    def lineage_of(self, table: Table) -> object:
        """Returns something that a table shares with all the tables that were refreshed from it."""
        with self._lock:
            return self._lineages.setdefault(table, object())

    @property
    def names(self) -> list[str]:
        with self._lock:
            return [name for name, _ in self._tables.values()]

    def clear(self) -> None:
        with self._lock:
            self._tables.clear()
