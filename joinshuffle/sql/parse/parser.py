"""Read one statement, or one expression."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from textwrap import shorten
from typing import Literal

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.errors import Error, UnsupportedError, deep_recursion
from joinshuffle.sql.limits import check_length, check_parentheses
from joinshuffle.sql.parse.commands import Alter, ShowSettings, read_command
from joinshuffle.sql.parse.dialect import CALL_MARK, respell
from joinshuffle.sql.parse.from_first import select_first
from joinshuffle.sql.parse.grammar import ENDS_SELECT_LIST, check_expression_grammar, check_grammar
from joinshuffle.sql.parse.hint_lifting import Hints, lift_hints
from joinshuffle.sql.parse.lexer import RESERVED, closing, place, syntax_error, tokenize, unexpected, word
from joinshuffle.sql.parse.parameters import Params, Value, keys_of, numbered, values_for, with_values
from joinshuffle.sql.parse.parentheses import without_redundant_parentheses
from joinshuffle.sql.parse.syntax import unsupported
from joinshuffle.sql.parse.unsupported_forms import naming_unsupported_forms

ExplainMode = Literal["shape", "plain", "analyze"]

_EXPLAIN_MODES: dict[tuple[str, ...], ExplainMode] = {
    ("EXPLAIN", "SHAPE", "PLAN"): "shape",
    ("EXPLAIN", "ANALYZE"): "analyze",
    ("EXPLAIN", "ANALYSE"): "analyze",
    ("EXPLAIN",): "plain",
}
_QUERY_STARTS = ("SELECT", "WITH", "(", "FROM", "VALUES")
_OTHER_STATEMENTS = """
    ALTER ANALYZE ATTACH BEGIN CALL CHECKPOINT COMMENT COMMIT COPY CREATE DELETE DESC DESCRIBE DETACH DROP EXECUTE
    EXPORT GRANT IMPORT INSERT INSTALL LOAD MERGE PIVOT PRAGMA PREPARE REVOKE ROLLBACK SHOW SUMMARIZE TABLE
    TRUNCATE UNPIVOT UPDATE USE VACUUM ABORT DEALLOCATE END FORCE PIVOT_LONGER PIVOT_WIDER START"""
_SHOWN_CHARACTERS = 200

# The base dialect would read `a = b IS NULL` as `a = (b IS NULL)`, and `^` as XOR.
_DIALECT = DuckDB()


@dataclass(frozen=True, eq=False)
class Parsed:
    """Holds text that is parsed but not yet bound. Binding does not change it."""

    tree: exp.Expr
    hints: Hints
    select_lists: dict[int, list[str]]  # the items as written, under the offset of their SELECT


@dataclass(frozen=True, eq=False)
class Select(Parsed):
    """This is a parsed query."""

    params: Mapping[str, Value]  # `parse` takes these again, for another text of the same query.


@dataclass(frozen=True, eq=False)
class Expression(Parsed):
    written: str  # without comments, hints and a sort key's direction


@dataclass(frozen=True, eq=False)
class Explain:
    mode: ExplainMode
    select: Select


Statement = Select | Explain | Alter | ShowSettings


def parse(text: str, params: Params = None, *, may_be_unused: bool = False) -> Statement:
    """Parses one statement. A value in `params` that it does not use is an error, unless `may_be_unused`."""
    if not isinstance(text, str):
        raise Error(f"a statement must be text, not {type(text).__name__}")
    check_length(text)
    tokens, hints = lift_hints(text, tokenize(text))
    tokens = numbered(_only_statement(text, tokens))
    if keys_of(tokens) and word(tokens, 0) in ("SET", "RESET", "ALTER"):
        raise unsupported(f"a parameter in {word(tokens, 0)}")
    values = values_for(keys_of(tokens), params, may_be_unused)
    with naming_unsupported_forms(text, tokens):
        return _statement(text, tokens, hints, values)


def _statement(text: str, tokens: list[Token], hints: Hints, values: Mapping[str, Value]) -> Statement:
    if command := read_command(text, tokens):
        return command
    for words, mode in _EXPLAIN_MODES.items():
        if words == tuple(word(tokens, index) for index in range(len(words))):
            return Explain(mode, _select(text, tokens[len(words) :], hints, values))
    return _select(text, tokens, hints, values)


def parse_expression(text: str, form: type[exp.Expr] = exp.Condition) -> Expression:
    """Parses one expression. It may have an alias if `form` is `exp.Expr`, and a direction if it is `exp.Ordered`."""
    check_length(text)
    try:
        written, hints = lift_hints(text, tokenize(text))
        if keys_of(written):
            raise unsupported("a parameter anywhere but in session.sql")
        with naming_unsupported_forms(text, written):
            respelled = respell(text, written)
            tokens = check_expression_grammar(text, select_first(respelled), is_sort_key=form is exp.Ordered)
            if semicolon := next((token for token in tokens if token.token_type == TokenType.SEMICOLON), None):
                raise unexpected(text, semicolon)
            tree = _parsed(text, tokens, form)
        select_lists = _select_lists(text, written, respelled)
    except UnsupportedError:
        raise
    except Error as error:
        raise Error(f"{shorten(repr(text), _SHOWN_CHARACTERS)} is not an expression: {error}") from None
    if isinstance(tree, exp.Ordered):
        has_nulls = word(written, len(written) - 2) == "NULLS" and word(written, len(written) - 1) in ("FIRST", "LAST")
        written = written[: len(written) - 2 * has_nulls - (tree.args.get("desc") is not None)]
    return Expression(tree, hints, select_lists, _spell(text, written))


def _only_statement(text: str, tokens: list[Token]) -> list[Token]:
    end = next((index for index, token in enumerate(tokens) if token.token_type == TokenType.SEMICOLON), len(tokens))
    for token in tokens[end:]:
        if token.token_type != TokenType.SEMICOLON:
            raise syntax_error(text, token.start, "only one statement can run at a time")
    return tokens[:end]


def _select(text: str, written: list[Token], hints: Hints, values: Mapping[str, Value]) -> Select:
    _refuse_other_statements(text, written)
    respelled = respell(text, written)
    tree = _parsed(text, check_grammar(text, select_first(respelled)), None)
    return Select(with_values(tree, values) if values else tree, hints, _select_lists(text, written, respelled), values)


def _parsed(text: str, tokens: list[Token], form: type[exp.Expr] | None) -> exp.Expr:
    """Returns sqlglot's tree. With no `form`, the tokens are a whole statement."""
    tokens = without_redundant_parentheses(tokens)
    check_parentheses(tokens)
    for token in tokens:
        if token.token_type in (TokenType.SELECT, TokenType.JOIN):
            token.comments.append(str(token.start))  # sqlglot hands it on to the node: see `syntax.offset`
    with deep_recursion():
        tree = _build_tree(text, tokens, form)
    _check_names(text, tree)
    return tree


