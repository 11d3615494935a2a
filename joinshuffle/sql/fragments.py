"""SQL text that a Frame method puts into a statement must stay inside its own place there."""

from joinshuffle.errors import Error
from joinshuffle.sql.lexer import tokenize, word

_CLAUSES = (
    "SELECT",
    "FROM",
    "WHERE",
    "GROUP",
    "HAVING",
    "ORDER",
    "LIMIT",
    "OFFSET",
    "UNION",
    "INTERSECT",
    "EXCEPT",
    "JOIN",
)


def check_fragment(text: str) -> str:
    """The text without any comment at its end, which would swallow what follows."""
    tokens, depth = tokenize(text), 0
    for index in range(len(tokens)):
        this = word(tokens, index)
        depth += {"(": 1, ")": -1}.get(this, 0)
        is_clause = this in _CLAUSES and not depth and word(tokens, index - 1) not in ("DISTINCT", ".", "*")
        if depth < 0 or this == ";" or is_clause:
            raise Error(f'{text!r} is not an expression: it has an unexpected "{tokens[index].text}".')
    if depth or not tokens:
        raise Error(f"{text!r} is not a whole expression.")
    return text[: tokens[-1].end + 1]


def in_descending_order(key: str) -> str:
    """A sort key with DESC, unless it has a direction of its own."""
    tokens = tokenize(key)
    end = len(tokens) - 2 if word(tokens, len(tokens) - 2) == "NULLS" else len(tokens)
    if word(tokens, end - 1) in ("ASC", "DESC"):
        return key
    at = tokens[end - 1].end + 1
    return f"{key[:at]} DESC{key[at:]}"
