"""Estimate the statistics of a column of a Parquet table."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate

import pyarrow as pa

from joinshuffle.columns.boundary import categories_of, to_plain
from joinshuffle.plan.source import ColumnStatistics
from joinshuffle.plan.types import is_bytes, is_ordered
from joinshuffle.sources.batching import OFFSET_BYTES, decoded_bytes, fixed_width
from joinshuffle.sources.bounds import Bound, distinct_between, scalar_of
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.files.read_ahead import open_ranges
from joinshuffle.sources.page_limits import PageLimit, PageTooLarge
from joinshuffle.sources.parquet.group_reader import GroupReader
from joinshuffle.sources.parquet.parquet_footer import Footer, StoredColumn
from joinshuffle.sources.sampling import unless_unreadable

_HEADS = 3  # row groups whose first rows are read
_HEAD_ROWS = 256
_STEPS = 32
_CHUNKS_AT_ONCE = 16

_Chunk = tuple[File, StoredColumn, int]  # a column in one row group
Span = tuple[Bound, Bound, int]  # its least and greatest value, and how many values it has


def column_statistics(
    location: Location, footers: Mapping[File, Footer], field: str, kind: pa.DataType
) -> ColumnStatistics:
    rows = sum(footer.rows for footer in footers.values())
    chunks: list[_Chunk] = []
    counts = []
    for file, footer in footers.items():
        if column := footer.column(field):
            for group, metadata in enumerate(footer.groups):
                if (count := metadata.num_rows - column.known_nulls(group)) > 0:
                    chunks.append((file, column, group))
                    counts.append(count)
    values = sum(counts)
    width = fixed_width(kind)
    if not chunks:
        return ColumnStatistics(OFFSET_BYTES if width is None else width, 0, 1.0 if rows else 0.0)
    spans = _spans(chunks, counts)
    low = scalar_of(spans[0][0], kind) if spans else None
    high = scalar_of(max(span[1] for span in spans), kind) if spans else None
    steps = steps_of(spans, kind)
    if width is not None:
        return ColumnStatistics(width, distinct_between(low, high, values), 1 - values / rows, low, high, steps)
    # A footer has only the encoded size, which for a dictionary says nothing of the values' lengths.
    spread = sorted({(len(chunks) - 1) * step // (_HEADS - 1) for step in range(_HEADS)})
    heads = unless_unreadable(lambda: location.map(partial(_head, location, footers), [chunks[at] for at in spread]))
    seen_width = sum(map(decoded_bytes, heads)) / max(sum(map(len, heads)), 1) if heads else 0
    encoded_width = sum(column.encoded_bytes(group) for _, column, group in chunks) / rows
    distinct = _dictionary_size(heads, kind, len(chunks)) if heads and is_bytes(kind) else None
    return ColumnStatistics(max(seen_width, encoded_width), distinct, 1 - values / rows, low, high, steps)


def stored_categories(location: Location, footers: Mapping[File, Footer], field: str, ordered: bool) -> pa.Array | None:
    """Return a column's categories, from the whole dictionary that writers store with each row group.

    An order holds only if all row groups agree on it.
    """
    chunks = [
        (file, column, group)
        for file, footer in footers.items()
        if (column := footer.column(field))
        for group, metadata in enumerate(footer.groups)
        if metadata.num_rows
    ]
    if not ordered:
        return categories_of([_head(location, footers, chunk) for chunk in chunks[:1]])
    chunks = [
        (file, column, group)
        for file, column, group in chunks
        if column.known_nulls(group) < footers[file].groups[group].num_rows
    ] or chunks[:1]
    if not all(
        is_ordered(footers[file].schema.field(field).type) and column.has_dictionary(group)
        for file, column, group in chunks
    ):
        return None
    distinct: list[pa.Array] = []
    for first in range(0, len(chunks), _CHUNKS_AT_ONCE):
        for head in location.map(partial(_head, location, footers), chunks[first : first + _CHUNKS_AT_ONCE]):
            if not pa.types.is_dictionary(head.type):
                return None
            if not distinct or not head.dictionary.equals(distinct[-1].dictionary):
                distinct.append(pa.DictionaryArray.from_arrays(head.indices, head.dictionary, ordered=True))
    return categories_of(distinct)


def _spans(chunks: Sequence[_Chunk], counts: Sequence[int]) -> list[Span]:
    """Return the row groups' spans in ascending order, or an empty list unless every row group has one."""
    spans = []
    for (_, column, group), count in zip(chunks, counts, strict=True):
        if (extremes := column.extremes(group)) is None:
            return []
        spans.append((*extremes, count))
    return sorted(spans)


def steps_of(spans: Sequence[Span], kind: pa.DataType) -> tuple[tuple[pa.Scalar, float], ...]:
    """Return a histogram made of the row groups' spans, or nothing if they mostly overlap."""
    middle = len(spans) // 2
    if not middle or 2 * sum(high <= spans[middle][0] for _, high, _ in spans[:middle]) <= middle:
        return ()
    below = list(accumulate((count for _, _, count in spans), initial=0))
    chosen = range(0, len(spans), -(-len(spans) // _STEPS))
    steps = [(scalar_of(spans[index][0], kind), below[index] / below[-1]) for index in chosen]
    return tuple((value, share) for value, share in steps if value is not None)


def _head(location: Location, footers: Mapping[File, Footer], chunk: _Chunk) -> pa.Array:
    """Return the first values of a chunk, or none if its pages are too large to be read for planning."""
    file, column, group = chunk
    footer = footers[file]
    rows = min(_HEAD_ROWS, footer.groups[group].num_rows)
    with open_ranges(location, file) as stream:
        reader = GroupReader(stream, footer, {column.name}, {group: rows}, PageLimit.for_planning())
        try:
            return next(reader.read(group, 0, rows)).column(0)
        except PageTooLarge:
            return pa.nulls(0)


def _dictionary_size(heads: Sequence[pa.Array], kind: pa.DataType, groups: int) -> float | None:
    """Estimate the distinct values from the dictionaries of a few row groups, or return None if they differ much.

    The first rows of a row group come with its whole dictionary. If those read mostly agree, so will the rest.
    """
    if not all(pa.types.is_dictionary(head.type) for head in heads):
        return None
    dictionaries = [to_plain(head.dictionary, kind) for head in heads]
    distinct = len(pa.concat_arrays(dictionaries).unique())
    return distinct if len(heads) == groups or distinct <= 1.5 * max(map(len, dictionaries)) else None
