"""A query's result in types that Arrow can write to Parquet and read back."""

from dataclasses import replace

import pyarrow as pa

from joinshuffle.errors import UnsupportedError
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import Query
from joinshuffle.plan.types import INTERVAL, stored


def for_parquet(query: Query) -> Query:
    return replace(query, outputs=tuple((name, _writable(name, column)) for name, column in query.outputs))


def _writable(name: str, column: Column) -> Column:
    if _holds_interval(stored(column.type)):
        raise UnsupportedError(
            f'Column "{name}" holds an INTERVAL, which Arrow cannot write to Parquet. '
            "Write CAST(... AS VARCHAR) of it, or leave it out."
        )
    # Arrow fails on a dictionary of an extension type, or writes a file that it cannot open.
    is_coded = column.declared is not None and pa.types.is_dictionary(column.declared)
    return (
        replace(column, declared=None, categories=None) if is_coded and column.type != stored(column.type) else column
    )


def _holds_interval(kind: pa.DataType) -> bool:
    return kind == INTERVAL or any(_holds_interval(kind.field(index).type) for index in range(kind.num_fields))
