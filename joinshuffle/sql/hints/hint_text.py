"""Add hints to the text of a statement, and take them out."""

from itertools import groupby

from sqlglot.tokenizer_core import TokenType

from joinshuffle.errors import Error
from joinshuffle.sql.parse.from_first import end_of_from
from joinshuffle.sql.parse.hint_lifting import lift_hints
from joinshuffle.sql.parse.lexer import closing, tokenize, word


def bare_hint(hint: str) -> str:
    """Returns the hint without any `/*+ */` around it."""
    return hint.strip().removeprefix("/*+").removesuffix("*/").strip()


def with_block_hint(text: str, hint: str) -> str:
    """Returns the text with `hint` added last to the hint comment of the outermost SELECT.

    The hint may come with or without its `/*+ */`.
    """
    hint = bare_hint(hint)
    tokens, index = tokenize(text), 0
    while index < len(tokens) and word(tokens, index) not in ("SELECT", "FROM"):
        opens_cte = word(tokens, index) == "(" and word(tokens, index - 1) in ("AS", "MATERIALIZED")
        index = ((closing(tokens, index) or index) if opens_cte else index) + 1
    if index == len(tokens):
        raise Error("the statement has no SELECT to take a hint")
    if word(tokens, index) == "FROM" and word(tokens, index := end_of_from(tokens, index)) != "SELECT":
        end = tokens[index - 1].end + 1
        return f"{text[:end]} SELECT /*+ {hint} */ *{text[end:]}"
    last = tokens[index]
    if index + 1 < len(tokens) and tokens[index + 1].token_type == TokenType.HINT:
        last = tokens[index + 1]
        hint = f"{last.text.strip()} {hint}".strip()
    return f"{text[: tokens[index].end + 1]} /*+ {hint} */{text[last.end + 1 :]}"


def without_hint_text(text: str) -> str:
    """Returns the text without hint comments, bracket hints, and words such as DIRECTED before JOIN."""
    tokens = tokenize(text)
    kept = {token.start for token in lift_hints(text, tokens)[0]}
    parts, start = [], 0
    for is_kept, run in groupby(tokens, lambda token: token.start in kept):
        if not is_kept:
            lifted = list(run)
            parts.append(text[start : lifted[0].start])
            start = lifted[-1].end + 1
    return " ".join(filter(None, (part.strip(" ") for part in [*parts, text[start:]]))) if parts else text
