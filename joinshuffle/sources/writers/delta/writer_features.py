"""Refuse a Delta table that asks something of its writers which we do not do. Delta's PROTOCOL.md lists the demands."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from joinshuffle.sources.writers.delta.written_types import Json

_LATEST_VERSION = 7
_IDENTITY_VERSION = 6
# These demand nothing of a write that adds and removes whole files, or nothing while the table does not use them.
# A change data feed needs no files of its own for such a write, since its readers then go by the data files.
_HARMLESS = {
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_CONSTRAINT = "delta.constraints."
_COLUMN_FEATURES = {
    "delta.invariants": "invariants",
    "delta.generationExpression": "generatedColumns",
    "delta.identity.": "identityColumns",
    "__CHAR_VARCHAR_TYPE_STRING": "length limits",
}


def unmet_demands(version: int, features: Collection[str], properties: Mapping[str, str], schema: Json) -> list[str]:
    """Names the features that a table of this writer version has in use, and that we do not implement."""
    found = [f"writer version {version}"] if version > _LATEST_VERSION else []
    found += (
        f"checkConstraints ({key.removeprefix(_CONSTRAINT)})" for key in properties if key.startswith(_CONSTRAINT)
    )
    if properties.get("delta.columnMapping.mode", "none").lower() != "none":
        found.append("columnMapping")
    for field in nested_fields(schema):
        found += (
            f"{feature} (column {field['name']})"
            for prefix, feature in _COLUMN_FEATURES.items()
            if any(key.startswith(prefix) for key in field.get("metadata") or ())
        )
    listed = {*features, *(["identityColumns"] if version == _IDENTITY_VERSION else [])}
    return [*found, *sorted(listed - _HARMLESS - {text.split()[0] for text in found})]


def nested_fields(kind: Json) -> Iterator[Json]:
    return (field for inner in nested_types(kind) if isinstance(inner, dict) for field in inner.get("fields", ()))


def nested_types(kind: Json) -> Iterator[Json]:
    yield kind
    if isinstance(kind, dict):
        fields = [field["type"] for field in kind.get("fields", ())]
        for inner in (*fields, *(kind[key] for key in ("elementType", "keyType", "valueType") if key in kind)):
            yield from nested_types(inner)
