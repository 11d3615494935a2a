"""Lift hints out of the tokens, since no dialect of sqlglot reads them. A bad hint is logged, never an error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.errors import Error
from joinshuffle.expressions import literal, number
from joinshuffle.plan.expressions import Literal
from joinshuffle.plan.hints import Hint, HintLog
from joinshuffle.sql.lexer import closing, tokenize, word
from joinshuffle.sql.suggestions import suggestion

_STRATEGIES = ("broadcast", "shuffle", "gather")
_SKEW_HINT = re.compile(r"shuffle\s*\[\s*skew\s*\((.*)\)\s*\]", re.IGNORECASE | re.DOTALL)
_CONSTANTS = {"NULL": None, "TRUE": True, "FALSE": False}

# A name and its arguments, which may nest once. Failing that, anything up to the next blank.
_BLOCK_HINT = re.compile(r"\w+\s*\((?:[^()]|\([^()]*\))*\)|[^\s,]+")


@dataclass
class Hints:
    """A statement's hints, each under the offset of the SELECT or JOIN that it follows."""

    of_block: dict[int, Hint] = field(default_factory=dict)
    of_join: dict[int, Hint] = field(default_factory=dict)
    syntax_errors: list[str] = field(default_factory=list)

    def new_log(self) -> HintLog:
        return HintLog([*self.of_block.values(), *self.of_join.values()], list(self.syntax_errors))

    def reject(self, written: str, why: str) -> None:
        self.syntax_errors.append(f"{' '.join(written.split())} Msg:{why}")

    def read_block_hints(self, select: Token, comment: str) -> None:
        for written in _BLOCK_HINT.findall(comment):
            name = written.partition("(")[0].strip().upper()
            if name.lower() in _STRATEGIES and name == written.upper():
                self.reject(written, "this hint goes directly after JOIN")
            elif name != "ORDERED":
                self.reject(written, f"unknown hint{suggestion(name, ['ORDERED'])}")
            elif name != written.upper():
                self.reject(written, "ORDERED takes no arguments")
            elif select.start in self.of_block:
                self.reject(written, "one query block can only have one ordered clause")
            else:
                self.of_block[select.start] = Hint("ORDERED")

    def read_join_hint(self, join: Token, content: str) -> None:
        written = f"[{content.strip()}]"
        strategy = content.strip().lower()
        skew = _SKEW_HINT.fullmatch(content.strip())
        if join.start not in self.of_join and (skew or re.match(r"shuffle\s*\[", strategy)):
            self._read_skew_hint(join, written, skew)
        elif strategy not in _STRATEGIES:
            advice = suggestion(strategy, _STRATEGIES) or f"; a join takes one of {', '.join(_STRATEGIES)}"
            self.reject(written, f"unknown hint{advice}")
        elif join.start in self.of_join:
            self.reject(written, "one join can only have one distribution hint")
        else:
            self.of_join[join.start] = Hint(f"[{strategy}]_{len(self.of_join) + 1}", strategy)

    def _read_skew_hint(self, join: Token, written: str, match: re.Match[str] | None) -> None:
        try:
            column, values = _skew_arguments(match[1] if match else "")
        except Error:
            self.reject(written, "write [shuffle[skew(table.column(value, ...))]]")
        else:
            self.of_join[join.start] = Hint(f"[shuffle_skew]_{len(self.of_join) + 1}", "shuffle", column, values)


def _skew_arguments(text: str) -> tuple[tuple[str, ...], tuple[Literal, ...]]:
    """`t.k(1, 'a', NULL)`, as the parts of the name and the values."""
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
    """The tokens without the hints, and the hints."""
    kept: list[Token] = []
    hints = Hints()
    index = 0
    while index < len(tokens):
        token = tokens[index]
        previous = word(kept, len(kept) - 1)
        if previous == "JOIN" and (found := _join_hint(text, tokens, index)):
            content, index = found
            hints.read_join_hint(kept[-1], content)
        elif token.token_type != TokenType.HINT:
            kept.append(token)
        elif previous == "SELECT":
            hints.read_block_hints(kept[-1], token.text)
        elif kept and word(tokens, index + 1) not in ("SELECT", "WITH"):  # before a query, it is a plain comment
            hints.reject(token.text, "a hint goes directly after SELECT or JOIN")
        index += 1
    return kept, hints


def _join_hint(text: str, tokens: Sequence[Token], index: int) -> tuple[str, int] | None:
    """The content of `/*+ x */`, `[x]` or `/+ x /` at `index`, and the index of its last token."""
    if tokens[index].token_type == TokenType.HINT:
        return tokens[index].text, index
    last = None
    if word(tokens, index) == "[":
        last = closing(tokens, index)
    elif (word(tokens, index), word(tokens, index + 1)) == ("/", "+"):
        index += 1
        last = next((position for position in range(index, len(tokens)) if word(tokens, position) == "/"), None)
    return None if last is None else (text[tokens[index].end + 1 : tokens[last].start], last)
