"""Implements the functions that make new text by joining, repeating, padding, replacing or reversing."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts.coercion import cast_all
from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.functions.textual.substrings import substring
from joinshuffle.expressions.functions.textual.text_buffers import (
    FAR,
    buffers,
    check_growth,
    counts,
    from_buffers,
    subject,
)
from joinshuffle.expressions.values.vectors import Value, as_arrays, null_where_any
from joinshuffle.kernels import utf8 as kernels
from joinshuffle.kernels.compiler import Array, empty
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import TEXT

_NOTHING = pa.scalar("", TEXT)
# This matches code points that may form one visible character with a neighbour: marks, joiners, Hangul letters, flags,
# skin tones and so on.
_CLUSTERING = (
    r"\r\n|[\p{M}\p{Cf}\x{0D4E}\x{0E33}\x{0EB3}\x{1100}-\x{11FF}\x{A960}-\x{A97F}\x{D7B0}-\x{D7FF}\x{FF9E}\x{FF9F}"
    r"\x{11000}-\x{11FFF}\x{1F1E6}-\x{1F1FF}\x{1F3FB}-\x{1F3FF}]|[^\p{L}\p{N}\p{P}\p{S}\p{Z}\p{Cc}\p{Co}]"
)


def bind_concat(name: str, args: Sequence[Expr]) -> Expr:
    if name == "concat_ws":
        converted(name, args, [TEXT])
    return Call(name, tuple(cast_all(args, TEXT)), TEXT)


def run_concat(call: Call, args: Sequence[Value]) -> pa.Array:
    return pc.binary_join_element_wise(*args, _NOTHING, null_handling="replace")


def run_concat_ws(call: Call, args: Sequence[Value]) -> pa.Array:
    # Arrow's own way to skip NULLs loses the rows that have nothing else.
    separator = args[0]
    joined = run_concat(call, [pc.binary_join_element_wise(_NOTHING, part, separator) for part in as_arrays(args)[1:]])
    if isinstance(separator, pa.Scalar) and not separator.is_valid:
        return pa.nulls(len(joined), TEXT)
    return null_where_any([separator], substring(joined, counts(pc.utf8_length(separator), len(joined)) + 1, FAR))


def run_repeat(call: Call, args: Sequence[Value]) -> pa.Array:
    text = subject(args)
    return null_where_any(args, _repeated(call.name, text, counts(args[1], len(text))))


def _repeated(name: str, text: pa.Array, times: Array) -> pa.Array:
    sizes = counts(pc.binary_length(text), len(text))
    times = np.where(sizes > 0, np.maximum(times, 0), 0)
    check_growth(name, (sizes * times.astype(np.float64)).sum())
    return pc.binary_repeat(text, pa.array(times))


def run_pad(call: Call, args: Sequence[Value]) -> pa.Array:
    text, width, filler = as_arrays(args)
    widths = np.maximum(counts(null_where_any(args, width), len(text)), 0)
    missing = np.maximum(widths - counts(pc.utf8_length(text), len(text)), 0)
    lengths = counts(pc.utf8_length(filler), len(text))
    if missing[lengths == 0].any():
        raise Error(f"{call.name.upper()} cannot pad with empty text")
    padding = substring(_repeated(call.name, filler, -(-missing // np.maximum(lengths, 1))), 1, missing)
    kept = substring(text, 1, widths)
    parts = (padding, kept) if call.name == "lpad" else (kept, padding)
    return null_where_any(args, run_concat(call, parts))


def run_replace(call: Call, args: Sequence[Value]) -> pa.Array:
    text = subject(args)
    inputs = (*buffers(text), *buffers(args[1]), *buffers(args[2]))
    offsets = empty(len(text) + 1, np.int64)
    kernels.replace_pieces(*inputs, offsets, np.empty(0, np.uint8))
    if replace_can_grow(call):
        check_growth(call.name, offsets[-1])
    data = empty(int(offsets[-1]), np.uint8)
    kernels.replace_pieces(*inputs, offsets, data)
    return null_where_any(args, from_buffers(offsets, data))


def replace_can_grow(call: Call) -> bool:
    _, old, new = call.args
    if not (isinstance(old, Literal) and isinstance(new, Literal)):
        return True
    return len(str(new.scalar).encode()) > len(str(old.scalar).encode())


def run_reverse(call: Call, args: Sequence[Value]) -> pa.Array:
    (text,) = args
    if pc.match_substring_regex(text.filter(pc.invert(pc.string_is_ascii(text))), _CLUSTERING).true_count:
        raise UnsupportedError("REVERSE of text with characters made of several code points is not supported")
    return pc.utf8_reverse(text)
