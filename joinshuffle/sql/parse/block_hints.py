"""Read the hint comment that follows a SELECT."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.common.quoting import unquoted
from joinshuffle.common.spelling import suggestion
from joinshuffle.errors import Error
from joinshuffle.plan.hints import Hint, HintLog
from joinshuffle.settings import checked
from joinshuffle.sql.parse.grammar import NAMES
from joinshuffle.sql.parse.lexer import tokenize, word
from joinshuffle.strategies import REQUESTABLE

# In a hint that names a table, "right" stands for the side that the table is on.
_TABLE_HINTS: dict[str, Callable[[str], Hint]] = {
    "BUILD": partial(Hint, builds="right"),
    **dict.fromkeys(("BROADCAST", "BROADCASTJOIN", "MAPJOIN"), partial(Hint, strategy="broadcast", builds="right")),
    **dict.fromkeys(("MERGE", "SHUFFLE_MERGE", "MERGEJOIN"), partial(Hint, strategy="shuffle", algorithm="merge")),
    "SHUFFLE_HASH": partial(Hint, strategy="shuffle", algorithm="hash", builds="right"),
}
IGNORE_VIEW_HINTS = "IGNORE_VIEW_HINTS"
_KNOWN = ("ORDERED", "LEADING", "SET_VAR", IGNORE_VIEW_HINTS, *_TABLE_HINTS)
_BEFORE_JOIN = ("DIRECTED", "HASH", "LOOP")
_ONE_LEADING = "one query block can only have one leading clause"

# This matches a name and its arguments, which may nest once or be unclosed. Failing that, it matches up to the next
# blank or comma.
_HINT = re.compile(r"\w+\s*\((?:'[^']*'|\"[^\"]*\"|\([^()]*\)|[^)])*+\)?|[^\s,]+")
_ASSIGNMENT = re.compile(r"""\s*(["'`]?)([\w.]+)\1\s*=\s*('(?:[^']|'')*+'|"[^"]*"|[^,='"]++)\s*(?:,|$)""")


class Pair(NamedTuple):
    """A pair is one join of a LEADING hint. Each side is another pair or a table's name."""

    left: Pair | str
    right: Pair | str
    strategy: str | None


class Leading(NamedTuple):
    hint: Hint
    tree: Pair | str
    tables: list[str]


class _MalformedError(Exception):
    """A hint is malformed. The exception's text becomes the message in the hint log."""


@dataclass
class BlockHints:
    log: HintLog = field(default_factory=HintLog)  # It logs this block's hints alone.
    ordered: Hint | None = None
    leading: Leading | None = None
    of_tables: list[tuple[str, Hint]] = field(default_factory=list)
    settings: list[tuple[Hint, str, Any]] = field(default_factory=list)

    def read(self, comment: str) -> None:
        for written in _HINT.findall(comment):
            try:
                self._read_one(written)
            except _MalformedError as why:
                self.log.syntax_error.append(f"{' '.join(written.split())} Msg:{why}")

    def _read_one(self, written: str) -> None:
        name, opening, rest = written.partition("(")
        name = name.strip().upper()
        if name.lower() in REQUESTABLE and not opening:
            raise _MalformedError("this hint goes directly after JOIN")
        if name in _BEFORE_JOIN:
            raise _MalformedError(f"this hint goes directly before JOIN, as in a INNER {name} JOIN b")
        if name not in _KNOWN:
            raise _MalformedError(f"unknown hint{suggestion(name, _KNOWN)}")
        if name in ("ORDERED", IGNORE_VIEW_HINTS) and opening:
            raise _MalformedError(f"{name} takes no arguments")
        if name == "ORDERED":
            self._read_ordered()
        elif name == IGNORE_VIEW_HINTS:
            self._logged(Hint(name))
        elif not rest.endswith(")") or not rest[:-1].strip():
            raise _MalformedError(f"{name} takes its arguments in parentheses")
        elif name == "LEADING":
            self._read_leading(_tokens(rest[:-1]))
        elif name == "SET_VAR":
            self._read_settings(rest[:-1].strip())
        else:
            self._read_tables(name, _tokens(rest[:-1]))

    def _logged(self, hint: Hint) -> Hint:
        self.log.hints.append(hint)
        return hint

    def _read_ordered(self) -> None:
        if self.ordered:
            raise _MalformedError("one query block can only have one ordered clause")
        self.ordered = self._logged(Hint("ORDERED", builds="right"))

    def _read_leading(self, tokens: Sequence[Token]) -> None:
        tree, tables = _leading_tree(tokens)
        words = [t.text.lower() if word(tokens, at).lower() in REQUESTABLE else t.text for at, t in enumerate(tokens)]
        earlier = [hint for hint in self.log.hints if hint.is_leading]
        hint = self._logged(Hint(f"leading({' '.join(words)})", builds="right", is_leading=True))
        self.leading = None if earlier else Leading(hint, tree, tables)
        if earlier:  # As in Doris, neither LEADING is followed.
            self.log.refuse(earlier[0], _ONE_LEADING)
            self.log.reject(hint, _ONE_LEADING)

    def _read_tables(self, name: str, tokens: Sequence[Token]) -> None:
        if not tokens or any(token.token_type not in NAMES for token in tokens):
            raise _MalformedError(f"{name} takes the names or aliases of tables")
        for token in tokens:
            self.of_tables.append((token.text, self._logged(_TABLE_HINTS[name](f"{name}({token.text})"))))

    def _read_settings(self, arguments: str) -> None:
        """Reads the assignments of a SET_VAR hint. An unknown setting or a bad value is an error, as it is for SET."""
        assignments, end = [], 0
        while end < len(arguments):
            if not (match := _ASSIGNMENT.match(arguments, end)):
                raise _MalformedError("write SET_VAR(name=value, ...)")
            assignments.append((match[2], match[3].strip()))
            end = match.end()
        for name, value in assignments:
            bare = unquoted(value) if value.startswith(("'", '"')) else value
            self.settings.append((self._logged(Hint(f"SET_VAR({name}={value})")), *checked(name, bare)))


def without_assignments(comment: str, names: Collection[str]) -> str:
    """Returns the content of a hint comment with no SET_VAR of these settings."""

    def rest(found: re.Match[str]) -> str:
        (one := BlockHints()).read(found[0])
        kept = [hint.entry for hint, name, _ in one.settings if name not in names]
        return found[0] if len(kept) == len(one.settings) else " ".join(kept)

    return _HINT.sub(rest, comment)


def _tokens(arguments: str) -> list[Token]:
    """Returns the tokens of a hint's arguments without the commas, which are optional."""
    try:
        return [token for token in tokenize(arguments) if token.token_type != TokenType.COMMA]
    except Error:
        raise _MalformedError("its arguments are not names") from None


def _leading_tree(tokens: Sequence[Token]) -> tuple[Pair | str, list[str]]:
    """Returns the join tree that a LEADING hint describes, and its tables from left to right."""
    tables: list[str] = []
    outside: list[tuple[Pair | str | None, str | None]] = []  # This stack holds what stood before each open brace.
    tree: Pair | str | None = None
    strategy: str | None = None
    for index, token in enumerate(tokens):
        current = word(tokens, index).lower()
        operand: Pair | str
        if current in REQUESTABLE:
            if tree is None or strategy or word(tokens, index + 1) == "}" or index + 1 == len(tokens):
                raise _MalformedError(f"{current} goes between two tables or groups")
            strategy = current
            continue
        if current == "{":
            outside.append((tree, strategy))
            tree = strategy = None
            continue
        if current == "}" and outside and tree is not None:
            operand, (tree, strategy) = tree, outside.pop()
        elif token.token_type in NAMES:
            operand = token.text
            tables.append(operand)
        else:
            raise _MalformedError(f'unexpected "{token.text}"')
        tree, strategy = operand if tree is None else Pair(tree, operand, strategy), None
    if outside or tree is None:
        raise _MalformedError("a brace is never closed" if outside else "LEADING takes the names of tables")
    return tree, tables
