"""Drop the parentheses that only group a chain of ANDs or ORs.

Query builders write `((a OR b) OR c) OR d`, a level for each term, and sqlglot would recurse once for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.sql.parse.grammar import ENDS_SELECT_LIST

_NOT_IN_A_CONDITION = ENDS_SELECT_LIST | {TokenType.COMMA, TokenType.JOIN, TokenType.ALIAS, TokenType.ALL}
_QUERY_WORDS = {TokenType.WITH, TokenType.VALUES, TokenType.DISTINCT}


@dataclass
class _Group:
    """Describes what stands directly inside one pair of parentheses, or between a CASE and its END."""

    start: int
    preceded_by: TokenType | None
    has_and: bool = False
    has_or: bool = False
    is_condition: bool = True
    open_betweens: int = 0

    def is_redundant(self, followed_by: TokenType | None) -> bool:
        looser = {TokenType.OR} if self.has_or else {TokenType.OR, TokenType.AND}
        stands_free = self.preceded_by in looser | {TokenType.L_PAREN} and followed_by in looser | {TokenType.R_PAREN}
        return stands_free and self.is_condition and (self.has_and or self.has_or)


def without_redundant_parentheses(tokens: Sequence[Token]) -> list[Token]:
    """Returns the tokens without parentheses that only group ANDs or ORs. They must have passed `check_grammar`."""
    kinds: list[TokenType | None] = [*(token.token_type for token in tokens), None]
    groups = [_Group(-1, None)]
    dropped: set[int] = set()
    for index, kind in enumerate(kinds):
        group = groups[-1]
        if kind in (TokenType.L_PAREN, TokenType.CASE):
            groups.append(_Group(index, kinds[index - 1]))
        elif kind == TokenType.END:
            groups.pop()
        elif kind == TokenType.R_PAREN:
            groups.pop()
            if group.is_redundant(kinds[index + 1]):
                dropped |= {group.start, index}
                groups[-1].has_and |= group.has_and
                groups[-1].has_or |= group.has_or
        elif kind == TokenType.BETWEEN:
            group.open_betweens += 1
        elif kind == TokenType.AND and group.open_betweens:
            group.open_betweens -= 1
            kinds[index] = TokenType.BETWEEN  # The AND of a BETWEEN binds tighter than a logical AND.
        elif kind in (TokenType.AND, TokenType.OR):
            group.has_and |= kind == TokenType.AND
            group.has_or |= kind == TokenType.OR
        elif TokenType.IS not in kinds[max(index - 3, 0) : index] or kind not in (TokenType.DISTINCT, TokenType.FROM):
            group.is_condition &= kind not in _NOT_IN_A_CONDITION and kind not in _QUERY_WORDS
    return [token for index, token in enumerate(tokens) if index not in dropped]
