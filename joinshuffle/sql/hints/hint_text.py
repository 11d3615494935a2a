"""Add hints to the text of a statement, and take them out. Everything else in the text stays as it was written."""

from collections.abc import Collection, Sequence
from itertools import groupby

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.errors import Error
from joinshuffle.sql.parse.block_hints import BlockHints, without_assignments
from joinshuffle.sql.parse.from_first import end_of_from
from joinshuffle.sql.parse.hint_lifting import lift_hints
from joinshuffle.sql.parse.lexer import closing, tokenize, word


def bare_hint(hint: str) -> str:
    """Returns the hint without any `/*+ */` around it."""
    return hint.strip().removeprefix("/*+").removesuffix("*/").strip()


def with_block_hint(text: str, hint: str, block: int | None = None) -> str:
    """Returns the text with `hint` added last to the hints of the SELECT at the offset `block`, or of the outermost.

    The hint may come with or without its `/*+ */`.
    """
    if not (hint := bare_hint(hint)):
        return text
    tokens = tokenize(text)
    index = _outermost(tokens) if block is None else [token.start for token in tokens].index(block)
    if word(tokens, index) == "FROM" and word(tokens, index := end_of_from(tokens, index)) != "SELECT":
        end = tokens[index - 1].end + 1
        return f"{text[:end]} SELECT /*+ {hint} */ *{text[end:]}"
    while index + 1 < len(tokens) and tokens[index + 1].token_type == TokenType.HINT:
        index += 1
    last = tokens[index]
    if last.token_type == TokenType.HINT and _is_well_formed(last.text):  # An unclosed hint would swallow the new one.
        return f"{text[: last.start]}/*+ {f'{last.text.strip()} {hint}'.strip()} */{text[last.end + 1 :]}"
    return f"{text[: last.end + 1]} /*+ {hint} */{text[last.end + 1 :]}"


def _outermost(tokens: Sequence[Token]) -> int:
    """Returns the index of the SELECT or FROM that starts the statement's own query, after any CTEs."""
    index = 0
    while index < len(tokens) and word(tokens, index) not in ("SELECT", "FROM"):
        opens_cte = word(tokens, index) == "(" and word(tokens, index - 1) in ("AS", "MATERIALIZED")
        index = ((closing(tokens, index) or index) if opens_cte else index) + 1
    if index == len(tokens):
        raise Error("the statement has no SELECT to take a hint")
    return index


def _is_well_formed(comment: str) -> bool:
    (hints := BlockHints()).read(comment)
    return not hints.log.syntax_error


def with_only_hint(text: str, hint: str, block: int | None = None) -> str:
    """Returns the text with `hint`, which may be empty, in place of all its hints. `block` is an offset in `text`."""
    plain = without_hint_text(text)
    if block is not None:
        block = tokenize(plain)[[token.start for token in lift_hints(text, tokenize(text))[0]].index(block)].start
    return with_block_hint(plain, hint, block)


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


def without_settings(text: str, names: Collection[str]) -> str:
    """Returns the text with no SET_VAR of these settings."""
    for token in reversed(tokenize(text)):
        if token.token_type == TokenType.HINT and (rest := without_assignments(token.text, names)) != token.text:
            before, after = text[: token.start], text[token.end + 1 :]
            text = (
                f"{before}/*+ {rest.strip()} */{after}" if rest.strip() else f"{before.rstrip(' ')} {after.lstrip(' ')}"
            )
    return text
