"""Turn Iceberg's statistics into bounds, and a range of a column into one of the partition values made from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pyiceberg import transforms, types
from pyiceberg.conversions import from_bytes
from pyiceberg.partitioning import PartitionSpec

from joinshuffle.sources.bounds import Bound
from joinshuffle.sources.ranges import Range

_MICROSECONDS = (types.TimestampType, types.TimestamptzType)
_NANOSECONDS = (types.TimestampNanoType, types.TimestamptzNanoType)
_WHOLE = (types.IntegerType, types.LongType, types.DateType)
_TIMESTAMP_BYTES = 8


def bound_of_bytes(kind: types.IcebergType, raw: bytes | None) -> Bound | None:
    """Floats give none, since their bounds leave NaN out. Writers disagree on the order of UUIDs."""
    if raw is None or isinstance(kind, types.StringType | types.BinaryType):
        return raw
    if isinstance(kind, (*_WHOLE, types.DecimalType)):
        return from_bytes(kind, raw)
    if isinstance(kind, (*_MICROSECONDS, *_NANOSECONDS)) and len(raw) == _TIMESTAMP_BYTES:  # It may have been a date.
        return int.from_bytes(raw, "little", signed=True) * _nanoseconds_in(kind)
    return None


def _nanoseconds_in(kind: types.IcebergType) -> int:
    return 1000 if isinstance(kind, _MICROSECONDS) else 1


class PartitionRange(NamedTuple):
    """A row that is wanted has a value between these bounds for one field of a partition spec."""

    position: int
    field_id: int
    kind: types.IcebergType
    low: Any
    high: Any

    def meets(self, least: Any, greatest: Any) -> bool:
        return not ((self.low is not None and greatest < self.low) or (self.high is not None and least > self.high))

    def meets_manifest(self, bounds: Sequence[tuple[bytes | None, bytes | None]]) -> bool:
        low, high = bounds[self.position] if self.position < len(bounds) else (None, None)
        if low is None or high is None:
            return True
        # A text's bytes compare as the text does, even if they were cut inside a character.
        return self.meets(*(end if isinstance(self.kind, types.StringType) else _whole(end) for end in (low, high)))

    def meets_partition(self, partition: Mapping[int, Any]) -> bool:
        value = partition.get(self.field_id)
        value = value.encode() if isinstance(value, str) else value
        return value is None or self.meets(value, value)


def _whole(raw: bytes) -> int:
    return int.from_bytes(raw, "little", signed=True)


def partition_ranges(spec: PartitionSpec, column: types.NestedField, wanted: Range) -> Iterator[PartitionRange]:
    kind = column.field_type
    if not isinstance(kind, (*_WHOLE, *_MICROSECONDS, *_NANOSECONDS, types.StringType)):
        return
    low, high = (_value_of(kind, bound) for bound in wanted.bounds)
    for position, field in enumerate(spec.fields):
        transform = field.transform
        is_bucket = isinstance(transform, transforms.BucketTransform) and low is not None and low == high
        if field.source_id == column.field_id and (transform.preserves_order or is_bucket):
            with suppress(OverflowError, ValueError):  # pyiceberg cannot transform the years after 9999.
                least, greatest = (None if end is None else transform.transform(kind)(end) for end in (low, high))
                # Early writers put some times before 1970 one partition too high.
                if isinstance(transform, transforms.TimeTransform) and greatest is not None and greatest < 0:
                    greatest += 1
                ends = (end.encode() if isinstance(end, str) else end for end in (least, greatest))
                yield PartitionRange(position, field.field_id, transform.result_type(kind), *ends)


def _value_of(kind: types.IcebergType, bound: Bound | None) -> Any:
    if isinstance(bound, bytes):
        return bound.decode()
    return None if bound is None else bound // _nanoseconds_in(kind)
