"""Read what a Parquet file's footer says about its columns, and which row groups that rules out."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.types import engine_type, is_bytes
from joinshuffle.sources.bounds import Bound, has_same_bounds, nanoseconds_in
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.files.read_ahead import Wanted, open_ranges
from joinshuffle.sources.footer_checks import Hazards, checked_footer
from joinshuffle.sources.page_limits import chunk_start
from joinshuffle.sources.parquet.field_mapping import Converter, MappedField, converter, positions_in
from joinshuffle.sources.parquet.parquet_annotations import annotated
from joinshuffle.sources.ranges import Range

TIME_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
_DICTIONARY_AND_PAGE_BYTES = 2 << 20
# These writers compared the bytes of decimals in the wrong order.
_MISORDERS_DECIMALS = re.compile(r"parquet-cpp(-arrow)? version [0-3]\.|parquet-mr(?! version (1\.\d\d|[2-9]))")


class Footer:
    """With a `mapping`, it has only the table's fields, under the table's names. Their types are the stored ones."""

    def __init__(
        self, stream: Any, mapping: Sequence[MappedField] | None = None, hazards: Hazards | None = None
    ) -> None:
        reader, self.hazards = checked_footer(stream, hazards)
        self.metadata: pq.FileMetaData = reader.metadata
        self.schema: pa.Schema = annotated(reader.schema_arrow, self.metadata)
        self.leaves: dict[str, list[int]] = {}  # the stored columns of each field; a nested one may have several
        for leaf, path in enumerate(reader.column_paths):
            self.leaves.setdefault(path[0], []).append(leaf)
        self.groups = [self.metadata.row_group(index) for index in range(self.metadata.num_row_groups)]
        self.starts = list(accumulate((group.num_rows for group in self.groups), initial=0))
        self.mapped: dict[str, MappedField] = {}
        self.defaults: dict[str, pa.Scalar] = {}  # the values of fields that the file lacks, unless they are NULL
        if mapping is not None:
            self._map(mapping, list(reader.schema_arrow))

    def _map(self, mapping: Sequence[MappedField], with_ids: Sequence[pa.Field]) -> None:
        stored = {}
        for wanted, at in zip(mapping, positions_in(with_ids, mapping), strict=True):
            if at is not None:
                stored[wanted.field.name], self.mapped[wanted.field.name] = self.schema.field(at), wanted
            elif wanted.identity.default is not None:
                self.defaults[wanted.field.name] = wanted.identity.default
        self.leaves = {name: self.leaves[field.name] for name, field in stored.items()}
        self.schema = pa.schema([field.with_name(name) for name, field in stored.items()])

    @property
    def rows(self) -> int:
        return self.starts[-1]

    def column(self, field: str) -> StoredColumn | None:
        return StoredColumn(self, field) if field in self.leaves else None

    def groups_within(self, groups: Iterable[int], ranges: Sequence[Range]) -> list[int]:
        """Return those of `groups` that may have a row inside all of `ranges`."""
        for wanted in ranges:
            column = self.column(wanted.field)
            groups = column.groups_within(groups, wanted) if column else []
        return list(groups)


def read_footer(location: Location, file: File, mapping: Sequence[MappedField] | None = None) -> Footer:
    with open_ranges(location, file) as stream:
        return Footer(stream, mapping)


class StoredColumn:
    """Describes one field of one file, from the footer. Its chunks are safe to ask pyarrow about."""

    def __init__(self, footer: Footer, field: str) -> None:
        self._footer = footer
        self.name = field
        self.leaves = footer.leaves[field]
        footer.hazards.check(field, self.leaves)
        self.kind = engine_type(footer.schema.field(field).type)
        self._mapped = footer.mapped.get(field)

    def converter(self) -> Converter | None:
        """Return a function that gives a nested column the table's fields, or None if a cast will do."""
        if self._mapped is None:
            return None
        convert = converter(self._footer.schema.field(self.name), self._mapped)  # It refuses a type that differs.
        return convert if self._mapped.children else None

    def byte_ranges(self, group: int, share: float) -> Iterator[Wanted]:
        """Yield the bytes that hold about that share of a row group, from its first row on."""
        for chunk in self.chunks(group):
            start = chunk_start(chunk)
            size = chunk.total_compressed_size
            yield Wanted(start, start + min(size, int(size * share) + _DICTIONARY_AND_PAGE_BYTES), group)

    def chunks(self, group: int) -> list[pq.ColumnChunkMetaData]:
        return list(map(self._footer.groups[group].column, self.leaves))

    def _chunk(self, group: int) -> pq.ColumnChunkMetaData:
        return self._footer.groups[group].column(self.leaves[0])

    def _statistics(self, group: int) -> pq.Statistics | None:
        """Return a row group's statistics, or None for a nested column, where they describe items and not rows."""
        if pa.types.is_nested(self.kind) or self.leaves[0] in self._footer.hazards.short_statistics:
            return None
        return self._chunk(group).statistics

    def encoded_bytes(self, group: int) -> int:
        return sum(chunk.total_uncompressed_size for chunk in self.chunks(group))

    def known_nulls(self, group: int) -> int:
        if pa.types.is_null(self.kind):
            return int(self._footer.groups[group].num_rows)
        statistics = self._statistics(group)
        return statistics.null_count if statistics is not None and statistics.has_null_count else 0

    @property
    def counts_nulls(self) -> bool:
        """Tell whether `known_nulls` is exact for every row group."""
        groups = (number for number, group in enumerate(self._footer.groups) if group.num_rows)
        is_required = self._stored.max_definition_level == 0
        return is_required or all(found is not None and found.has_null_count for found in map(self._statistics, groups))

    @property
    def is_categorical_text(self) -> bool:
        """Tell whether this is categorical text, which keeps its categories' order if read as a dictionary."""
        declared = self._footer.schema.field(self.name).type
        return pa.types.is_dictionary(declared) and self._stored.physical_type == "BYTE_ARRAY" and is_bytes(self.kind)

    def has_dictionary(self, group: int) -> bool:
        return any("DICTIONARY" in encoding for encoding in self._chunk(group).encodings)

    def is_repetitive_text(self, groups: Sequence[int]) -> bool:
        """Tell whether to read this as a dictionary: ten times faster if it is stored as one, ten times slower if not.

        A value that is written out takes four bytes for its length alone, so fewer than that means mostly codes.
        """
        if not is_bytes(self.kind) or self._stored.physical_type != "BYTE_ARRAY":
            return False
        if not any(map(self.has_dictionary, groups)):
            return False
        values = sum(self._footer.groups[group].num_rows - self.known_nulls(group) for group in groups)
        return bool(sum(map(self.encoded_bytes, groups)) < 4 * values)

    def extremes(self, group: int) -> tuple[Bound, Bound] | None:
        """Return a row group's lower and upper bound, or None if they are unknown.

        No value but NaN lies outside them. They need not occur, since writers shorten long text.
        """
        if self._decode is None or (found := self._statistics(group)) is None or not found.has_min_max:
            return None
        return self.bounds_of(found.min_raw, found.max_raw)

    def bounds_of(self, least: Any, greatest: Any) -> tuple[Bound, Bound] | None:
        """Convert two raw statistics, or return None if they cannot be relied on."""
        if self._decode is None:
            return None
        low, high = self._decode(least), self._decode(greatest)
        return (low, high) if low <= high else None  # Old writers let NaN into the statistics.

    def groups_within(self, groups: Iterable[int], wanted: Range) -> list[int]:
        groups = [group for group in groups if self.known_nulls(group) < self._footer.groups[group].num_rows]
        if not self._can_rule_out(wanted):
            return groups

        def may_match(group: int) -> bool:
            return (extremes := self.extremes(group)) is None or wanted.meets(*extremes)

        return list(filter(may_match, groups))

    def may_skip_pages(self, group: int, wanted: Range) -> bool:
        """Tell whether a row group has an index of its pages' bounds, and values outside the range."""
        if not self._can_rule_out(wanted) or not self._chunk(group).has_column_index:
            return False
        return (ends := self.extremes(group)) is not None and not all(wanted.meets(end, end) for end in ends)

    def _can_rule_out(self, wanted: Range) -> bool:
        """A range of floats with no upper end has NaN, which is above every number, and which statistics leave out."""
        high = wanted.bounds[1]
        has_nan = pa.types.is_floating(self.kind) and (high is None or math.isnan(high))
        return self._decode is not None and not has_nan

    @cached_property
    def _stored(self) -> pq.ColumnSchema:
        return self._footer.metadata.schema.column(self.leaves[0])

    @cached_property
    def _decode(self) -> Callable[[Any], Bound] | None:
        """Return a function from a raw statistic to a bound, or None if the statistics' order may not be ours."""
        kind, physical, logical = self.kind, self._stored.physical_type, self._stored.logical_type
        if self._mapped and not has_same_bounds(kind, engine_type(self._mapped.field.type)):
            return None
        if pa.types.is_unsigned_integer(kind):
            return lambda raw: raw % (1 << int(physical.removeprefix("INT")))
        if pa.types.is_decimal128(kind):
            if physical in ("INT32", "INT64"):
                return lambda raw: Decimal(f"{raw}e{-kind.scale}")
            if _MISORDERS_DECIMALS.match(self._footer.metadata.created_by or ""):
                return None
            return lambda raw: Decimal(f"{int.from_bytes(raw, 'big', signed=True)}e{-kind.scale}")
        if logical.type in ("TIMESTAMP", "TIME") and not pa.types.is_nested(kind):
            factor = nanoseconds_in(TIME_UNITS[json.loads(logical.to_json())["timeUnit"]])
            return None if pa.types.is_date(kind) else lambda raw: raw * factor
        if pa.types.is_duration(kind):
            return lambda raw: raw * nanoseconds_in(kind.unit)
        is_number = pa.types.is_signed_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind)
        is_float = pa.types.is_floating(kind) and physical in ("FLOAT", "DOUBLE")
        is_text = is_bytes(kind) and logical.type in ("NONE", "STRING", "ENUM", "JSON", "UUID")
        return (lambda raw: raw) if is_number or is_float or is_text else None
