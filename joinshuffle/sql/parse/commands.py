"""Parse the commands SET, RESET, ALTER SESSION, ALTER SYSTEM and SHOW SETTINGS."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.sql.parse.lexer import unexpected, word


@dataclass(frozen=True)
class Alter:
    is_system: bool
    name: str | None  # None means every setting.
    value: str | None  # None resets the setting.


@dataclass(frozen=True)
class ShowSettings:
    pass


def read_command(text: str, tokens: Sequence[Token]) -> Alter | ShowSettings | None:
    """Returns the command that the tokens spell, or None if the statement is not a settings command."""
    if [word(tokens, index) for index in range(3)] == ["SHOW", "SETTINGS", ""] and len(tokens) == 2:
        return ShowSettings()
    scope = word(tokens, 1) if word(tokens, 0) == "ALTER" else None
    at = 2 if scope in ("SESSION", "SYSTEM") else 0
    verb, rest = word(tokens, at), tokens[at + 1 :]
    if verb not in ("SET", "RESET"):
        if at:
            raise unexpected(text, _at(tokens, at), "SET or RESET")
        return None
    name, rest = _name(text, rest)
    if verb == "RESET":
        if rest:
            raise unexpected(text, rest[0])
        return Alter(scope == "SYSTEM", None if name.upper() == "ALL" else name, None)
    if word(rest, 0) not in ("=", "TO"):
        raise unexpected(text, _at(rest, 0), '"="')
    if len(rest) < 2:
        raise unexpected(text, None, "a value")
    if len(rest) == 2 and word(rest, 1) == "DEFAULT":
        return Alter(scope == "SYSTEM", name, None)
    value = rest[1].text if len(rest) == 2 else text[rest[1].start : rest[-1].end + 1]
    return Alter(scope == "SYSTEM", name, value)


def _name(text: str, tokens: Sequence[Token]) -> tuple[str, Sequence[Token]]:
    """Returns a setting's dotted name and the tokens after it. Its parts may be quoted one by one or as a whole."""
    parts = []
    for at in range(0, len(tokens) + 1, 2):
        token = _at(tokens, at)
        if token is None or not (token.token_type == TokenType.IDENTIFIER or word(tokens, at).isidentifier()):
            break
        parts.append(token.text)
        if word(tokens, at + 1) != ".":
            return ".".join(parts), tokens[at + 1 :]
    raise unexpected(text, token, "a setting's name")


def _at(tokens: Sequence[Token], index: int) -> Token | None:
    return tokens[index] if index < len(tokens) else None
