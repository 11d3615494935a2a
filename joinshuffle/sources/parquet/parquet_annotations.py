"""Restore the logical types of a Parquet file that Arrow reads as their bare storage."""

import json
import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.plan.types import (
    BSON_NAME,
    GEOMETRY_NAME,
    INTERVAL,
    UTC_TIME_NAME,
    VARIANT_NAME,
    engine_type,
    is_bytes,
    tag_of,
    tagged,
)

# These writers marked every time of day as a time in UTC.
_KNOWS_NO_LOCAL_TIME = re.compile(r"parquet-cpp(-arrow)? version (1?\d|2[01])\.")


def annotated(schema: pa.Schema, metadata: pq.FileMetaData) -> pa.Schema:
    """Return Arrow's schema of the file, with the logical types put back at any depth."""
    geometries, leaf = _geoparquet_columns(metadata), -1

    def visit(field: pa.Field) -> pa.Field:
        nonlocal leaf
        kind = field.type
        is_known = isinstance(kind, pa.BaseExtensionType) or tag_of(field)
        layout = getattr(kind, "storage_type", kind)
        if layout.num_fields:
            rebuilt = field.with_type(_with_children(layout, visit))
            if is_known:
                return field
            return tagged(rebuilt, VARIANT_NAME) if _is_variant(field, metadata) else rebuilt
        leaf += 1
        may_hide_one = pa.types.is_time(kind) or is_bytes(engine_type(kind))
        return _leaf(field, metadata, leaf) if may_hide_one and not is_known else field

    fields = [visit(field) for field in schema]
    return pa.schema([_geometry(f, geometries[f.name]) if f.name in geometries else f for f in fields])


def _with_children(kind: pa.DataType, convert: Callable[[pa.Field], pa.Field]) -> pa.DataType:
    old = [kind.key_field, kind.item_field] if pa.types.is_map(kind) else list(map(kind.field, range(kind.num_fields)))
    new = list(map(convert, old))
    if all(ours.equals(theirs, check_metadata=True) for ours, theirs in zip(old, new, strict=True)):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(new)
    return pa.map_(*new) if pa.types.is_map(kind) else pa.list_(*new)


def _leaf(field: pa.Field, metadata: pq.FileMetaData, leaf: int) -> pa.Field:
    annotation = json.loads(metadata.schema.column(leaf).logical_type.to_json())
    match annotation["Type"]:
        case "Interval":
            return field.with_type(INTERVAL)
        case "Enum":
            return field.with_type(pa.string())
        case "UUID":
            return field.with_type(pa.uuid())
        case "JSON":
            return field.with_type(pa.json_())
        case "BSON":
            return tagged(field, BSON_NAME)
        case "Geometry":
            return _geometry(field, annotation)
        case "Geography":
            return _geometry(field, annotation | {"edges": annotation.get("algorithm", "spherical")})
        case "Time" if annotation["isAdjustedToUTC"] and not _KNOWS_NO_LOCAL_TIME.match(metadata.created_by or ""):
            return tagged(field, UTC_TIME_NAME)
    return field


def _is_variant(field: pa.Field, metadata: pq.FileMetaData) -> bool:
    """Tell whether a field is a VARIANT. pyarrow shows a group's annotation only in the text of the schema."""
    has_its_shape = pa.types.is_struct(field.type) and field.type.get_field_index("metadata") >= 0
    return has_its_shape and f" {field.name} (Variant" in str(metadata.schema)


def _geoparquet_columns(metadata: pq.FileMetaData) -> dict[str, dict[str, Any]]:
    """Return the WKB columns that GeoParquet metadata names. Other programs may use its key for something else."""
    try:
        columns = json.loads((metadata.metadata or {})[b"geo"])["columns"]
        return {name: column for name, column in columns.items() if column["encoding"] == "WKB"}
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}


def _geometry(field: pa.Field, description: dict[str, Any]) -> pa.Field:
    if isinstance(field.type, pa.BaseExtensionType) or tag_of(field):
        return field
    parameters = {key: description[key] for key in ("crs", "edges") if description.get(key) not in (None, "planar")}
    return tagged(field, GEOMETRY_NAME, json.dumps(parameters))
