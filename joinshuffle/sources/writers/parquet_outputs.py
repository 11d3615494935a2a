"""Give a query's result types that Arrow can write to Parquet and read back."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.columns.batch import null_batch
from joinshuffle.columns.boundary import to_table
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
    declared, undeclared = column.declared, replace(column, declared=None, categories=None)
    if declared is None or declared == column.type:
        return column
    choices = [column]
    if pa.types.is_dictionary(declared):
        if column.type != stored(column.type):
            return undeclared  # Arrow fails on a dictionary of an extension type, or writes a file that it cannot open.
        choices.append(replace(column, declared=pa.dictionary(declared.index_type, column.type, declared.ordered)))
    return next(filter(_is_writable, choices), undeclared)


def _is_writable(column: Column) -> bool:
    """Tells whether Arrow can write the column and read it back.

    It tries that with a NULL, since each version of Arrow lacks some layouts, such as run ends or views.
    """
    file = pa.BufferOutputStream()
    try:
        pq.write_table(to_table(null_batch([column], 1), [("trial", column)]), file)
        pq.ParquetFile(file.getvalue()).read(use_threads=False)
    except pa.ArrowException:
        return False
    return True


def _holds_interval(kind: pa.DataType) -> bool:
    return kind == INTERVAL or any(_holds_interval(kind.field(index).type) for index in range(kind.num_fields))
