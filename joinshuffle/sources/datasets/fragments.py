"""Read parts of a Dataset's files."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import FileSystem

from joinshuffle.columns.batch import BATCH_ROWS, Batch, coalesced
from joinshuffle.common.redaction import redacted_message, without_credentials
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import DATE, TEXT, engine_type
from joinshuffle.sources.batching import engine_batches
from joinshuffle.sources.files.location import SHARED_PATHS
from joinshuffle.sources.ranges import Range


@contextmanager
def reporting(subject: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Error(f"cannot read {subject}: a file is gone, or a worker cannot see it. {SHARED_PATHS}") from None
    except (OSError, ValueError, pa.ArrowException) as problem:
        raise Error(f"cannot read {subject}: {redacted_message(problem, ())}") from None


class Origin(NamedTuple):
    """A fragment is made of this. It travels in the fragment's place, since pickling that would open the file."""

    format: ds.FileFormat
    path: str
    filesystem: FileSystem
    partition: ds.Expression


class Part(NamedTuple):
    """A part is a whole file, or some row groups of a Parquet file that had `file_rows` when it was registered."""

    origin: Origin
    groups: Sequence[int] | None = None
    file_rows: int = 0

    def fragments(self) -> Iterator[ds.FileFragment]:
        """Yield a fragment for each row group, since pyarrow buffers all of a fragment's bytes."""
        fragment = self.origin.format.make_fragment(*self.origin[1:])
        if self.groups is None:
            yield fragment
            return
        if (footer := fragment.metadata).num_rows != self.file_rows or footer.num_row_groups <= self.groups[-1]:
            raise ValueError("it has changed since the Dataset was registered")
        for group in self.groups:
            yield fragment.subset(row_group_ids=[group])


@dataclass(frozen=True)
class DatasetSplit:
    schema: pa.Schema
    condition: ds.Expression  # the Dataset's own filter
    parts: Sequence[Part]

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        return coalesced(
            batch
            for chunk in self.chunks(list(dict.fromkeys(name for _, name in fields)), ranges)
            for batch in engine_batches({column: chunk.column(name) for column, name in fields}, chunk.num_rows)
        )

    def chunks(self, names: Sequence[str], ranges: Sequence[Range] = ()) -> Iterator[pa.RecordBatch]:
        # A name with a dot in it would otherwise be taken for a struct's field.
        options = {"columns": {name: ds.field(name) for name in names}, "batch_size": BATCH_ROWS}
        for part in self.parts:
            with reporting(without_credentials(part.origin.path)):
                for fragment in part.fragments():
                    options["filter"] = functools.reduce(operator.and_, self._tests(fragment, ranges), self.condition)
                    yield from fragment.to_batches(self.schema, batch_readahead=1, use_threads=False, **options)

    def _tests(self, fragment: ds.FileFragment, ranges: Sequence[Range]) -> Iterator[ds.Expression]:
        """pyarrow tests a file's own values, so a column that the Dataset casts is not tested."""
        for wanted in ranges:
            declared, stored = self.schema.field(wanted.field).type, fragment.physical_schema
            if wanted.field not in stored.names or stored.field(wanted.field).type == declared:
                yield from _comparisons(wanted, declared)


def _comparisons(wanted: Range, declared: pa.DataType) -> Iterator[ds.Expression]:
    """Yield the tests by which pyarrow may skip rows, for the types that it orders as SQL does."""
    kind = engine_type(declared)
    is_plain = not isinstance(declared, pa.BaseExtensionType) and not pa.types.is_string_view(declared)
    if is_plain and (pa.types.is_signed_integer(kind) or pa.types.is_timestamp(kind) or kind in (DATE, TEXT)):
        for compare, end in (operator.ge, wanted.low), (operator.le, wanted.high):
            if end is not None and end.is_valid and end.type == kind:
                yield compare(ds.field(wanted.field), end)
