"""Prepare tokens so that sqlglot reads them as DuckDB does.

sqlglot rewrites the functions that it knows, so a call is hidden behind a mark. Those with keywords among their
arguments, such as TRIM, are left for it to parse, and `bind.keyword_calls` reads their trees. sqlglot also guesses at
intervals and typed literals, so these forms become plain ones:

    INTERVAL 3 DAY              interval(3, 'day')
    DATE '2020-01-01'           '2020-01-01'::DATE
    FETCH FIRST 3 ROWS ONLY     LIMIT 3

A rule here may read the neighbouring tokens, and skip a pair of parentheses. It never looks inside an expression for a
keyword, since only the parser can tell what that belongs to.

Syntax that is valid but not implemented is refused here if it cannot be told from an alias or a mistake later.
"""

from collections.abc import Sequence

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.errors import UnsupportedError
from joinshuffle.sql.parse.brackets import without_brackets
from joinshuffle.sql.parse.grammar import ENDS_OPERAND, ENDS_SELECT_LIST, NAMES, PHRASE, SEPARATORS, TRIM_SIDE
from joinshuffle.sql.parse.lexer import closing, place, unexpected, word
from joinshuffle.sql.parse.type_names import TYPE_TOKENS

CALL_MARK = "()"  # This ends a name that a parenthesis follows. No unquoted name can contain it.

_LONG_OPERATORS = ("~~", "~~*", "~~~", "~*", "!~", "!~*", "!~~", "!~~*", "^@", "<@", "@>", "&&")

_UNSUPPORTED = {
    "COLUMNS (": "COLUMNS",
    "FOR UPDATE": "FOR UPDATE",
    "POSITIONAL JOIN": "POSITIONAL JOIN",
    "SIMILAR TO": "SIMILAR TO",
    "USING SAMPLE": "USING SAMPLE",
    "WITH ROLLUP": "ROLLUP",
    ":": "a prefix alias or a parameter (:)",
    **{symbol: f"the operator {symbol}" for symbol in _LONG_OPERATORS},
    **{name: name for name in ("COLLATE", "GLOB", "INTO", "OVERLAPS", "PIVOT")},
    **{name: name for name in ("TABLESAMPLE", "UNPIVOT")},
    **{symbol: f"the operator {symbol}" for symbol in ("&", "|", "~", "!", "@", "<<", ">>", "->", "->>", "<->")},
    **{symbol: f"a named argument ({symbol})" for symbol in (":=", "=>")},
}
_UNSUPPORTED_STARTS = {phrase.split()[0] for phrase in _UNSUPPORTED}
_LONGEST_PHRASE = 4

_COMPARISONS = ("=", "==", "<>", "!=", "<", "<=", ">", ">=")
_CASTS = ("CAST", "TRY_CAST")
_NOT_BARE_ALIASES = ("AT", "BY", "CAST", "ESCAPE", "EXCLUDE", "EXISTS", "FILTER", "ONLY")
_STAR_MODIFIERS = ("EXCLUDE", "REPLACE", "RENAME")
_KEYWORDS_BEFORE_PARENTHESIS = {"EXISTS": TokenType.EXISTS, "VALUES": TokenType.VALUES}
_TRIM_SIDES = ("BOTH", "LEADING", "TRAILING")
_AFTER_AN_ITEM = {None, TokenType.COMMA, *ENDS_SELECT_LIST}
_KEYWORDS_TO_SQLGLOT = ("IF", "MAP", "CONNECT_BY_ROOT")  # sqlglot would take these for the start of a call.
_FRAME_UNITS = ("ROWS", "RANGE", "GROUPS")
_ENDS_SET_OPERATOR = ("UNION", "INTERSECT", "EXCEPT", "ALL", "DISTINCT")
_ROWS = ("ROW", "ROWS")
_UNIT_NAMES = "millennium century decade year quarter month week day hour minute second millisecond microsecond"
_INTERVAL_UNITS = {(unit + plural).upper(): unit for unit in _UNIT_NAMES.split() for plural in ("", "s")} | {
    "MILLENNIA": "millennium",
    "CENTURIES": "century",
}


