"""Put the clauses of a query that starts with FROM in the usual order.

FROM t SELECT a WHERE b    ->    SELECT a FROM t WHERE b
FROM t WHERE b             ->    SELECT * FROM t WHERE b
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.sql.parse.grammar import ENDS_SELECT_LIST, SEPARATORS, SET_OPERATIONS
from joinshuffle.sql.parse.lexer import word

_IN_SET_OPERATOR = ("ALL", "DISTINCT", "BY", "NAME")


@dataclass
class _Query:
    """Tracks the query at one depth of parentheses. Positions are those in the output."""

    may_start: bool
    in_with: bool = False
    from_at: int | None = None  # of a FROM that came first, until its select list is in place
    select_at: int | None = None


def select_first(tokens: Sequence[Token]) -> list[Token]:
    """Returns the tokens in the usual order. An added SELECT has the offset of its FROM."""
    output: list[Token] = []
    queries = [_Query(may_start=True)]
    for index, token in enumerate(tokens):
        kind, query = token.token_type, queries[-1]
        if query.from_at is not None and _ends_clause(tokens, index):
            if kind == TokenType.SELECT and query.select_at is None:
                query.select_at = len(output)
            else:
                _reorder(output, query)
        if kind == TokenType.FROM and (query.may_start or (query.in_with and word(tokens, index - 1) == ")")):
            query.from_at = len(output)
        query.in_with = kind == TokenType.WITH or (query.in_with and kind not in ENDS_SELECT_LIST)
        query.may_start = kind in SET_OPERATIONS or (query.may_start and word(tokens, index) in _IN_SET_OPERATOR)
        if kind == TokenType.L_PAREN:
            queries.append(_Query(may_start=word(tokens, index - 1) not in SEPARATORS))
        elif kind == TokenType.R_PAREN and len(queries) > 1:
            queries.pop()
        output.append(token)
    for query in reversed(queries):
        _reorder(output, query)
    return output


def end_of_from(tokens: Sequence[Token], start: int) -> int:
    """Returns the index of the first token after the FROM clause at `start`."""
    depth = 0
    for index in range(start + 1, len(tokens)):
        if not depth and (_ends_clause(tokens, index) or word(tokens, index) == ";"):
            return index
        depth += {"(": 1, ")": -1}.get(word(tokens, index), 0)
    return len(tokens)


def _ends_clause(tokens: Sequence[Token], index: int) -> bool:
    is_comparison = (word(tokens, index - 1), word(tokens, index)) == ("DISTINCT", "FROM")
    return tokens[index].token_type in ENDS_SELECT_LIST and not is_comparison


def _reorder(output: list[Token], query: _Query) -> None:
    if query.from_at is None:
        return
    if query.select_at is None:
        at = output[query.from_at]
        added = [(TokenType.SELECT, "SELECT"), (TokenType.STAR, "*")]
        select = [Token(kind, text, col=at.col, start=at.start, end=at.end) for kind, text in added]
    else:
        select = output[query.select_at :]
        del output[query.select_at :]
    output[query.from_at : query.from_at] = select
    query.from_at = query.select_at = None
