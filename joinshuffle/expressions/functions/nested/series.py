"""Implements RANGE and GENERATE_SERIES as functions that give lists. Only the latter includes its end."""

from collections.abc import Sequence

import pyarrow as pa

from joinshuffle.columns.encodings import flags
from joinshuffle.columns.list_parts import list_array, rows_and_positions
from joinshuffle.errors import Error
from joinshuffle.expressions.casts.coercion import implicit_cast
from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.values.domains import is_instant, is_span
from joinshuffle.expressions.values.literals import is_text_literal, literal
from joinshuffle.expressions.values.progressions import Progressions
from joinshuffle.expressions.values.vectors import Value, as_arrays, wrong_types
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import BIGINT, INTERVAL, NULL, TIMESTAMP

NAMES = ("range", "generate_series")
_MOST_ITEMS = 1 << 25  # in the lists of one batch


def bind(name: str, args: Sequence[Expr]) -> Call:
    """Returns a call that has all three of a start, a stop and a step."""
    if not 1 <= len(args) <= 3:
        raise Error(f"Wrong number of arguments to {name.upper()}: it takes 1 to 3, not {len(args)}")
    if not any(is_instant(arg.type) or is_span(arg.type) for arg in args):
        given = converted(name, args, (BIGINT,) * 3)
        start, stop = given[:2] if len(given) > 1 else (literal(0, BIGINT), given[0])
        return Call(name, (start, stop, given[2] if len(given) > 2 else literal(1, BIGINT)), pa.large_list(BIGINT))
    tests = (is_instant, is_instant, is_span)
    if len(args) < 3 or not all(
        test(arg.type) or arg.type == NULL or is_text_literal(arg) for test, arg in zip(tests, args, strict=True)
    ):
        raise Error(f"{wrong_types(name, args)}: it takes integers, or two dates or timestamps and an INTERVAL")
    kind = pa.timestamp("us", "UTC") if any(getattr(arg.type, "tz", None) for arg in args) else TIMESTAMP
    return Call(name, tuple(map(implicit_cast, args, (kind, kind, INTERVAL))), pa.large_list(kind))


def progressions(name: str, arrays: Sequence[pa.Array]) -> Progressions:
    """Returns the series that the arguments of a bound call describe."""
    return Progressions.of(*arrays, includes_stop=name == "generate_series")


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    arrays = as_arrays(args)
    series = progressions(call.name, arrays)
    if series.lengths.sum(dtype=float) > _MOST_ITEMS:
        raise Error(
            f"{call.name.upper()} would make lists of more than {_MOST_ITEMS:,} items from one batch of rows: "
            "put it in FROM or directly inside UNNEST, where it may have any length"
        )
    start, stop, step = (flags(array.is_valid()) for array in arrays)
    return list_array(series.lengths, series.at(*rows_and_positions(series.lengths)), start & stop & step)