def respell(text: str, tokens: Sequence[Token]) -> list[Token]:
    """Returns the tokens rewritten so that sqlglot parses them as DuckDB would."""
    return _Respeller(text, without_brackets(text, tokens)).run()


class _Respeller:
    def __init__(self, text: str, tokens: Sequence[Token]) -> None:
        self.text = text
        self.tokens = list(tokens)
        self.index = 0
        self.output: list[Token] = []
        self.callers: list[str] = []  # This holds the word before each open parenthesis.
        self.last_closed = ""

    def run(self) -> list[Token]:
        while self.index < len(self.tokens):
            self.index += self._step()
        return self.output

    def _word(self, ahead: int = 0) -> str:
        return word(self.tokens, self.index + ahead)

    def _token(self, ahead: int = 0) -> Token | None:
        return self.tokens[self.index + ahead] if 0 <= self.index + ahead < len(self.tokens) else None

    def _kind(self, ahead: int = 0) -> TokenType | None:
        token = self._token(ahead)
        return token.token_type if token else None

    def _phrase(self, length: int) -> str:
        return " ".join(self._word(ahead) for ahead in range(length))

    def _new(self, kind: TokenType, text: str) -> Token:
        """Returns a new token with the position of the current one, so that errors point there."""
        at = self.tokens[self.index]
        return Token(kind, text, col=at.col, start=at.start, end=at.end)

    def _emit(self, kind: TokenType, text: str | None = None) -> None:
        self.output.append(self._new(kind, self.tokens[self.index].text if text is None else text))

    def _unsupported(self, construct: str) -> UnsupportedError:
        return UnsupportedError(f"{construct} is not supported ({place(self.text, self.tokens[self.index].start)})")

    def _step(self) -> int:
        """Rewrites the construct that starts at the current token, and returns how many tokens it consumed."""
        token, current, previous = self.tokens[self.index], self._word(), self._word(-1)
        caller = self.callers[-1] if self.callers else ""
        if token.token_type == TokenType.PLACEHOLDER:
            self._open_call(token.text)  # `parameters` puts the value in the place of this call.
            self._emit(TokenType.R_PAREN, ")")
            return 1
        if previous == "::" or (previous == "AS" and caller in _CASTS):
            return self._type_name()
        if current.isidentifier() and (previous == "." or (previous == "AS" and self._kind(1) in _AFTER_AN_ITEM)):
            self._emit(TokenType.IDENTIFIER)  # Here, even a keyword is a name.
            return 1
        if (caller, current) == ("SUBSTRING", "FOR"):
            self._emit(TokenType.FOR)
            return 1
        self._refuse_unsupported()
        if length := self._keywords() or (caller == "OVER" and self._window_keywords()):
            return length
        if current in ("GROUP", "ORDER"):
            if self._word(1) != "BY":
                raise unexpected(self.text, self._token(1), f"BY after {current}")
            self._emit(token.token_type, f"{current} BY")
            return 2
        if (caller, previous) == ("TRIM", "(") and current in _TRIM_SIDES:
            self._emit(TRIM_SIDE)
            return 1
        if current in ("ALL", "SOME") and previous in _COMPARISONS and self._word(1) == "(":
            return self._quantifier()
        if token.token_type == TokenType.VAR:
            return self._name()
        if self._word(1) == "(" and (token.token_type == TokenType.IDENTIFIER or current in ("LEFT", "RIGHT")):
            return self._call()
        if current == "(":
            self.callers.append("OVER" if previous == "AS" and self._is_in_window_clause() else previous)
        elif current == ")" and self.callers:
            self.last_closed = self.callers.pop()
        self.output.append(token)
        return 1

    def _keywords(self) -> int:
        """Rewrites unreserved words that are keywords where they stand, and returns how many there were."""
        previous, two, three = self._word(-1), self._phrase(2), self._phrase(3)
        if previous in (")", "NULLS") and self._word() == "OVER" and self._kind(1) in (*NAMES, TokenType.L_PAREN):
            self._emit(TokenType.OVER)
        elif (previous, self._word()) == ("WITH", "RECURSIVE") and self._kind(1) in NAMES:
            self._emit(TokenType.RECURSIVE)
        elif three == "GROUPING SETS (":
            self._emit(TokenType.VAR, two + CALL_MARK)
            return 2
        elif (previous, three) == (")", "WITHIN GROUP (") or (two == "BY NAME" and previous in _ENDS_SET_OPERATOR):
            return self._phrase_of(2)
        elif three == "AT TIME ZONE":
            return self._phrase_of(3)
        else:
            return 0
        return 1

    def _phrase_of(self, length: int) -> int:
        for ahead in range(length):
            self._emit(PHRASE, self._word(ahead))
        return length

    def _window_keywords(self) -> int:
        current, ends_clause = self._word(), self._follows_operand() or self._word(-1) in ("(", "ASC", "DESC")
        if self._phrase(2) == "PARTITION BY":
            self._emit(TokenType.PARTITION_BY, "PARTITION BY")
            return 2
        if current == "EXCLUDE" and self._follows_operand():
            raise self._unsupported("EXCLUDE in a window frame")
        if current in _FRAME_UNITS and ends_clause:
            self._emit(TokenType.ROWS)  # sqlglot keeps the word.
            return 1
        return 0

    def _is_in_window_clause(self) -> bool:
        """Tells whether the current parenthesis follows WINDOW name AS, or a further name in that clause."""
        if self._word(-3) == "," and self._word(-4) == ")":
            return self.last_closed == "OVER"
        return self._word(-3) == "WINDOW"

    def _quantifier(self) -> int:
        """Rewrites ALL or SOME as a call unless its query starts with SELECT or WITH.

        sqlglot reads these quantifiers only there.
        """
        if self._word(2) not in ("SELECT", "WITH", "FROM") and (end := closing(self.tokens, self.index + 1)):
            self.tokens.insert(end, self.tokens[end])
            self._open_call(self._word())
            self.callers.append(self._word())
        else:
            self.output.append(self.tokens[self.index])
        return 1

    def _refuse_unsupported(self) -> None:
        current = self._word()
        if current in _UNSUPPORTED_STARTS:
            for length in range(1, _LONGEST_PHRASE):
                if construct := _UNSUPPORTED.get(self._phrase(length)):
                    raise self._unsupported(construct)
        if current in ("%", "PERCENT") and self._word(-2) == "LIMIT" and self._kind(1) != TokenType.NUMBER:
            raise self._unsupported("LIMIT in percent")
        if self._kind() == TokenType.OPERATOR:
            raise unexpected(self.text, self._token())

    def _name(self) -> int:
        """Rewrites an unreserved word, and returns how many tokens it consumed.

        Such a word is a keyword only where it can be nothing else.
        """
        current, following = self._word(), self._word(1)
        if current == "FETCH":
            return self._fetch()
        if current == "LATERAL":
            if following != "(":
                raise self._unsupported("LATERAL before anything but a subquery or a function")
            return 1  # The word is dropped, since every derived table is lateral.
        if current == "INTERVAL" and (following == "(" or self._kind(1) in (TokenType.STRING, TokenType.NUMBER)):
            return self._interval()
        if (length := self._type_length()) and self._kind(length) == TokenType.STRING:
            self.output.append(self.tokens[self.index + length])
            self._emit(TokenType.DCOLON, "::")
            return self._type_name() + 1
        if following == "(":
            return self._call()
        if current == "ESCAPE" and self._kind(1) == TokenType.STRING:
            self._emit(TokenType.ESCAPE)
        elif current == "EXCLUDE" and self._follows_star() and self._kind(1) not in NAMES:
            raise unexpected(self.text, self._token(1), "the columns to exclude")
        elif self._follows_operand() and self._needs_as():
            raise unexpected(self.text, self._token(), "AS before it if it is an alias")
        elif current == "UNKNOWN" and (self._word(-1) == "IS" or (self._word(-2), self._word(-1)) == ("IS", "NOT")):
            self._emit(TokenType.NULL)
        elif current in _KEYWORDS_TO_SQLGLOT:
            self._emit(TokenType.IDENTIFIER)
        else:
            self.output.append(self.tokens[self.index])
        return 1

    def _fetch(self) -> int:
        has_count = self._kind(2) == TokenType.NUMBER
        end = 3 if has_count else 2
        if self._word(1) not in ("FIRST", "NEXT") or self._word(end) not in _ROWS or self._word(end + 1) != "ONLY":
            raise self._unsupported("FETCH in another form than FETCH FIRST [number] ROWS ONLY")
        self._emit(TokenType.LIMIT, "LIMIT")
        self._emit(TokenType.NUMBER, self._word(2) if has_count else "1")
        return end + 2

    def _needs_as(self) -> bool:
        """Tells whether this word is more likely a mistake than an alias, as in `date + 1 DAY`."""
        is_unit = self._word() in _INTERVAL_UNITS and self._kind(-1) == TokenType.NUMBER
        return is_unit or self._word() in _NOT_BARE_ALIASES

    def _follows_operand(self) -> bool:
        """Tells whether an operand ends just before the current token.

        It looks at the output, in which the BY of ORDER BY cannot pass for a name.
        """
        return bool(self.output) and self.output[-1].token_type in ENDS_OPERAND

    def _follows_star(self) -> bool:
        """Tells whether the previous token is a star that stands for columns, and not for multiplication."""
        follows_distinct_on = (self._word(-2), self.last_closed) == (")", "ON")
        return self._word(-1) == "*" and (
            self.index == 1 or follows_distinct_on or self._word(-2) in ("SELECT", "DISTINCT", "ALL", ",", ".", "(")
        )

    def _call(self) -> int:
        current, previous = self._word(), self._word(-1)
        if current in _KEYWORDS_BEFORE_PARENTHESIS:
            self._emit(_KEYWORDS_BEFORE_PARENTHESIS[current])
        elif (previous, current) == (")", "FILTER"):
            self._emit(TokenType.FILTER)
        elif current in (*_CASTS, *SEPARATORS, "MATERIALIZED") or (current in _STAR_MODIFIERS and self._follows_star()):
            self._emit(TokenType.VAR)
        else:
            self._emit(TokenType.VAR, self.tokens[self.index].text + CALL_MARK)
        return 1

    def _open_call(self, name: str) -> None:
        self._emit(TokenType.VAR, name + CALL_MARK)
        self._emit(TokenType.L_PAREN, "(")

    def _interval(self) -> int:
        """Rewrites INTERVAL as a call around its amount. The amount is then rewritten like any other tokens."""
        last = closing(self.tokens, self.index + 1) if self._word(1) == "(" else self.index + 1
        if last is None:
            raise unexpected(self.text, None, '")"')
        unit = _INTERVAL_UNITS.get(word(self.tokens, last + 1))
        if unit and word(self.tokens, last + 2) == "TO":
            raise self._unsupported("INTERVAL with a range of units (TO)")
        end = [self._new(TokenType.COMMA, ","), self._new(TokenType.STRING, unit)] if unit else []
        self.tokens[last + 1 : last + (2 if unit else 1)] = [*end, self._new(TokenType.R_PAREN, ")")]
        self._open_call("interval")
        self.callers.append("INTERVAL")
        return 1

    def _type_length(self) -> int:
        """Returns the number of words in the type name at the current token, or 0 if no type name starts there."""
        if self._word() not in TYPE_TOKENS:
            return 0
        return max(length for length in range(1, _LONGEST_PHRASE + 1) if self._phrase(length) in TYPE_TOKENS)

    def _type_name(self) -> int:
        if not (length := self._type_length()):
            if self._kind() != TokenType.VAR:
                raise unexpected(self.text, self._token(), "a type")
            raise self._unsupported(f"the type {self._word()}")
        kind = TYPE_TOKENS[self._phrase(length)]
        self._emit(kind, kind.name)
        return length
