"""Rewrite the syntax of lists and structs as calls, so that the later passes know only parentheses.

    [1, 2], ARRAY[1, 2]                 list_value(1, 2)
    {'a': 1}, struct_pack(a := 1)       struct_pack('a', 1)
    l[1]                                list_extract(l, 1)
    l[2:]                               list_slice(l, 2, -1)
    LATERAL unnest(l) WITH ORDINALITY   with ordinality(unnest(l))

The brackets of a type, as in INTEGER[], become tokens that sqlglot reads by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.errors import UnsupportedError
from joinshuffle.sql.parse.grammar import NAMES
from joinshuffle.sql.parse.lexer import place, unexpected, word
from joinshuffle.sql.parse.type_names import TYPE_TOKENS

WITH_ORDINALITY = "with ordinality"  # No unquoted name has a space.

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_NEEDS_REWRITING = {"[", "{", "ARRAY", "STRUCT_PACK", "LATERAL", "ORDINALITY"}
_UNSUPPORTED = {("MAP", "{"): "a MAP literal", ("{", "}"): "an empty struct", ("ARRAY", "("): "ARRAY(subquery)"}
# These words are not reserved, but in GROUP BY, TRIM(BOTH and the like, what follows them starts an operand.
_BEFORE_AN_OPERAND = ("BY", "ZONE", "BOTH", "LEADING", "TRAILING")
_CONTINUES_A_CALL = ("FILTER", "OVER")
_VALUES = (TokenType.STRING, TokenType.NUMBER, TokenType.NULL, TokenType.TRUE, TokenType.FALSE)


def without_brackets(text: str, tokens: Sequence[Token]) -> Sequence[Token]:
    if not any(word(tokens, index) in _NEEDS_REWRITING for index in range(len(tokens))):
        return tokens
    return _Rewriter(text, tokens).run()


@dataclass
class _Group:
    """A group is what stands inside an open parenthesis, bracket or brace."""

    closer: str
    function: str  # It is empty for parentheses that are not rewritten.
    start: int  # of its parenthesis in the output


class _Rewriter:
    def __init__(self, text: str, tokens: Sequence[Token]) -> None:
        self.text, self.tokens = text, tokens
        self.index = 0
        self.output: list[Token] = []
        self.groups: list[_Group] = []

    def run(self) -> list[Token]:
        while self.index < len(self.tokens):
            self.index += self._step()
        if self.groups and self.groups[-1].function:
            raise unexpected(self.text, None, f'"{self.groups[-1].closer}"')
        return self.output

    def _word(self, ahead: int = 0) -> str:
        return word(self.tokens, self.index + ahead)

    def _token(self, ahead: int = 0) -> Token | None:
        return self.tokens[self.index + ahead] if self.index + ahead < len(self.tokens) else None

    def _is_name(self, ahead: int) -> bool:
        token = self._token(ahead)
        return token is not None and token.token_type in NAMES

    def _new(self, kind: TokenType, text: str, at: Token | None = None) -> Token:
        at = at or self.tokens[self.index]
        return Token(kind, text, col=at.col, start=at.start, end=at.end)

    def _emit(self, kind: TokenType, text: str) -> None:
        self.output.append(self._new(kind, text))

    def _unsupported(self, construct: str) -> UnsupportedError:
        return UnsupportedError(f"{construct} is not supported ({place(self.text, self.tokens[self.index].start)})")

    def _step(self) -> int:
        """Rewrites the construct that starts at the current token, and returns how many tokens it consumed."""
        current, following = self._word(), self._word(1)
        group = self.groups[-1] if self.groups else _Group("", "", 0)
        if construct := _UNSUPPORTED.get((current, following)):
            raise self._unsupported(construct)
        if current in _CLOSERS:
            return self._open()
        if current in _CLOSERS.values() and self.groups:
            return self._close()
        if current == "," and group.function in ("list_value", "struct_pack"):
            if following == group.closer != ")" and self._word(-1) != "[":
                return 1  # A literal may end with a comma.
            self.output.append(self.tokens[self.index])
            return 1 + (self._field_name() if group.function == "struct_pack" else 0)
        if current in (":", "::") and group.function == "list_slice" and following not in TYPE_TOKENS:
            raise self._unsupported("a slice with a step")
        if current == ":" and group.function == "list_extract":
            return self._slice(group)
        if current == "FOR" and group.function == "list_value":
            raise self._unsupported("a list comprehension")
        if self._word(-1) != "." and (
            (current, following) == ("ARRAY", "[")
            or (current == "LATERAL" and self._is_name(1) and self._word(2) == "(")
        ):
            return 1
        if (self._word(-1), current, following) == (")", "WITH", "ORDINALITY"):
            self._wrap(WITH_ORDINALITY, self._operand_start())
            self._emit(TokenType.R_PAREN, ")")
            return 2
        self.output.append(self.tokens[self.index])
        return 1

    def _open(self) -> int:
        opener = self._word()
        if opener == "[" and self._follows_operand():
            return self._subscript()
        if opener == "(":
            function = "struct_pack" if self._word(-1) == "STRUCT_PACK" else ""
        else:
            function = "list_value" if opener == "[" else "struct_pack"
            self._emit(TokenType.VAR, function)
        self.groups.append(_Group(_CLOSERS[opener], function, len(self.output)))
        self._emit(TokenType.L_PAREN, "(")
        return 1 + (self._field_name() if function == "struct_pack" else 0)

    def _close(self) -> int:
        group = self.groups.pop()
        if self._word() != group.closer:
            raise unexpected(self.text, self._token(), f'"{group.closer}"')
        if group.function == "list_slice" and self._word(-1) == ":":
            self._emit(TokenType.DASH, "-")
            self._emit(TokenType.NUMBER, "1")
        self._emit(TokenType.R_PAREN, ")")
        return 1

    def _field_name(self) -> int:
        """Emits the name of the field that starts at the next token, and returns how many tokens spell that name."""
        in_braces, name, length = self.groups[-1].closer == "}", self._token(1), 2
        if name is None or self._word(2) != (":" if in_braces else ":="):
            last = 1
            while self._is_name(last) and self._word(last + 1) == ".":
                last += 2
            name, length = self._token(last), 0  # A column gives its own name.
            if in_braces or name is None or not self._is_name(last) or self._word(last + 1) not in (",", ")"):
                raise unexpected(self.text, self._token(1), "'name': value" if in_braces else "name := value")
        elif not (self._word(1).isidentifier() or name.token_type in (*NAMES, TokenType.STRING)):
            raise unexpected(self.text, name, "the name of a field")
        self.output += [self._new(TokenType.STRING, name.text, name), self._new(TokenType.COMMA, ",", name)]
        return length

    def _subscript(self) -> int:
        if self._word(1) == "]":
            if self._word(-1) not in ("]", ")", "ZONE") and self._word(-1) not in {*TYPE_TOKENS, "PRECISION"}:
                raise unexpected(self.text, self._token(1))
            self._emit(TokenType.L_BRACKET, "[]")
            self._emit(TokenType.R_BRACKET, "]")
            return 2
        start = self._operand_start()
        if word(self.output, start - 1) in ("::", "AS") or self.output[-1].token_type == TokenType.R_BRACKET:
            raise self._unsupported("an array type of a fixed size")
        self._wrap("list_extract", start)
        self.groups.append(_Group("]", "list_extract", start + 1))
        self._emit(TokenType.COMMA, ",")
        return 1

    def _slice(self, group: _Group) -> int:
        group.function = "list_slice"
        self.output[group.start - 1].text = group.function
        if self._word(-1) == "[":
            self._emit(TokenType.NUMBER, "1")
        self._emit(TokenType.COMMA, ",")
        return 1

    def _wrap(self, function: str, start: int) -> None:
        """Opens a call before the output's token at `start`."""
        at = self.output[start]
        self.output[start:start] = [self._new(TokenType.VAR, function, at), self._new(TokenType.L_PAREN, "(", at)]

    def _follows_operand(self) -> bool:
        last = len(self.output) - 1
        if last < 0 or (self._word(-1) == "ARRAY" and self._word(-2) != "."):
            return False
        ends = (*_VALUES, TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.END)
        return self.output[last].token_type in ends or self._is_operand_name(last)

    def _is_operand_name(self, index: int) -> bool:
        """Tells whether the output's token is the name of a column, a field or a function."""
        if index < 0:
            return False
        before, current = word(self.output, index - 1), word(self.output, index)
        if before == "." and current.isidentifier():
            return True
        is_keyword = current in _BEFORE_AN_OPERAND and (
            before in ("GROUP", "ORDER", "PARTITION", "TIME") or word(self.output, index - 2) == "TRIM"
        )
        return self.output[index].token_type in NAMES and not is_keyword

    def _operand_start(self) -> int:
        """Returns where the operand at the end of the output starts: a value, a call or a group, with its dots."""
        index = len(self.output) - 1
        while True:
            if (
                self.output[index].token_type in (TokenType.R_PAREN, TokenType.END)
                and word(self.output, index - 1) != "."
            ):
                index = self._opener(index)
                is_call = self._is_operand_name(index - 1) or word(self.output, index - 1) in ("LEFT", "RIGHT")
                index -= is_call and self.output[index].token_type == TokenType.L_PAREN
            if index > 1 and word(self.output, index - 1) == ".":
                index -= 2
            elif word(self.output, index) in _CONTINUES_A_CALL and word(self.output, index - 1) == ")":
                index -= 1
            else:
                return index

    def _opener(self, end: int) -> int:
        """Returns where the parenthesis or CASE opens that closes at `end` in the output."""
        closer = self.output[end].token_type
        steps = {closer: 1, TokenType.CASE if closer == TokenType.END else TokenType.L_PAREN: -1}
        depth = 0
        for index in range(end, -1, -1):
            depth += steps.get(self.output[index].token_type, 0) * (word(self.output, index - 1) != ".")
            if not depth:
                return index
        raise unexpected(self.text, self.output[end])