def _refuse_other_statements(text: str, tokens: Sequence[Token]) -> None:
    first = word(tokens, 0)
    if first in _OTHER_STATEMENTS.split():
        raise unsupported(f"the statement {first}")
    if first not in _QUERY_STARTS:
        raise unexpected(text, tokens[0] if tokens else None, "SELECT")


def _build_tree(text: str, tokens: list[Token], form: type[exp.Expr] | None) -> exp.Expr:
    parser = _DIALECT.parser()
    try:
        (tree,) = parser.parse_into(form, tokens, text) if form else parser.parse(tokens, text)
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise error.__cause__ from None
        offset = error.errors[0]["col"] if error.errors else tokens[0].start
        later = (token for token in tokens if token.start >= offset)
        raise unexpected(text, min(later, key=attrgetter("start"))) from None
    if tree is None:
        raise unexpected(text, tokens[0])
    return tree


def _check_names(text: str, tree: exp.Expr) -> None:
    """Take the marks off names, and refuse the keywords and stray words that sqlglot took for names."""
    for node in tree.walk():
        if not isinstance(node, exp.Identifier | exp.Anonymous) or not isinstance(node.this, str):
            continue
        start = node.meta.get("start", 0)
        quoted = node.args.get("quoted")
        owner = node.parent
        is_item = owner is None or owner is tree or isinstance(owner.parent, exp.Select | exp.Star)
        is_item |= isinstance(owner, exp.Window)  # Its alias is the name of another window.
        is_stray = node.arg_key == "alias" and not is_item
        if is_stray or (not quoted and node.this.upper() in RESERVED):
            raise syntax_error(text, start, f'unexpected "{node.this.removesuffix(CALL_MARK)}"')
        if isinstance(owner, exp.Table) and node.arg_key == "this" and text[start] == "'" and "." in node.this:
            raise UnsupportedError(f"a file as a table is not supported ({place(text, start)}): register it first")
        if not quoted:
            node.set("this", node.this.removesuffix(CALL_MARK))


def _select_lists(text: str, written: Sequence[Token], tokens: Sequence[Token]) -> dict[int, list[str]]:
    selects = [index for index, token in enumerate(tokens) if token.token_type == TokenType.SELECT]
    return {tokens[index].start: _select_list(text, written, tokens, index) for index in selects}


def _select_list(text: str, written: Sequence[Token], tokens: Sequence[Token], select: int) -> list[str]:
    """Returns the text of each item after `tokens[select]`. A result column with no other name takes that text."""
    first = select + (2 if word(tokens, select + 1) in ("DISTINCT", "ALL") else 1)
    if word(tokens, first) == "ON":
        first = (closing(tokens, first + 1) or first) + 1
    edges = [tokens[first - 1].start]
    depth = 0
    for index in range(first, len(tokens)):
        kind = tokens[index].token_type
        if not depth and kind in ENDS_SELECT_LIST and word(tokens, index - 1) != "DISTINCT":
            edges.append(tokens[index].start)
            break
        if not depth and kind == TokenType.COMMA:
            edges.append(tokens[index].start)
        depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(kind, 0)
    else:
        edges.append(len(text))
    start = attrgetter("start")
    return [
        _spell(text, written[bisect_right(written, after, key=start) : bisect_left(written, before, key=start)])
        for after, before in pairwise(edges)
    ]


def _spell(text: str, tokens: Sequence[Token]) -> str:
    """Returns the tokens as written, with one space for any blanks and comments between them."""
    parts = []
    for index, token in enumerate(tokens):
        gap = " " if index and token.start > tokens[index - 1].end + 1 else ""
        parts.append(gap + text[token.start : token.end + 1])
    return "".join(parts)
