"""Lift hints out of the tokens, since no dialect of sqlglot reads them. A malformed hint is logged, never an error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.common.spelling import suggestion
from joinshuffle.errors import Error
from joinshuffle.expressions import literal, number
from joinshuffle.plan.expressions import Literal
from joinshuffle.plan.hints import Hint, HintLog
from joinshuffle.sql.parse.block_hints import BlockHints
from joinshuffle.sql.parse.grammar import ENDS_OPERAND, JOIN_WORDS, NAMES
from joinshuffle.sql.parse.lexer import closing, tokenize, word
from joinshuffle.strategies import REQUESTABLE, STRATEGIES

_ALGORITHMS = {"HASH": "hash", "MERGE": "merge", "LOOP": "nested_loop"}
JOIN_MODIFIERS = ("DIRECTED", *_ALGORITHMS)
_SKEW_HINT = re.compile(r"shuffle\s*\[\s*skew\s*\((.*)\)\s*\]", re.IGNORECASE | re.DOTALL)
_CONSTANTS = {"NULL": None, "TRUE": True, "FALSE": False}


@dataclass
class Hints:
    """Holds a statement's hints, each under the text offset of its SELECT or JOIN."""

    of_block: dict[int, BlockHints] = field(default_factory=dict)  # inner blocks first
    modifiers: dict[int, list[Hint]] = field(default_factory=dict)  # the words before JOIN
    brackets: dict[int, Hint] = field(default_factory=dict)
    syntax_errors: list[str] = field(default_factory=list)

    def at(self, start: int | None) -> tuple[Hint, ...]:
        """Returns the hints of the SELECT or JOIN at this offset."""
        if start is None:
            return ()
        if start in self.of_block:
            return tuple(self.of_block[start].log.hints)
        return (*self.modifiers.get(start, ()), *filter(None, [self.brackets.get(start)]))

    @property
    def settings(self) -> dict[str, Any]:
        """Returns the settings that SET_VAR changes.

        The last one of a name wins, so an outer block beats an inner one.
        """
        return {name: value for block in self.of_block.values() for _, name, value in block.settings}

    def new_log(self) -> HintLog:
        log = HintLog()
        for block in self.of_block.values():
            log.extend(block.log)
        joins = sorted({*self.modifiers, *self.brackets})
        log.extend(HintLog([hint for start in joins for hint in self.at(start)], self.syntax_errors))
        winners: dict[str, Hint] = {}
        for hint, name, _ in reversed([one for block in self.of_block.values() for one in block.settings]):
            if winners.setdefault(name, hint).entry == hint.entry:
                log.use(hint)
            else:
                log.refuse(hint, f"{winners[name].entry} overrides it")
        return log

    def reject(self, written: str, why: str) -> None:
        self.syntax_errors.append(f"{' '.join(written.split())} Msg:{why}")

    def read_join_hint(self, join: int, content: str, table: str) -> None:
        """Reads the `hint` of `Frame.join`: a word that SQL puts before JOIN, or the content of brackets after JOIN."""
        if (name := content.strip().upper()) in JOIN_MODIFIERS:
            self.modifiers[join] = [_modifier(name, table)]
        else:
            self.read_bracket_hint(join, content)

    def read_bracket_hint(self, join: int, content: str) -> None:
        written, strategy = f"[{content.strip()}]", content.strip().lower()
        is_skew = re.match(r"shuffle\s*\[", strategy)
        position = len(self.brackets) + 1
        if not is_skew and strategy not in REQUESTABLE:
            advice = suggestion(strategy, REQUESTABLE) or f"; a join takes one of {', '.join(REQUESTABLE)}"
            self.reject(written, f"unknown hint{advice}")
        elif join in self.brackets:
            self.reject(written, "one join can only have one distribution hint")
        elif is_skew:
            self._read_skew_hint(join, written, f"[shuffle_skew]_{position}")
        else:
            entry = f"[{strategy}]_{position}"
            needs_equality = STRATEGIES[strategy].hint_needs_equality
            self.brackets[join] = Hint(entry, strategy, builds="right", needs_equality=needs_equality)

    def _read_skew_hint(self, join: int, written: str, entry: str) -> None:
        match = _SKEW_HINT.fullmatch(written[1:-1])
        try:
            column, values = _skew_arguments(match[1] if match else "")
        except Error:
            self.reject(written, "write [shuffle[skew(table.column(value, ...))]]")
        else:
            self.brackets[join] = Hint(entry, "shuffle", builds="right", hot_column=column, hot_values=values)


