"""Refuse malformed statements that sqlglot would accept.

sqlglot skips empty list items, takes clauses in any order, makes a cross join of a JOIN with no condition, and does not
insist on the THEN of a WHEN or the AND of a BETWEEN. Each would turn a slip of the hand into another query.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.errors import UnsupportedError
from joinshuffle.sql.parse.lexer import closing, place, unexpected, word
from joinshuffle.sql.parse.type_names import TYPE_TOKENS


def _kinds(names: str) -> frozenset[TokenType]:
    return frozenset(TokenType[name] for name in names.split())


JOIN_WORDS = _kinds("NATURAL ASOF INNER CROSS LEFT RIGHT FULL OUTER SEMI ANTI")
_JOIN_PHRASE = re.compile(
    r"(CROSS |((NATURAL |ASOF )?(INNER |(LEFT|RIGHT|FULL) (OUTER )?|(LEFT |RIGHT )?(SEMI|ANTI) )?))JOIN"
)
SET_OPERATIONS = _kinds("UNION INTERSECT EXCEPT")
_CLAUSE_RANKS = {
    TokenType.SELECT: 1,
    TokenType.FROM: 2,
    TokenType.WHERE: 3,
    TokenType.GROUP_BY: 4,
    TokenType.HAVING: 5,
    TokenType.WINDOW: 6,
    TokenType.QUALIFY: 7,
    TokenType.ORDER_BY: 8,
    TokenType.LIMIT: 9,
    TokenType.OFFSET: 9,
}
ENDS_SELECT_LIST = SET_OPERATIONS | _CLAUSE_RANKS.keys() | {TokenType.R_PAREN}

NAMES = _kinds("VAR IDENTIFIER")
_VALUES = _kinds("NUMBER STRING NULL TRUE FALSE")
_OPERATORS = _kinds("PLUS DASH SLASH DIV MOD DPIPE EQ NEQ LT LTE GT GTE NULLSAFE_EQ AND OR CARET")
_STARTS_OPERAND = NAMES | _VALUES | _kinds("L_PAREN PLUS DASH NOT CASE EXISTS")
ENDS_OPERAND = NAMES | _VALUES | _kinds("R_PAREN END ISNULL NOTNULL") | frozenset(TYPE_TOKENS.values())
_STARTS_TABLE = NAMES | _kinds("L_PAREN STRING VALUES")
_BEFORE_TABLE = _kinds("FROM JOIN COMMA L_PAREN")
_STARTS_QUERY = _kinds("SELECT WITH VALUES FROM L_PAREN")
_STARTS_WINDOW = _kinds("PARTITION_BY ORDER_BY ROWS")
_STAR = _kinds("STAR")
_DIRECTIONS = _kinds("ASC DESC")
TRIM_SIDE = TokenType.OPTION  # This marks BOTH, LEADING and TRAILING, which sqlglot knows by their text.
PHRASE = TokenType.NEXT  # This marks the words of AT TIME ZONE and the like, which sqlglot also knows by their text.
_OPENS_TRIM = (TRIM_SIDE, TokenType.FROM)

# These calls have keywords among their arguments. Each is listed with the sequences of separators that it allows.
SEPARATORS: dict[str, list[tuple[str, ...]]] = {
    "EXTRACT": [("FROM",)],
    "POSITION": [("IN",), (",",)],
    "SUBSTRING": [("FROM", "FOR"), ("FOR",), (",", ",")],
    "TRIM": [("FROM",), (",",)],
}

# This table gives the tokens that may follow each token that cannot end a statement.
_FOLLOWERS = {
    **dict.fromkeys(_OPERATORS | _kinds("LIKE ILIKE"), _STARTS_OPERAND | _kinds("ANY ALL")),
    **dict.fromkeys(_kinds("WHERE HAVING QUALIFY PARTITION_BY ON WHEN THEN ELSE BETWEEN OFFSET FOR"), _STARTS_OPERAND),
    **dict.fromkeys(_kinds("GROUP_BY ORDER_BY LIMIT"), _STARTS_OPERAND | _kinds("ALL")),
    **dict.fromkeys(SET_OPERATIONS, _STARTS_QUERY | _kinds("ALL DISTINCT") | {PHRASE}),
    TokenType.SELECT: _STARTS_OPERAND | _STAR | _kinds("DISTINCT ALL"),
    TokenType.DISTINCT: _STARTS_OPERAND | _STAR | _kinds("ON FROM SELECT VALUES") | {PHRASE},
    TokenType.FROM: _STARTS_OPERAND | _STARTS_TABLE,
    TokenType.JOIN: _STARTS_TABLE,
    TokenType.COMMA: _STARTS_OPERAND | _STAR,
    TokenType.L_PAREN: _STARTS_OPERAND | _STARTS_QUERY | _STAR | _kinds("R_PAREN DISTINCT ALL WHERE") | _STARTS_WINDOW,
    TRIM_SIDE: _STARTS_OPERAND | _kinds("FROM"),
    TokenType.NOT: _STARTS_OPERAND | _kinds("IN LIKE ILIKE BETWEEN DISTINCT"),
    TokenType.IS: _kinds("NOT NULL TRUE FALSE DISTINCT"),
    TokenType.IN: NAMES | _kinds("L_PAREN"),
    TokenType.CASE: _STARTS_OPERAND | _kinds("WHEN"),
    TokenType.ALIAS: NAMES | _kinds("L_PAREN STRING NOT") | frozenset(TYPE_TOKENS.values()),
    TokenType.USING: _kinds("L_PAREN"),
    TokenType.WITH: NAMES | _kinds("RECURSIVE"),
    TokenType.WINDOW: NAMES,
    TokenType.DOT: NAMES | _STAR,
}

# After each of these tokens, one of its words must come later at the same depth of parentheses.
_SEQUELS = {
    TokenType.CASE: ("WHEN",),
    TokenType.WHEN: ("THEN",),
    TokenType.THEN: ("WHEN", "ELSE", "END"),
    TokenType.ELSE: ("END",),
    TokenType.BETWEEN: ("AND",),
    TokenType.JOIN: ("ON", "USING"),
    TokenType.WITH: ("AS",),
}
_ONLY_AS_SEQUEL = _kinds("WHEN THEN ELSE END ON USING")
_CLAUSES_WITHOUT_COMMAS = _kinds("WHERE HAVING QUALIFY LIMIT OFFSET")


def check_grammar(text: str, tokens: Sequence[Token]) -> list[Token]:
    """Refuses a malformed statement. It returns the tokens without the commas that end lists, which DuckDB allows."""
    return _Checker(text, tokens, None).run()


def check_expression_grammar(text: str, tokens: Sequence[Token], is_sort_key: bool) -> list[Token]:
    """Refuses a malformed expression that stands alone, outside any statement."""
    if not tokens or tokens[0].token_type not in _STARTS_OPERAND | _STAR:
        raise unexpected(text, tokens[0] if tokens else None)
    return _Checker(text, tokens, TokenType.ORDER_BY if is_sort_key else TokenType.SELECT, is_expression=True).run()


@dataclass
class _Level:
    """Tracks the constructs that are open at one depth of parentheses."""

    clause: TokenType | None = None
    awaited: list[tuple[str, ...]] = field(default_factory=list)
    in_condition: bool = False  # after the ON of a join
    in_row_count: bool = False  # inside the value of a LIMIT or OFFSET
    is_list: bool = True  # This is false for (a), which a comma would turn into a row value.
    call: str = ""  # the word before the parenthesis, if that is one of SEPARATORS
    separators: tuple[str, ...] = ()  # These are the separators seen so far among that call's arguments.


class _Checker:
    def __init__(
        self, text: str, tokens: Sequence[Token], clause: TokenType | None, is_expression: bool = False
    ) -> None:
        self.text = text
        self.tokens = tokens
        self.levels = [_Level(clause)]
        self.is_expression = is_expression
        self.select_list_at: int | None = None  # after the latest DISTINCT ON (...)

    def run(self) -> list[Token]:
        kept = []
        for index, token in enumerate(self.tokens):
            if not self._is_trailing_comma(index):
                self._check_structure(index)
                self._check_follower(index)
                kept.append(token)
        self._check_nothing_awaited(None)
        if len(self.levels) > 1:
            raise unexpected(self.text, None, '")"')
        return kept

    def _is_trailing_comma(self, index: int) -> bool:
        level, following = self.levels[-1], self._kind(index + 1)
        if self._kind(index) != TokenType.COMMA or (following is not None and following not in ENDS_SELECT_LIST):
            return False
        if level.call or level.awaited or (self.is_expression and len(self.levels) == 1):
            return False
        return level.clause not in _CLAUSES_WITHOUT_COMMAS if level.clause else level.is_list

    def _kind(self, index: int) -> TokenType | None:
        return self.tokens[index].token_type if 0 <= index < len(self.tokens) else None

    def _check_follower(self, index: int) -> None:
        kind, following = self.tokens[index].token_type, self._kind(index + 1)
        is_product = kind == TokenType.STAR and self._kind(index - 1) in ENDS_OPERAND and index != self.select_list_at
        if self._is_between_arguments(index) or is_product:
            allowed = following in _STARTS_OPERAND
        elif kind == TokenType.L_PAREN and self.levels[-1].call:
            allowed = following in _STARTS_OPERAND or (self.levels[-1].call == "TRIM" and following in _OPENS_TRIM)
        elif kind == TokenType.L_PAREN and word(self.tokens, index - 1) in ("USING", "EXCLUDE"):
            allowed = following in NAMES
        elif (kind, self._kind(index - 1)) == (TokenType.ALL, TokenType.SELECT):
            allowed = following in _STARTS_OPERAND | _STAR
        elif kind in _FOLLOWERS:
            allowed = following in _FOLLOWERS[kind]
        elif kind in _DIRECTIONS:
            allowed = following not in _DIRECTIONS
        elif word(self.tokens, index - 1) == "NULLS" and self.levels[-1].clause == TokenType.ORDER_BY:
            allowed = word(self.tokens, index + 1) != "NULLS"
        elif kind in JOIN_WORDS:
            allowed = following in JOIN_WORDS or following == TokenType.JOIN
        else:
            allowed = kind not in ENDS_OPERAND or following not in _VALUES
        if not allowed:
            raise unexpected(self.text, self.tokens[index + 1] if following else None)

    def _check_structure(self, index: int) -> None:
        token, level = self.tokens[index], self.levels[-1]
        kind, previous = token.token_type, self._kind(index - 1)
        if previous == TokenType.DISTINCT and kind in (TokenType.ON, TokenType.FROM):
            if (kind == TokenType.ON) != (self._kind(index - 2) == TokenType.SELECT):
                raise unexpected(self.text, token)
            if kind == TokenType.ON and self._kind(index + 1) == TokenType.L_PAREN:
                self.select_list_at = (closing(self.tokens, index + 1) or index) + 1
            return
        if level.in_row_count and kind in (TokenType.SELECT, TokenType.VALUES):
            # sqlglot parses these values twice, so each level of nesting would double its time.
            raise UnsupportedError(f"a subquery in LIMIT or OFFSET is not supported ({place(self.text, token.start)})")
        if level.awaited and word(self.tokens, index) in level.awaited[-1]:
            level.awaited.pop()
            level.in_condition |= kind == TokenType.ON
        elif kind in _ONLY_AS_SEQUEL:
            raise unexpected(self.text, token, " or ".join(level.awaited[-1]) if level.awaited else "")

        if self._is_between_arguments(index):
            level.separators += (word(self.tokens, index),)
            if not any(form[: len(level.separators)] == level.separators for form in SEPARATORS[level.call]):
                raise unexpected(self.text, token)
        elif kind == TokenType.JOIN:
            self._join(index)
        elif kind == TokenType.WITH:
            if previous not in (None, TokenType.L_PAREN):
                raise unexpected(self.text, token)
            level.clause = kind
            level.awaited.append(_SEQUELS[kind])
        elif kind in _SEQUELS:
            level.awaited.append(_SEQUELS[kind])
        elif kind == TokenType.L_PAREN:
            in_row_count = level.in_row_count or level.clause in (TokenType.LIMIT, TokenType.OFFSET)
            is_table_function = previous == TokenType.VAR and self._kind(index - 2) in _BEFORE_TABLE
            if self._expects_table() and not is_table_function:
                self.levels.append(_Level(TokenType.TABLE, in_row_count=in_row_count))
            else:
                name = word(self.tokens, index - 1)
                is_call = name in SEPARATORS and level.clause != TokenType.WITH  # In WITH, the word is a CTE's name.
                is_list = previous in NAMES or name in ("IN", "USING", "VALUES")
                self.levels.append(_Level(in_row_count=in_row_count, is_list=is_list, call=name if is_call else ""))
        elif kind == TokenType.COMMA or kind in ENDS_SELECT_LIST:
            self._check_nothing_awaited(token)
            self._separator(token)
        elif kind == TokenType.STAR and self._expects_table() and previous in ENDS_OPERAND:
            raise unexpected(self.text, token)

    def _is_between_arguments(self, index: int) -> bool:
        """Tells whether the token separates the arguments of a call such as TRIM. A keyword inside a CASE does not."""
        level = self.levels[-1]
        return bool(level.call) and not level.awaited and word(self.tokens, index) in (",", "FROM", "FOR", "IN")

    def _expects_table(self) -> bool:
        level = self.levels[-1]
        return level.clause in (TokenType.FROM, TokenType.TABLE) and not level.in_condition

    def _check_nothing_awaited(self, token: Token | None) -> None:
        if awaited := self.levels[-1].awaited:
            raise unexpected(self.text, token, " or ".join(awaited[-1]))

    def _join(self, index: int) -> None:
        level = self.levels[-1]
        first = index
        while self._kind(first - 1) in JOIN_WORDS:
            first -= 1
        words = [word(self.tokens, position) for position in range(first, index + 1)]
        if level.clause not in (TokenType.FROM, TokenType.TABLE) or not _JOIN_PHRASE.fullmatch(" ".join(words)):
            raise unexpected(self.text, self.tokens[max(first, index - 1)])
        level.in_condition = False
        if words[0] not in ("CROSS", "NATURAL"):
            level.awaited.append(_SEQUELS[TokenType.JOIN])

    def _separator(self, token: Token) -> None:
        kind, level = token.token_type, self.levels[-1]
        level.in_condition = False
        if self.is_expression and len(self.levels) == 1:
            is_list = kind == TokenType.COMMA
            raise unexpected(self.text, token, "each expression in a string of its own" if is_list else "")
        if kind == TokenType.R_PAREN:
            self.levels.pop()
            allowed = bool(self.levels)
        elif kind == TokenType.COMMA:
            allowed, level.is_list = level.clause not in _CLAUSES_WITHOUT_COMMAS, True
            if level.clause == TokenType.WITH:
                level.awaited.append(_SEQUELS[TokenType.WITH])
        elif kind in SET_OPERATIONS:
            level.clause, allowed = None, True
        else:
            rank = _CLAUSE_RANKS.get(level.clause, 0) if level.clause else 0
            allowed = kind != level.clause and _CLAUSE_RANKS[kind] >= rank and (kind != TokenType.FROM or rank > 0)
            level.clause = kind
        if not allowed:
            raise unexpected(self.text, token)
