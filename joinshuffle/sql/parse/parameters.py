"""Give a statement's parameters their values.

The tokens `?`, `$1` and `$name` pass through sqlglot as calls. Each then becomes a placeholder that holds a typed
constant, so a value is never read as SQL.
"""

import datetime
from collections.abc import Iterable, Mapping, Sequence, Set
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from joinshuffle.errors import Error
from joinshuffle.expressions import literal
from joinshuffle.expressions.values.literals import TypedLiteral
from joinshuffle.plan.expressions import Literal
from joinshuffle.plan.types import TEXT
from joinshuffle.sql.parse.lexer import tokenize
from joinshuffle.sql.parse.syntax import unsupported

Params = Sequence[Any] | Mapping[str, Any] | None
Value = Literal | tuple[Literal, ...]  # A list is kept as its items.

_CALL_PREFIX = "\0"
_MOST_NAMED = 10  # in one message


def numbered(tokens: Sequence[Token]) -> list[Token]:
    """Returns the tokens, with the text of each parameter changed to its key: its number, or its name in lower case."""
    written = [token.text for token in tokens if token.token_type == TokenType.PLACEHOLDER]
    styles = {"?" if text == "?" else text[1:].isdecimal(): text for text in reversed(written)}
    if len(styles) > 1:
        raise Error(f"a statement cannot mix kinds of parameters, as in {' and '.join(sorted(styles.values()))}")
    keys = (str(position) if text == "?" else _key(text[1:]) for position, text in enumerate(written, 1))
    return [
        Token(token.token_type, _CALL_PREFIX + next(keys), col=token.col, start=token.start, end=token.end)
        if token.token_type == TokenType.PLACEHOLDER
        else token
        for token in tokens
    ]


def _key(name: str) -> str:
    return name.lstrip("0") or "0" if name.isdecimal() else name.lower()


def keys_of(tokens: Sequence[Token]) -> list[str]:
    """Returns the keys of the parameters among tokens that have been `numbered`."""
    return list(dict.fromkeys(token.text[1:] for token in tokens if token.token_type == TokenType.PLACEHOLDER))


def parameter_names(text: str) -> list[str]:
    """Returns the name of each `$name` in the text, as it is written."""
    names = (token.text[1:] for token in tokenize(text) if token.token_type == TokenType.PLACEHOLDER)
    return list({name.lower(): name for name in names if name.isidentifier()}.values())


def values_for(keys: Sequence[str], params: Params, may_be_unused: bool) -> dict[str, Value]:
    given = _by_key(params)
    if not isinstance(params, Mapping) and (names := [key for key in keys if not key.isdecimal()]):
        raise Error(f"no value is given for {_listed(names)}: named parameters take a dict")
    problems = []
    if missing := [key for key in keys if key not in given]:
        problems.append(f"no value is given for {_listed(missing)}")
    if not may_be_unused and (surplus := sorted(given.keys() - set(keys), key=lambda key: (len(key), key))):
        problems.append(f"a value is given for {_listed(surplus)}, which the statement does not have")
    if problems:
        raise Error("; ".join(problems))
    return {key: _value(key, given[key]) for key in keys}


def _by_key(params: Params) -> dict[str, Any]:
    if isinstance(params, Mapping):
        given = {_key(str(name)): value for name, value in params.items()}
        if len(given) < len(params):
            raise Error(f"the names of parameters ignore case, and two of these are the same: {list(params)}")
        return given
    if params is not None and (not isinstance(params, Sequence) or isinstance(params, str | bytes | bytearray)):
        raise Error(f"params must be a list for ? or a dict for $name, not {type(params).__name__}")
    return {str(position): value for position, value in enumerate(params or (), 1)}


def _listed(keys: Sequence[str]) -> str:
    names = ", ".join(key if key.isdecimal() else f"${key}" for key in keys[:_MOST_NAMED])
    more = f" and {len(keys) - _MOST_NAMED:,} more" if len(keys) > _MOST_NAMED else ""
    return f"parameter{'s' * (len(keys) > 1)} {names}{more}"


def _value(key: str, value: Any) -> Value:
    import pandas as pd  # It is slow to import, and most queries have no parameters.

    try:
        if isinstance(value, np.ndarray) and not value.ndim:
            return _constant(value[()])
        if isinstance(
            value, list | tuple | Set | range | np.ndarray | pd.Series | pd.Index | pa.Array | pa.ChunkedArray
        ):
            return tuple(map(_constant, value))
        return _constant(value)
    except (Error, ValueError, OverflowError) as problem:
        raise Error(f"{_listed([key])}: {problem}") from None


