"""Implements the functions that find or cut out parts of text. Positions count code points, from 1."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import flags
from joinshuffle.expressions.functions.textual.text_buffers import (
    FAR,
    buffers,
    counts,
    from_ranges,
    new_ranges,
    subject,
)
from joinshuffle.expressions.values.vectors import Value, null_where_any
from joinshuffle.kernels import utf8 as kernels
from joinshuffle.kernels.compiler import Array, empty, full
from joinshuffle.plan.expressions import Call
from joinshuffle.plan.types import INTEGER, TEXT

# These are Unicode's space separators. Tabs and line breaks are not among them.
_SPACES = pa.scalar(" \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B))), TEXT)


def substring(text: pa.Array, positions: Array | int, lengths: Array | int) -> pa.Array:
    """Returns a substring of each row, and never NULL: the caller restores NULLs.

    A negative position counts from the end, and a negative length reaches backwards.
    """
    positions, lengths = (full(len(text), n, np.int64) if isinstance(n, int) else n for n in (positions, lengths))
    ranges = new_ranges(len(text))
    kernels.locate_substrings(*buffers(text), positions, lengths, *ranges)
    return from_ranges(text, *ranges)


def run_substring(call: Call, args: Sequence[Value]) -> pa.Array:
    text = subject(args)
    lengths = counts(args[2], len(text)) if len(args) == 3 else 2 * FAR
    return null_where_any(args, substring(text, counts(args[1], len(text)), lengths))


def run_left(call: Call, args: Sequence[Value]) -> pa.Array:
    text = subject(args)
    count = counts(args[1], len(text))
    return null_where_any(args, substring(text, np.where(count < 0, count, 1), np.where(count < 0, -FAR, count)))


def run_right(call: Call, args: Sequence[Value]) -> pa.Array:
    text = subject(args)
    count = counts(args[1], len(text))
    return null_where_any(args, substring(text, (count < 0) - count, np.where(count < 0, FAR, count)))


def run_trim(call: Call, args: Sequence[Value]) -> pa.Array:
    text = subject(args)
    unwanted = buffers(args[1] if len(args) == 2 else _SPACES)
    ranges = new_ranges(len(text))
    kernels.locate_trimmed(*buffers(text), *unwanted, call.name != "rtrim", call.name != "ltrim", *ranges)
    return null_where_any(args, from_ranges(text, *ranges))


def run_split_part(call: Call, args: Sequence[Value]) -> pa.Array:
    text = subject(args)
    ranges = new_ranges(len(text))
    kernels.locate_fields(*buffers(text), *buffers(args[1]), counts(args[2], len(text)), *ranges)
    return null_where_any(args, from_ranges(text, *ranges))


def run_ascii(call: Call, args: Sequence[Value]) -> pa.Array:
    initials = substring(args[0].fill_null(""), 1, 1)
    initials.validate(full=True)
    points = np.frombuffer(buffers(initials)[1].tobytes().decode().encode("utf-32-le"), "<i4")
    codes = full(len(initials), 0, np.int32)
    codes[flags(pc.not_equal(initials, ""))] = points
    return null_where_any(args, pa.array(codes, INTEGER))


def run_strpos(call: Call, args: Sequence[Value]) -> pa.Array:
    text = subject(args)
    positions = empty(len(text), np.int64)
    kernels.find_positions(*buffers(text), *buffers(args[1]), positions)
    return null_where_any(args, pa.array(positions))


def run_contains(call: Call, args: Sequence[Value]) -> pa.Array:
    return pc.greater(run_strpos(call, args), 0)


def run_has_affix(call: Call, args: Sequence[Value]) -> pa.Array:
    text, affix = subject(args), args[1]
    at_start = call.name == "starts_with"
    if isinstance(affix, pa.Scalar):
        return (pc.starts_with if at_start else pc.ends_with)(text, affix.as_py())
    length = counts(pc.utf8_length(affix), len(text))
    return null_where_any(args, pc.equal(substring(text, 1 if at_start else -length, length), affix))
