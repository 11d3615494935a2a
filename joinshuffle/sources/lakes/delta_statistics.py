"""Turn the statistics in a Delta log into bounds that hold. Its writers round some and cut others short."""

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.plan.types import BIGINT, BLOB, INTEGER, TEXT, engine_type
from joinshuffle.sources.bounds import Bound, nanoseconds_in
from joinshuffle.sources.lakes.snapshot import Summary

_EXACT_DIGITS = 15  # Some writers pass a decimal through a double.
_TIE_BREAKERS = "\x7f\ufffd\U0010ffff"  # Spark ends a text that it has cut with one of these, which may be too low.


def summaries(actions: pa.Table, name: str) -> list[Summary]:
    """Return a summary for each of the log's files, of the column that it knows by that name."""
    lows, highs, nulls = (_statistic(actions, kind, name) for kind in ("min", "max", "null_count"))
    counts = nulls.to_pylist() if pa.types.is_integer(nulls.type) else [None] * len(nulls)
    return [
        Summary(None if low is None or high is None or low > high else (low, high), count)
        for low, high, count in zip(_bounds(lows, is_upper=False), _bounds(highs, is_upper=True), counts, strict=True)
    ]


def _statistic(actions: pa.Table, kind: str, name: str) -> pa.ChunkedArray:
    if kind in actions.schema.names and (at := actions[kind].type.get_field_index(name)) >= 0:
        return pc.struct_field(actions[kind], [at])
    return pa.chunked_array([pa.nulls(actions.num_rows)])


def _bounds(values: pa.ChunkedArray, is_upper: bool) -> list[Bound | None]:
    """Floats give none: the log leaves NaN out, and a float's digits mean another value once it is widened."""
    kind = engine_type(values.type)
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.precision <= _EXACT_DIGITS):
        return list(values.to_pylist())
    if pa.types.is_date(kind):
        return list(values.cast(INTEGER).to_pylist())
    if pa.types.is_timestamp(kind):  # They are cut to milliseconds, toward 1970 or away from it.
        factor, margin = nanoseconds_in(kind.unit), nanoseconds_in("ms") * (1 if is_upper else -1)
        return [None if ticks is None else ticks * factor + margin for ticks in values.cast(BIGINT).to_pylist()]
    if kind == TEXT and is_upper:  # It may be only the start of the greatest text, and no text has this byte.
        starts = pc.utf8_rtrim(values, _TIE_BREAKERS).cast(BLOB).to_pylist()
        return [None if start is None else start + b"\xff" for start in starts]
    return list(values.cast(BLOB).to_pylist()) if kind == TEXT else [None] * len(values)
