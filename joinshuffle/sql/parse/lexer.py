"""Split SQL text into sqlglot's tokens.

sqlglot's tokenizer knows the keywords of every dialect, loses the place of comments and reads Jinja. Here only the
words that DuckDB reserves are keywords, and a hint comment is a token wherever it stands.
"""

import re
from collections.abc import Iterator, Sequence

from sqlglot.tokenizer_core import Token, TokenType
from sqlglot.tokens import Tokenizer

from joinshuffle.common.quoting import unquoted
from joinshuffle.errors import Error, UnsupportedError

_RESERVED_WORDS = """
    ALL AND ANTI ANY AS ASC ASOF BETWEEN CASE CROSS DESC DISTINCT ELSE END EXCEPT FALSE FROM FULL HAVING ILIKE IN INNER
    INTERSECT IS ISNULL JOIN LEFT LIKE LIMIT NATURAL NOT NOTNULL NULL OFFSET ON OR OUTER QUALIFY RIGHT SELECT SEMI
    SOME THEN TRUE UNION USING WHEN WHERE WINDOW WITH"""
RESERVED = {name: Tokenizer.KEYWORDS[name] for name in _RESERVED_WORDS.split()} | {
    "SOME": TokenType.ANY,
    "GROUP": TokenType.GROUP_BY,
    "ORDER": TokenType.ORDER_BY,
}

_SYMBOLS = {
    "(": TokenType.L_PAREN,
    ")": TokenType.R_PAREN,
    ",": TokenType.COMMA,
    ".": TokenType.DOT,
    ";": TokenType.SEMICOLON,
    "::": TokenType.DCOLON,
    "+": TokenType.PLUS,
    "-": TokenType.DASH,
    "*": TokenType.STAR,
    "/": TokenType.SLASH,
    "//": TokenType.DIV,
    "%": TokenType.MOD,
    "^": TokenType.CARET,
    "**": TokenType.CARET,
    "||": TokenType.DPIPE,
    "=": TokenType.EQ,
    "==": TokenType.EQ,
    "<>": TokenType.NEQ,
    "!=": TokenType.NEQ,
    "<": TokenType.LT,
    "<=": TokenType.LTE,
    ">": TokenType.GT,
    ">=": TokenType.GTE,
    "<=>": TokenType.NULLSAFE_EQ,  # This follows MySQL and Doris. To DuckDB, it is a distance.
}

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_STRING = r"'(?:[^']|'')*+'"  # Strings with only a line break between them are one.
_TOKEN = re.compile(
    rf"""
      (?P<blank>[\s\ufeff]+|--[^\r\n]*)
    | (?P<comment>/\*)
    | (?P<prefixed>[eEbBxXnN]'|[uU]&['"])
    | (?P<dollars>\$(?:[^\W\d]\w*)?\$)
    | (?P<parameter>\?[0-9]*|\$(?:[0-9]+|[^\W\d]\w*))
    | (?P<word>[^\W\d][\w$]*)
    | (?P<number>(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?(?P<suffix>[\w.]*))
    | (?P<string>{_STRING}(?:[ \t]*+[\r\n]\s*+{_STRING})*+)
    | (?P<name>"(?:[^"]|"")*+"|`(?:[^`]|``)*+`)
    | (?P<unclosed>['"`])
    | (?P<symbol>!?~~?[~*]?|\^@|<@|@>|&&|<=>|<->|->>?|<<|>>|<=|>=|<>|!=|==|=>|:=|::|\|\||//|\*\*|.)
    """,
    re.VERBOSE,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_NOT_WORDS = {TokenType.STRING, TokenType.IDENTIFIER, TokenType.HINT, TokenType.PLACEHOLDER}


def tokenize(text: str) -> list[Token]:
    return list(_scan(text))


def word(tokens: Sequence[Token], index: int) -> str:
    """Returns the word or symbol at `index` in upper case. It is empty for anything quoted, and beyond either end."""
    if 0 <= index < len(tokens) and tokens[index].token_type not in _NOT_WORDS:
        return tokens[index].text.upper()
    return ""


def closing(tokens: Sequence[Token], index: int) -> int | None:
    """Returns the index at which the parenthesis or bracket at `index` closes, or None if it never does."""
    opener = word(tokens, index)
    steps = {opener: 1, {"(": ")", "[": "]"}[opener]: -1}
    depth = 0
    for position in range(index, len(tokens)):
        depth += steps.get(word(tokens, position), 0)
        if not depth:
            return position
    return None


def place(text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"


def syntax_error(text: str, offset: int, why: str) -> Error:
    return Error(f"syntax error at {place(text, offset)}: {why}")


def unexpected(text: str, token: Token | None, expected: str = "") -> Error:
    """Returns the error for a token that cannot stand where it does. A token of None means the end of the text."""
    advice = f", expected {expected}" if expected else ""
    if token is None:
        return syntax_error(text, len(text.rstrip("; \t\r\n")), f"unexpected end of the text{advice}")
    return syntax_error(text, token.start, f'unexpected "{text[token.start : token.end + 1][:40]}"{advice}')


def _scan(text: str) -> Iterator[Token]:
    end = 0
    while match := _TOKEN.match(text, end):
        start, end = match.span()
        if match.lastgroup == "comment":
            end = _comment_end(text, start)
            if text.startswith("/*+", start):
                yield Token(TokenType.HINT, text[start + 3 : end - 2], start=start, end=end - 1)
        elif match.lastgroup == "dollars":
            if (last := text.find(match[0], end)) < 0:
                raise syntax_error(text, start, f"this {match[0]} is never closed")
            content, end = text[end:last], last + len(match[0])
            yield Token(TokenType.STRING, content, col=start, start=start, end=end - 1)
        elif match.lastgroup != "blank":
            kind, value = _read(text, match)
            # sqlglot reports an error by its token's line and column: `col` carries the offset through that.
            yield Token(kind, value, col=start, start=start, end=end - 1)


def _read(text: str, match: re.Match[str]) -> tuple[TokenType, str]:
    written, start = match[0], match.start()
    match match.lastgroup:
        case "word":
            return RESERVED.get(written.upper(), TokenType.VAR), written
        case "number":
            if re.fullmatch("0[xX][0-9a-fA-F_]+|0[bB][01_]+", written):
                raise UnsupportedError(f"a hexadecimal or binary number is not supported ({place(text, start)})")
            if match["suffix"]:
                raise syntax_error(text, start, f'"{written}" is not a number')
            return TokenType.NUMBER, written.replace("_", "")
        case "string":
            return TokenType.STRING, "".join(map(unquoted, re.findall(_STRING, written)))
        case "name":
            if len(written) == 2:
                raise syntax_error(text, start, "a name cannot be empty")
            return TokenType.IDENTIFIER, unquoted(written)
        case "parameter":
            return TokenType.PLACEHOLDER, written
        case "unclosed":
            raise syntax_error(text, start, f"this {written} is never closed")
        case "prefixed":
            raise UnsupportedError(f"a string that starts with {written} is not supported ({place(text, start)})")
    return _SYMBOLS.get(written, TokenType.OPERATOR), written


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    raise syntax_error(text, start, "this comment is never closed")
