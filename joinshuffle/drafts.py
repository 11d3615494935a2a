"""The SELECT that a chain of Frame calls stands for. It goes through the SQL binder, so it plans as SQL does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from joinshuffle.catalog import Entry
from joinshuffle.errors import Error
from joinshuffle.sql import check_fragment

_KINDS = {"inner": "", "left": "LEFT", "right": "RIGHT", "full": "FULL", "outer": "FULL"}
_KINDS |= {"semi": "SEMI", "anti": "ANTI", "cross": "CROSS"}
_STRATEGY_HINTS = ("broadcast", "shuffle", "gather")
_WORD_HINTS = ("directed", "hash", "merge", "loop")


def quoted(name: str) -> str:
    return '"{}"'.format(str(name).replace('"', '""'))


@dataclass(frozen=True)
class Draft:
    source: str  # what follows FROM
    tables: Mapping[str, Entry]  # by the name that `source` uses, in lower case
    columns: tuple[tuple[str, str], ...]  # of the source: each one's name, and the SQL that picks it
    alias: str | None = None  # if the source is one table
    where: tuple[str, ...] = ()
    items: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    limit: str = ""

    @staticmethod
    def over(alias: str, entry: Entry, names: Sequence[str]) -> Draft:
        columns = tuple((name, f"{quoted(alias)}.{quoted(name)}") for name in names)
        return Draft(f"{quoted(alias)} AS {quoted(alias)}", {alias.lower(): entry}, columns, alias)

    @property
    def sql(self) -> str:
        clauses = {
            "WHERE": " AND ".join(self.where),
            "GROUP BY": ", ".join(self.groups),
            "ORDER BY": ", ".join(self.order),
        }
        lines = [f"SELECT {', '.join(self.items) or '*'}", f"FROM {self.source}"]
        return "\n".join([*lines, *(f"{word} {text}" for word, text in clauses.items() if text), self.limit]).strip()

    def can_take(self, clause: str) -> bool:
        """Whether that clause would act on this draft's result. If not, it needs a new SELECT around this one."""
        clauses = ["source", "where", "items", "order", "limit"]
        later = clauses[clauses.index(clause) + (clause in ("source", "where")) :]
        return not any(getattr(self, name) for name in later)

    def expressions(self, given: Sequence[Any], named: Mapping[str, str] | None = None) -> tuple[str, ...]:
        """Each is SQL text, or just a column's name, which then needs no quotes."""
        names = {name for name, _ in self.columns}

        def checked(text: Any) -> str:
            if not isinstance(text, str):
                raise Error(f"An expression must be SQL text, not {type(text).__name__}.")
            return quoted(text) if text in names else check_fragment(text)

        texts = [text for item in given for text in ([item] if item is None else _listed(item))]
        return (*map(checked, texts), *(f"{checked(text)} AS {quoted(name)}" for name, text in (named or {}).items()))

    def joined(
        self, other: Draft, how: str, on: Any, left_on: Any, right_on: Any, condition: str | None, hint: str | None
    ) -> Draft:
        """`other` is one table, whose name is not among this draft's."""
        if how not in list(_KINDS):
            raise Error(f"how must be one of {', '.join(_KINDS)}, not {how!r}.")
        shared, ours, theirs = (_listed(keys) for keys in (on, left_on, right_on))
        if len(ours) != len(theirs) or (shared and ours):
            raise Error("Pass either on, or left_on and right_on with as many keys each.")
        if (how == "cross") == bool(shared or ours or condition):
            raise Error("A cross join takes no keys and no condition. Any other join needs on, left_on or condition.")
        pairs = [(self._key(a), other._key(b)) for a, b in zip(shared or ours, shared or theirs, strict=True)]
        tests = [f"{a} = {b}" for a, b in pairs] + [
            f"({text})" for text in self.expressions([condition] if condition else [])
        ]
        uses = f"USING ({', '.join(map(quoted, shared))})" if shared and not condition else ""
        clause = uses or (f"ON {' AND '.join(tests)}" if tests else "")
        source = f"{self.source}\n{_KINDS[how]} {_join_words(hint)} {other.source} {clause}"

        merged = {
            a: f"COALESCE({a}, {b})" if _KINDS[how] == "FULL" else b if how == "right" else a
            for a, b in pairs
            if shared
        }
        dropped = {b for _, b in pairs if shared}
        columns = [(name, merged.get(sql, sql)) for name, sql in self.columns]
        columns += [column for column in other.columns if column[1] not in dropped and how not in ("semi", "anti")]
        draft = Draft(source, {**self.tables, **other.tables}, tuple(columns))
        # USING takes no further condition, so its one column for each key is then written out.
        return (
            replace(draft, items=tuple(f"{sql} AS {quoted(n)}" for n, sql in columns))
            if shared and condition
            else draft
        )

    def _key(self, key: Any) -> str:
        found = [sql for name, sql in self.columns if isinstance(key, str) and name.lower() == key.lower()]
        return found[0] if len(found) == 1 else f"({self.expressions([key])[0]})"


def _listed(keys: Any) -> list[Any]:
    if keys is None:
        return []
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def _join_words(hint: str | None) -> str:
    word = str(hint).strip().lower()
    if hint is None or word in _WORD_HINTS:
        return "JOIN" if hint is None else f"{word.upper()} JOIN"
    if word.partition("[")[0] not in _STRATEGY_HINTS or word.count("[") != word.count("]"):
        raise Error(f"hint must be one of {', '.join(_STRATEGY_HINTS + _WORD_HINTS)}, not {hint!r}.")
    return f"JOIN [{check_fragment(hint)}]"
