"""Binds the functions whose parameters have fixed types."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts.coercion import implicit_cast
from joinshuffle.expressions.casts.conversion import can_write_cast
from joinshuffle.expressions.rendering import render
from joinshuffle.expressions.values.domains import is_number, is_whole
from joinshuffle.expressions.values.literals import is_text_literal
from joinshuffle.expressions.values.untyped import as_written
from joinshuffle.expressions.values.vectors import wrong_types
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, DOUBLE, NULL, TEXT, sql_name

Binder = Callable[[str, Sequence[Expr]], Expr]


def takes(*parameters: pa.DataType, gives: pa.DataType) -> Binder:
    return lambda name, args: Call(name, converted(name, args, parameters), gives)


def converted(name: str, args: Sequence[Expr], parameters: Sequence[pa.DataType]) -> tuple[Expr, ...]:
    """Casts the arguments to the types of their parameters. Trailing parameters may have no argument."""
    pairs = [(as_written(arg) if kind == TEXT else arg, kind) for arg, kind in zip(args, parameters, strict=False)]
    for position, (arg, kind) in enumerate(pairs, 1):
        if not _accepts(kind, arg):
            advice = f": write CAST(... AS {sql_name(kind)}) on argument {position}"
            raise Error(f"{wrong_types(name, args)}{advice if can_write_cast(arg.type, kind) else ''}")
    return tuple(implicit_cast(arg, kind) for arg, kind in pairs)


def _accepts(kind: pa.DataType, arg: Expr) -> bool:
    if arg.type in (kind, NULL) or is_text_literal(arg):
        return True
    return bool((kind == BIGINT and is_whole(arg.type)) or (kind == DOUBLE and is_number(arg.type)))


def constant_text(arg: Expr, role: str) -> str | None:
    """Returns the text of an argument that must be a constant, or None for NULL."""
    if not isinstance(arg, Literal) or arg.type not in (TEXT, NULL):
        raise UnsupportedError(f"The {role} must be a text constant, not {render(arg)}")
    return str(arg.scalar.as_py()) if arg.scalar.is_valid else None
