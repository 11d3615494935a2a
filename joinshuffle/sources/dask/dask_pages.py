"""Look for a page that no worker could hold, in the Parquet files that Dask's own reader is about to read for us."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_parquet import ParquetRead, parquet_read
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.common.redaction import without_credentials
from joinshuffle.errors import Error
from joinshuffle.sources.footer_checks import checked_footer
from joinshuffle.sources.page_limits import PageLimit, PageTooLarge, check_pages

_READS = ("ReadParquetFSSpec", "ReadParquetPyarrowFS", "FusedIO", "FusedParquetIO")
_FILES_PER_CHECK = 16


def page_checks(step: Step) -> list[Callable[[], Error | None]]:
    """Return calls for workers to make, each of which gives a refusal or None. Most frames need none."""
    if not any(map(_unbounded_fields, _reads(step))):
        return []
    return [
        partial(_refusal, read.filesystem, read.paths[start : start + _FILES_PER_CHECK], fields)
        for read in _reads(Step.of(step.collection.optimize(fuse=False)))  # Dask has now dropped what it will not read.
        if (fields := _unbounded_fields(read))
        for start in range(0, len(read.paths), _FILES_PER_CHECK)
    ]


def _reads(step: Step) -> Iterator[ParquetRead]:
    described = (parquet_read(below) for below in step.walk() if below.kind in _READS)
    return (read for read in described if not isinstance(read, str))


def _unbounded_fields(read: ParquetRead) -> set[str]:
    wanted = {*read.meta.columns, *read.index_fields}
    return {field.name for field in read.schema if field.name in wanted and not pa.types.is_primitive(field.type)}


def _refusal(filesystem: Any, paths: Sequence[str], fields: Collection[str]) -> Error | None:
    limit = PageLimit.for_task(alone=True)  # Dask keeps no budget, so only what it could never read is refused.
    for path in paths:
        try:
            _check_file(partial(filesystem.open, path, "rb", cache_type="none"), fields, limit)
        except PageTooLarge as problem:
            return Error(f"cannot read {without_credentials(path)}: {problem}")
        except (OSError, ValueError, pa.ArrowException):
            continue  # Dask's reader will say what is wrong with the file.
    return None


def _check_file(open_file: Callable[[], Any], fields: Collection[str], limit: PageLimit) -> None:
    with open_file() as stream:
        reader, hazards = checked_footer(stream)
    footer, encrypted = reader.metadata, hazards.encrypted
    leaves = [leaf for leaf, path in enumerate(reader.column_paths) if path[0] in fields and leaf not in encrypted]
    for group in range(footer.num_row_groups):
        check_pages(lambda: pa.PythonFile(open_file(), "r"), footer.row_group(group), leaves, limit)
