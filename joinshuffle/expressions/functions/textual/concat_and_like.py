"""Implements concatenation and LIKE."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.views import offsets_and_bytes
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts.coercion import cast_all
from joinshuffle.expressions.casts.conversion import can_write_cast
from joinshuffle.expressions.values.untyped import as_written
from joinshuffle.expressions.values.vectors import Value, only_where, repeated, wrong_types
from joinshuffle.kernels import utf8 as kernels
from joinshuffle.kernels.compiler import Array, empty
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BLOB, BOOLEAN, NULL, TEXT

_DANGLING_ESCAPE = "A LIKE pattern must not end with its escape character"


def bind_concat(name: str, args: Sequence[Expr]) -> Expr:
    kind = BLOB if {arg.type for arg in args} - {NULL} == {BLOB} else TEXT
    return Call(name, tuple(cast_all(args, kind)), kind)


def run_concat(call: Call, args: Sequence[Value]) -> pa.Array:
    return pc.binary_join_element_wise(*args, pa.scalar("", call.type))


def bind_like(name: str, args: Sequence[Expr]) -> Expr:
    args = list(map(as_written, args))
    if any(arg.type not in (TEXT, NULL) for arg in args):
        is_castable = all(arg.type == TEXT or can_write_cast(arg.type, TEXT) for arg in args)
        raise Error(f"{wrong_types(name, args[:2])}{': write CAST(... AS VARCHAR)' if is_castable else ''}")
    args = cast_all(args, TEXT)
    for escape in args[2:]:
        if not isinstance(escape, Literal):
            raise UnsupportedError("An ESCAPE that is not a constant is not supported")
        if len((escape.scalar.as_py() or "").encode()) > 1:
            raise Error(f"ESCAPE takes one ASCII character, not '{escape.scalar}'")
    return Call(name, tuple(args), BOOLEAN)


def like_can_fail(call: Call) -> bool:
    return len(call.args) == 3


def run_like(call: Call, args: Sequence[Value]) -> pa.Array:
    text, pattern = map(pc.utf8_lower, args[:2]) if call.name == "ilike" else args[:2]
    escape = args[2].as_py() if len(args) == 3 else ""
    if isinstance(pattern, pa.Scalar) and (pieces := _pieces(pattern.as_py(), escape)) is not None:
        return _has_pieces(text, pieces)
    valid = pc.and_(pc.is_valid(text), pc.is_valid(pattern))
    patterns = repeated(pattern, 1)
    if patterns.null_count:
        patterns = patterns.fill_null("")
    matches = empty(len(valid), np.bool_)
    if not kernels.match_patterns(
        *offsets_and_bytes(repeated(text, 1)), *offsets_and_bytes(patterns), ord(escape) if escape else -1, matches
    ):
        raise Error(_DANGLING_ESCAPE)
    return only_where(valid, _booleans(matches))


@functools.lru_cache(maxsize=256)
def _pieces(pattern: str, escape: str) -> tuple[str, ...] | None:
    """Returns the pieces of text between the % signs, or None if the pattern has the wildcard _."""
    pieces = [""]
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            escaped = next(characters, None)
            if escaped is None:
                raise Error(_DANGLING_ESCAPE)
            pieces[-1] += escaped
        elif character == "_":
            return None
        elif character == "%":
            pieces.append("")
        else:
            pieces[-1] += character
    return tuple(pieces)


def _has_pieces(text: pa.Array, pieces: tuple[str, ...]) -> pa.Array:
    if len(pieces) == 1:
        return pc.equal(text, pa.scalar(pieces[0], TEXT))
    prefix, *middle, suffix = pieces
    if not any(middle) and not (prefix and suffix):
        return pc.ends_with(text, suffix) if suffix else pc.starts_with(text, prefix)
    offsets, data = offsets_and_bytes(text)
    starts = np.add(offsets[:-1], len(prefix.encode()), out=empty(len(text), np.int64))
    stops = np.subtract(offsets[1:], len(suffix.encode()), out=empty(len(text), np.int64))
    for piece in filter(None, middle):
        kernels.skip_past(data, np.frombuffer(piece.encode(), np.uint8), starts, stops)
    matches = only_where(text.is_valid(), _booleans(starts <= stops))
    if prefix:
        matches = pc.and_(matches, pc.starts_with(text, prefix))
    return pc.and_(matches, pc.ends_with(text, suffix)) if suffix else matches


def _booleans(flags: Array) -> pa.Array:
    return pa.Array.from_buffers(BOOLEAN, len(flags), [None, pa.py_buffer(np.packbits(flags, bitorder="little"))])
