"""Estimates for a column of a Parquet table."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from joinshuffle.columns.boundary import categories_of, to_plain
from joinshuffle.plan.source import ColumnStatistics
from joinshuffle.plan.types import is_bytes
from joinshuffle.sources.batching import OFFSET_BYTES, decoded_bytes, fixed_width
from joinshuffle.sources.bounds import distinct_between, scalar_of
from joinshuffle.sources.files import File, Location
from joinshuffle.sources.parquet_footer import Footer, StoredColumn
from joinshuffle.sources.parquet_split import GroupReader

_HEADS = 3  # row groups whose first rows are read
_HEAD_ROWS = 256

_Chunk = tuple[File, StoredColumn, int]  # a column in one row group


def column_statistics(
    location: Location, footers: Mapping[File, Footer], field: str, kind: pa.DataType
) -> ColumnStatistics:
    rows = sum(footer.rows for footer in footers.values())
    chunks: list[_Chunk] = []
    values = 0
    for file, footer in footers.items():
        if column := footer.column(field):
            for group, metadata in enumerate(footer.groups):
                if (count := metadata.num_rows - column.known_nulls(group)) > 0:
                    chunks.append((file, column, group))
                    values += count
    width = fixed_width(kind)
    if not chunks:
        return ColumnStatistics(OFFSET_BYTES if width is None else width, 0, 1.0 if rows else 0.0)
    low, high = _extremes(chunks, kind)
    if width is not None:
        return ColumnStatistics(width, distinct_between(low, high, values), 1 - values / rows, low, high)
    # A footer has only the encoded size, which for a dictionary says nothing of the values' lengths.
    spread = sorted({(len(chunks) - 1) * step // (_HEADS - 1) for step in range(_HEADS)})
    heads = [_head(location, footers, chunks[index]) for index in spread]
    seen_width = sum(map(decoded_bytes, heads)) / sum(map(len, heads))
    encoded_width = sum(column.encoded_bytes(group) for _, column, group in chunks) / rows
    distinct = _dictionary_size(heads, kind, len(chunks)) if is_bytes(kind) else None
    return ColumnStatistics(max(seen_width, encoded_width), distinct, 1 - values / rows, low, high)


def first_categories(location: Location, footers: Mapping[File, Footer], field: str) -> pa.Array | None:
    """Writers store a categorical's whole dictionary with each row group."""
    for file, footer in footers.items():
        for group, metadata in enumerate(footer.groups):
            if metadata.num_rows and (column := footer.column(field)):
                return categories_of([_head(location, footers, (file, column, group))])
    return None


def _extremes(chunks: Sequence[_Chunk], kind: pa.DataType) -> tuple[pa.Scalar | None, pa.Scalar | None]:
    lows, highs = [], []
    for _, column, group in chunks:
        if (extremes := column.extremes(group)) is None:
            return None, None
        lows.append(extremes[0])
        highs.append(extremes[1])
    return scalar_of(min(lows), kind), scalar_of(max(highs), kind)


def _head(location: Location, footers: Mapping[File, Footer], chunk: _Chunk) -> pa.Array:
    file, column, group = chunk
    footer = footers[file]
    with location.open(file) as stream:
        reader = GroupReader(stream, footer, {column.name}, [group])
        return next(reader.read(group, 0, min(_HEAD_ROWS, footer.groups[group].num_rows))).column(0)


def _dictionary_size(heads: Sequence[pa.Array], kind: pa.DataType, groups: int) -> float | None:
    """The first rows of a row group come with its whole dictionary. If those read mostly agree, so will the rest."""
    if not all(pa.types.is_dictionary(head.type) for head in heads):
        return None
    dictionaries = [to_plain(head.dictionary, kind) for head in heads]
    distinct = len(pa.concat_arrays(dictionaries).unique())
    return distinct if len(heads) == groups or distinct <= 1.5 * max(map(len, dictionaries)) else None
