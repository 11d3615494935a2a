"""A scope holds the table and column names that a clause can see."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from joinshuffle.common.caching import cached_property
from joinshuffle.common.spelling import suggestion
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Query
from joinshuffle.plan.source import Source

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class View:
    """A view is a query that stands for a table. Each call of `bind` makes fresh nodes and columns."""

    bind: Callable[[], Query]


# A resolver returns a table's registered name and its source, whatever the case of the name asked for.
Resolver = Callable[[str], tuple[str, Source | View] | None]


class UnknownNameError(Error):
    """A column, or the table that qualifies it, is not in scope."""


@dataclass(frozen=True, eq=False)
class Field:
    """A field names a value: a column, or the COALESCE that a FULL JOIN makes of two USING columns."""

    name: str
    value: Expr
    table: str | None = None
    synonym: str | None = None  # It also answers to this name, unless another field has it.

    def __str__(self) -> str:
        return f"{self.table}.{self.name}" if self.table else self.name


@dataclass(frozen=True)
class Scope:
    """Lists the fields that a bare name or `*` can reach, and those that `table.column` can reach.

    The lists differ after USING, which leaves one column of each pair in `fields` and both in `qualified`.
    """

    fields: tuple[Field, ...] = ()
    qualified: tuple[Field, ...] = ()

    @staticmethod
    def of_table(alias: str | None, columns: Iterable[tuple[str, Expr]]) -> Scope:
        """Returns the scope of one table. As in DuckDB, repeats of a name become name_1, name_2 and so on."""
        fields: dict[str, Field] = {}
        for name, value in columns:
            unique, repeats = name, 0
            while unique.lower() in fields:
                repeats += 1
                unique = f"{name}_{repeats}"
            fields[unique.lower()] = Field(unique, value, alias)
        return Scope(tuple(fields.values()), tuple(fields.values()) if alias else ())

    def __add__(self, other: Scope) -> Scope:
        return Scope(self.fields + other.fields, self.qualified + other.qualified)

    @cached_property
    def _by_name(self) -> dict[str, list[Field]]:
        return _indexed(self.fields, lambda field: field.name.lower())

    def matches(self, name: str) -> Sequence[Field]:
        return self._by_name.get(name.lower()) or _by_synonym(self.fields, name)

    @cached_property
    def _by_table(self) -> dict[str, list[Field]]:
        return _indexed(self.qualified, lambda field: (field.table or "").lower())

    @cached_property
    def _by_both(self) -> dict[tuple[str, str], list[Field]]:
        return _indexed(self.qualified, lambda field: ((field.table or "").lower(), field.name.lower()))

    def has_table(self, alias: str) -> bool:
        return alias.lower() in self._by_table

    def table(self, alias: str) -> list[Field]:
        fields = self._by_table.get(alias.lower())
        if not fields:
            tables = dict.fromkeys(field.table for field in self.qualified if field.table)
            advice = suggestion(alias, tables) or (f"; in scope here: {', '.join(tables)}" if tables else "")
            raise UnknownNameError(f'unknown table "{alias}"{advice}')
        return fields

    def find(self, name: str, table: str | None = None) -> Field:
        candidates = self.fields if table is None else self.table(table)
        found = self.matches(name) if table is None else self._by_both.get((table.lower(), name.lower()), ())
        found = found or _by_synonym(candidates, name)
        if len({field.value for field in found}) == 1:
            return found[0]
        written = name if table is None else f"{table}.{name}"
        if not found:
            raise UnknownNameError(f'unknown column "{written}"{suggestion(name, (f.name for f in candidates))}')
        choices = [self._qualified_name(field) for field in found]
        advice = "give each table its own alias, and each of its columns its own name"
        raise Error(f'column "{written}" is ambiguous: {"write " + " or ".join(choices) if all(choices) else advice}')

    def _qualified_name(self, field: Field) -> str:
        """Returns a `table.column` name that means this field alone, or an empty string if there is none."""
        unique = (same[0] for same in self._by_both.values() if len(same) == 1)
        return next((str(one) for one in unique if (one.name, one.value) == (field.name, field.value)), "")


def _by_synonym(fields: Iterable[Field], name: str) -> list[Field]:
    return [field for field in fields if field.synonym == name.lower()]


def _indexed(fields: Iterable[Field], key: Callable[[Field], _Key]) -> dict[_Key, list[Field]]:
    index: dict[_Key, list[Field]] = {}
    for field in fields:
        index.setdefault(key(field), []).append(field)
    return index


@dataclass(frozen=True)
class Relation:
    """A relation pairs a plan with the names of its columns."""

    plan: Node
    scope: Scope