def _constant(value: Any) -> Literal:
    """Returns a constant of the value's own type. Text may still be read as a date or a number, as '...' may."""
    if isinstance(value, Literal):
        return value
    constant = literal(_plain(value))
    return constant if constant.type == TEXT else TypedLiteral.of(constant.scalar, constant.type)


def _plain(value: Any) -> Any:
    """Returns the value in a form that Arrow converts without loss."""
    import pandas as pd

    if value is pd.NA or value is pd.NaT or (isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value)):
        return None
    if isinstance(value, np.datetime64):
        is_date = np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D")
        value = value.astype("M8[D]").item() if is_date else pd.Timestamp(value)
    elif isinstance(value, np.timedelta64):
        value = pd.Timedelta(value)
    if isinstance(value, pd.Timedelta):
        return pa.scalar(value.value, pa.duration("ns")) if value.nanoseconds else value.to_pytimedelta()
    if isinstance(value, datetime.datetime):
        zone = None if value.utcoffset() is None else "UTC"
        if isinstance(value, pd.Timestamp) and value.nanosecond:
            return pa.scalar(value.value, pa.timestamp("ns", zone))
        return pa.scalar(value.astimezone(datetime.UTC) if zone else value, pa.timestamp("us", zone))
    if isinstance(value, datetime.time) and value.tzinfo:
        raise Error("a time of day cannot have a time zone")
    if isinstance(value, Decimal) and not value.is_finite():
        return float(value)
    return bytes(value) if isinstance(value, bytearray | memoryview) else value


def with_values(tree: exp.Expr, values: Mapping[str, Value]) -> exp.Expr:
    """Returns the tree with a placeholder for each parameter. `constant_of` gives its value."""
    calls = [node for node in tree.find_all(exp.Anonymous) if node.name[:1] == _CALL_PREFIX and node.name[1:] in values]
    for node in calls:
        key = node.name[1:]
        value = values[key]
        if (type(node.parent), node.arg_key) in ((exp.Table, "this"), (exp.Dot, "expression")):
            raise Error(f"a parameter cannot be a name, as {_listed([key])} is here")
        if not isinstance(value, tuple):
            node.replace(_placeholder(key, value))
        elif not _spread_into_test(node, key, value):
            node.replace(_placeholder(key, _as_list(key, value)))
    return tree


def constant_of(node: exp.Placeholder) -> Literal:
    constant: Literal = node.meta["constant"]
    return constant


def _placeholder(key: str, constant: Literal) -> exp.Placeholder:
    node = exp.Placeholder(this=key)
    node.meta["constant"] = constant
    return node


def _as_list(key: str, items: Iterable[Literal]) -> Literal:
    items = list(items)
    if any(item.logical is not None for item in items):
        raise unsupported(f"this list as {_listed([key])}, other than after IN, = ANY or <> ALL,")
    try:
        return _constant([item.scalar.as_py() for item in items])
    except Error as problem:
        raise Error(f"{_listed([key])}: {problem}") from None


def _spread_into_test(node: exp.Expr, key: str, items: Sequence[Literal]) -> bool:
    """Rewrites `IN ?`, `= ANY(?)` or `<> ALL(?)` as IN with a list of values, and tells whether it was one of them."""
    owner = node.parent
    while isinstance(owner, exp.Paren):
        owner = owner.parent
    if isinstance(owner, exp.In) and node.arg_key == "field":
        test: exp.Expr = owner
        items = [item for item in items if item.scalar.is_valid]  # As in DuckDB, this form passes over NULLs.
    elif owner is not None and owner.parent is not None and _is_membership(owner):
        test = owner.parent
    else:
        return False
    values = [_placeholder(f"{key}[{position}]", item) for position, item in enumerate(items)]
    found: exp.Expr = exp.In(this=test.this, expressions=values)
    if not values:  # The subject stays, so that a mistake in it is still reported.
        found = exp.And(this=exp.Is(this=test.this, expression=exp.Null()), expression=exp.false())
    test.replace(exp.Not(this=found) if isinstance(test, exp.NEQ) else exp.Paren(this=found))
    return True


def _is_membership(quantifier: exp.Expr) -> bool:
    """Tells whether the node is the ANY of `= ANY` or the ALL of `<> ALL`. `dialect` makes calls of ALL and SOME."""
    name = quantifier.name if isinstance(quantifier, exp.Anonymous) else quantifier.key.upper()
    form = type(quantifier.parent), name
    return quantifier.arg_key == "expression" and form in ((exp.EQ, "ANY"), (exp.EQ, "SOME"), (exp.NEQ, "ALL"))
