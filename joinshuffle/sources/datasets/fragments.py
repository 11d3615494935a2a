"""Read parts of a Dataset's files."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import FileSystem

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch, coalesced
from joinshuffle.common.redaction import redacted_message, without_credentials
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import DATE, TEXT, engine_type
from joinshuffle.sources.batching import engine_batches
from joinshuffle.sources.files.location import SHARED_PATHS
from joinshuffle.sources.footer_checks import Hazards
from joinshuffle.sources.page_limits import PageLimit, check_pages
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
    hazards: Hazards = Hazards()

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
            for chunk in self.chunks(list(dict.fromkeys(name for _, name in fields)), PageLimit.for_task(), ranges)
            for batch in engine_batches({column: chunk.column(name) for column, name in fields}, chunk.num_rows)
        )

    def chunks(self, names: Sequence[str], limit: PageLimit, ranges: Sequence[Range] = ()) -> Iterator[pa.RecordBatch]:
        # A name with a dot in it would otherwise be taken for a struct's field.
        options: dict[str, Any] = {"columns": {name: ds.field(name) for name in names}}
        read = [*names, *(wanted.field for wanted in ranges)]
        for part in self.parts:
            with reporting(without_credentials(part.origin.path)):
                for fragment in part.fragments():
                    options["filter"] = functools.reduce(operator.and_, self._tests(fragment, ranges), self.condition)
                    options["batch_size"] = self._batch_rows(fragment, part.hazards, read, options["filter"], limit)
                    yield from fragment.to_batches(self.schema, batch_readahead=1, use_threads=False, **options)

    def _batch_rows(
        self, fragment: ds.FileFragment, hazards: Hazards, names: Sequence[str], test: ds.Expression, limit: PageLimit
    ) -> int:
        """Return how many rows to decode at once, or raise if a page of this row group is too large."""
        if not isinstance(fragment, ds.ParquetFileFragment):
            return BATCH_ROWS
        # pyarrow also reads the columns of the Dataset's own filter, and names them only in the filter's text.
        read = {
            *names,
            *(name for name in self.schema.names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", str(self.condition))),
        }
        stored, nested = fragment.metadata.schema, tuple(f"{name}." for name in read)
        paths = (stored.column(leaf).path for leaf in range(len(stored)))
        leaves = [leaf for leaf, path in enumerate(paths) if path in read or path.startswith(nested)]
        for leaf in leaves:
            hazards.check(path := stored.column(leaf).path, [leaf])
            if leaf in hazards.short_statistics:
                raise ValueError(f"pyarrow cannot read {path!r}, whose statistics are cut short. Register the path.")
        rows = BATCH_ROWS
        for found in fragment.subset(test, self.schema).row_groups:
            group = fragment.metadata.row_group(found.id)
            check_pages(functools.partial(fragment.filesystem.open_input_file, fragment.path), group, leaves, limit)
            nbytes = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
            rows = min(rows, max(BATCH_BYTES * group.num_rows // max(nbytes, 1), 1))
        return rows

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