def _skew_arguments(text: str) -> tuple[tuple[str, ...], tuple[Literal, ...]]:
    """Parses text such as `t.k(1, 'a', NULL)`, and returns the parts of the column's name and the values."""
    tokens = tokenize(text)
    opening = next((index for index in range(len(tokens)) if word(tokens, index) == "("), 0)
    name, values, sign = tokens[:opening], [], ""
    if len(name) not in (1, 3) or word(name, 1) not in ("", ".") or closing(tokens, opening) != len(tokens) - 1:
        raise Error("no column and values")
    for index in range(opening + 1, len(tokens) - 1):
        token = tokens[index]
        if token.token_type == TokenType.NUMBER:
            values.append(number(sign + token.text))
        elif token.token_type == TokenType.STRING or word(tokens, index) in _CONSTANTS:
            values.append(literal(_CONSTANTS.get(word(tokens, index), token.text)))
        elif word(tokens, index) not in (",", "-", "DATE", "TIMESTAMP"):
            raise Error("no value")
        sign = "-" if word(tokens, index) == "-" else ""
    if not values:
        raise Error("no value")
    return tuple(token.text.lower() for token in name[::2]), tuple(values)


def lift_hints(text: str, tokens: Sequence[Token]) -> tuple[list[Token], Hints]:
    """Returns the tokens that are not hints, and the hints."""
    kept: list[Token] = []
    hints = Hints()
    blocks: dict[int, BlockHints] = {}  # This and `modifiers` are keyed by position among the kept tokens.
    modifiers: dict[int, list[str]] = {}
    index = 0
    while index < len(tokens):
        token = tokens[index]
        previous = word(kept, len(kept) - 1)
        if previous == "JOIN" and (found := _join_hint(text, tokens, index)):
            content, index = found
            hints.read_bracket_hint(kept[-1].start, content)
        elif token.token_type != TokenType.HINT:
            if token.token_type == TokenType.JOIN and (words := _pop_modifiers(kept)):
                modifiers[len(kept)] = words
            kept.append(token)
        elif previous == "SELECT":
            blocks.setdefault(len(kept) - 1, BlockHints()).read(token.text)
        elif kept and word(tokens, index + 1) not in ("SELECT", "WITH"):  # Before a query, a hint is a plain comment.
            hints.reject(token.text, "a hint goes directly after SELECT or JOIN")
        index += 1
    hints.of_block = {kept[at].start: blocks[at] for at in sorted(blocks, key=lambda at: _end_of_query(kept, at))}
    for at, words in modifiers.items():
        hints.modifiers[kept[at].start] = [_modifier(name, _table_name(kept, at + 1)) for name in words]
    return kept, hints


def _pop_modifiers(tokens: list[Token]) -> list[str]:
    """Removes DIRECTED, HASH, MERGE and LOOP from the end of the tokens, and returns those words.

    After AS, a dot or an operator, or as the table itself, such a word is a name and stays.
    """
    words: list[str] = []
    while len(tokens) > 1 and word(tokens, len(tokens) - 1) in JOIN_MODIFIERS:
        if tokens[-2].token_type not in ENDS_OPERAND | JOIN_WORDS:
            break
        words.append(tokens.pop().text.upper())
    return words[::-1]


def _modifier(name: str, table: str) -> Hint:
    entry = f"{name}({table})"
    return Hint(entry, algorithm=_ALGORITHMS[name]) if name in _ALGORITHMS else Hint(entry, builds="left")


def _table_name(tokens: Sequence[Token], index: int) -> str:
    """Returns the alias or name of the table at `index`. Parentheses with no alias go by the first table in them."""
    index += word(tokens, index) == "LATERAL"
    last = (closing(tokens, index) or index) if word(tokens, index) == "(" else index
    alias = last + (2 if word(tokens, last + 1) == "AS" else 1)
    if alias < len(tokens) and tokens[alias].token_type in NAMES:
        return tokens[alias].text
    while word(tokens, index) == "(":
        index += 1
    if index >= len(tokens) or tokens[index].token_type not in NAMES:
        return "subquery"
    return tokens[index].text if last <= index else _table_name(tokens, index)


def _end_of_query(tokens: Sequence[Token], select: int) -> int:
    """Returns the index of the parenthesis that closes this SELECT, or the number of tokens if none does."""
    depth = 0
    for index in range(select, len(tokens)):
        depth += {"(": 1, ")": -1}.get(word(tokens, index), 0)
        if depth < 0:
            return index
    return len(tokens)


def _join_hint(text: str, tokens: Sequence[Token], index: int) -> tuple[str, int] | None:
    """Returns the content of `/*+ x */`, `[x]` or `/+ x /` at `index` and the index of its last token, or None."""
    if tokens[index].token_type == TokenType.HINT:
        return tokens[index].text, index
    last = None
    if word(tokens, index) == "[":
        last = closing(tokens, index)
    elif (word(tokens, index), word(tokens, index + 1)) == ("/", "+"):
        index += 1
        last = next((position for position in range(index, len(tokens)) if word(tokens, position) == "/"), None)
    return None if last is None else (text[tokens[index].end + 1 : tokens[last].start], last)
