"""Write and read the file of a saved profile. `docs/profile-files.md` describes the format.

Every later release must open these files. To change `_FILE`, raise `_VERSION`, convert the older versions in
`read_profile` before they are checked, and add a sample to `tests/explain/saved_profiles/`.
"""

import json
import os
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joinshuffle.common.redaction import redacted, without_credentials
from joinshuffle.errors import Error
from joinshuffle.explain.profile_record import Record
from joinshuffle.version import __version__

_FORMAT, _VERSION = "joinshuffle profile", 1
_LARGEST_NUMBER = 1e308


@dataclass(frozen=True)
class _OrNull:
    shape: Any


# A shape is a type, a list with the shape of its items, or a dict with the shape of each field.
_OPERATOR = {
    "label": str,
    "depth": int,
    "estimated_rows": _OrNull(int),
    "rows": int,
    "seconds": float,
    "compile_seconds": float,
    "peak_bytes": int,
    "exchanged_bytes": int,
    "spilled_bytes": int,
    "mode": str,
    "spill_depth": int,
    "removed_rows": int,
    "skew": float,
    "changes": [str],
}
_JOIN = {
    "type": str,
    "strategy": str,
    "algorithm": str,
    "build_tables": [str],
    "build_rows": int,
    "probe_rows": int,
    "unmatched_probe_rows": _OrNull(int),
    "multiply_matched_probe_rows": _OrNull(int),
    "filtered_rows": int,
    "unread_rows": _OrNull(int),
    "output_rows": int,
    "mode": str,
    "spilled_bytes": int,
    "peak_bytes": int,
    "changes": [str],
    "partition_rows": [int],
    "partition_seconds": [float],
    "skew": float,
    "hot_keys": [{"key": str, "rows": int, "side": str, "split": bool}],
    "duplicated_keys": [{"key": str, "rows": int}],
}
_RECURSION = {"name": str, "rounds": int, "rows": int, "anchor_rows": int, "round_rows": [int], "shown_round": int}
_LINE = {
    "operator": _OPERATOR,
    "partition_rows": [int],
    "scan": _OrNull({"table": str, "rows_read": int, "rows_out": int}),
    "exchange": _OrNull({"kind": str, "rows": int, "bytes": int}),
    "join": _OrNull(_JOIN),
    "recursion": _OrNull(_RECURSION),
}
_RECORD = {
    "seconds": float,
    "compile_seconds": float,
    "tasks": int,
    "result_rows": int,
    "lines": [_LINE],
    "findings": [{"kind": str, "message": str, "suggestion": str}],
    "hints": {"used": [str], "unused": [{"entry": str, "reason": str}], "syntax_error": [str]},
    "recovery": {"lost_workers": int, "redone": [{"stage": str, "tasks": int}], "restarts": [str], "fallback": bool},
}
_FILE = {"queries": [_RECORD], "left_to_dask": _OrNull([{"step": str, "reason": str}])}
_NAMES = {str: "text", int: "a count", float: "a number", bool: "true or false", list: "a list", dict: "an object"}


class _Damage(Exception):
    """The message says which part of the file is wrong."""


def write_profile(path: object, queries: Sequence[Record], left_to_dask: Sequence[Record] | None) -> None:
    """Replaces the file in one step, so that a failure leaves what was there."""
    given = _local(path)
    header = {"format": _FORMAT, "version": _VERSION, "written_by": __version__}
    text = json.dumps(header | _redacted({"queries": queries, "left_to_dask": left_to_dask}), indent=1)
    try:
        target = Path(os.path.realpath(given))
        if target.exists() and not target.is_file():
            raise Error(f"Cannot save the profile as {given}: that is a folder or a device, not a file.")
        partial = target.with_name(f".profile-{secrets.token_hex(8)}.partial")
        with partial.open("x", encoding="ascii") as file:
            try:
                if target.exists():
                    shutil.copymode(target, partial)
                file.write(text + "\n")
                file.flush()
                os.fsync(file.fileno())
                os.replace(partial, target)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as problem:
        raise Error(f"Cannot save the profile as {given}: {problem.strerror or problem}.") from None


def read_profile(path: object) -> tuple[list[Record], list[Record] | None]:
    """Returns the record of each query and, for a Dask DataFrame's profile, the steps that were left to Dask."""
    given = _local(path)
    try:
        data = given.read_bytes()
    except OSError as problem:
        raise Error(f"Cannot read the profile {given}: {problem.strerror or problem}.") from None
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as problem:
        if _FORMAT.encode() in data:
            raise Error(f"The profile {given} is damaged: it is not valid JSON ({problem}).") from None
        raise Error(f"{given} is not a saved profile: it is {'not JSON' if data else 'empty'}.") from None
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise Error(f"{given} is JSON, but not a profile that profile.save() wrote.")
    try:
        _check_version(content, given)
        checked = _checked(content, _FILE, "")
        _check_queries(checked["queries"], is_of_frame=checked["left_to_dask"] is not None)
    except _Damage as damage:
        raise Error(f"The profile {given} is damaged: {damage}.") from None
    return checked["queries"], checked["left_to_dask"]


def _local(path: object) -> Path:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise Error(f"A profile's path must be text or a Path, not {type(path).__name__}.")
    if "://" in name:
        raise Error(f"A profile is kept in a local file, and {without_credentials(name)} is a URL.")
    if not name or "\0" in name:
        raise Error(f"{name!r} is not the name of a file.")
    return Path(os.path.expanduser(name))


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _redacted(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redacted(value) if isinstance(value, str) else value


def _check_version(content: Record, path: Path) -> None:
    version = _checked(content, {"version": int}, "")["version"]
    if version > _VERSION:
        raise Error(
            f"The profile {path} is in version {version} of the format, and joinshuffle {__version__} reads up to "
            f"version {_VERSION}. Upgrade joinshuffle to open it."
        )
    if not version:
        raise _Damage("there is no version 0")


def _check_queries(queries: list[Record], is_of_frame: bool) -> None:
    if not is_of_frame and len(queries) != 1:
        raise _Damage(f"it has {len(queries)} queries instead of one")
    for query in queries:
        if any(line["operator"]["depth"] > number for number, line in enumerate(query["lines"], start=1)):
            raise _Damage("an operator lies deeper than the plan goes")


def _checked(value: Any, shape: Any, place: str) -> Any:
    """Returns the value if it has the shape, without any fields that the shape lacks."""
    if isinstance(shape, _OrNull):
        return None if value is None else _checked(value, shape.shape, place)
    kind = shape if isinstance(shape, type) else type(shape)
    # Some tools write 2.0 as 2. NaN fails the comparison.
    is_right = type(value) is kind or (kind is float and type(value) is int)
    if not is_right or (kind in (int, float) and not (0 if kind is int else -1) <= value <= _LARGEST_NUMBER):
        raise _Damage(f"{place.removeprefix('.')} is not {_NAMES[kind]}")
    if kind is list:
        return [_checked(item, shape[0], f"{place}[{number}]") for number, item in enumerate(value)]
    if kind is dict:
        if missing := [name for name in shape if name not in value]:
            raise _Damage(f"{f'{place}.{missing[0]}'.removeprefix('.')} is missing")
        return {name: _checked(value[name], part, f"{place}.{name}") for name, part in shape.items()}
    return kind(value)
