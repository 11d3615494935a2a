"""This module defines every setting: its default, what it accepts and what it means."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dask.config
from dask.utils import parse_bytes

from joinshuffle.errors import Error

AUTO = "auto"
MAX_PARTITIONS = 1 << 20  # the number of hash buckets


def _choice(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if str(value).lower() not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value).lower()

    return parse


def _flag(value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "on", "off", "1", "0"):
        raise ValueError("true or false")
    return str(value).lower() in ("true", "on", "1")


def _folder(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
        raise ValueError("the path of a folder on the workers")
    return str(os.fspath(value))


def _whole_number(low: int, high: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not (str(value).isdecimal() and low <= int(value) <= high):
            raise ValueError(f"a whole number from {low} to {high}")
        return int(value)

    return parse


def _size(least: str) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        try:
            size = parse_bytes(str(value)) if any(map(str.isdigit, str(value))) else -1
        except (ValueError, OverflowError):
            size = -1
        if size < parse_bytes(least):
            raise ValueError(f"bytes, or a size such as '64MiB', of at least {least}")
        return size

    return parse


@dataclass(frozen=True)
class Setting:
    default: Any
    parse: Callable[[Any], Any]
    meaning: str


SETTINGS = {
    "planner.join_strategy": Setting(
        AUTO, _choice(AUTO, "shuffle", "broadcast", "gather"), "used for every join where it is legal, at any size"
    ),
    "planner.broadcast_limit": Setting(AUTO, _size("0"), "largest build side, in decoded bytes, to broadcast unasked"),
    "planner.enable_hashjoin": Setting(True, _flag, "false: sort-merge join"),
    "planner.enable_hashagg": Setting(True, _flag, "false: sort and streaming aggregate"),
    "planner.enable_runtime_filter": Setting(True, _flag, "build keys filter the probe side's scans"),
    "planner.memory.max_query_memory_per_node": Setting(
        AUTO, _size("1MiB"), "what a query's operators may hold on one worker"
    ),
    "planner.memory.enable_memory_estimation": Setting(
        False, _flag, "true: sort-based operators where a hash table is estimated not to fit"
    ),
    "exec.min_hash_table_size": Setting(1 << 16, _whole_number(0, 1 << 30), "slots that a growing table starts with"),
    "exec.max_hash_table_size": Setting(1 << 30, _whole_number(0, 1 << 30), "most entries in one table"),
    "exec.enable_adaptive": Setting(
        True, _flag, "use measured sizes to switch strategy, swap sides and split hot keys"
    ),
    "exec.spill_directory": Setting(AUTO, _folder, "where workers spill; auto is each worker's local directory"),
    "exec.shuffle_partitions": Setting(AUTO, _whole_number(1, MAX_PARTITIONS), "outputs of a hash exchange"),
    "exec.fallback": Setting(AUTO, _flag, "keep a second copy of each exchange; auto: after a loss, or two minutes"),
    "exec.max_recursion_rounds": Setting(
        1000, _whole_number(1, 1 << 30), "most rounds in which a recursive CTE may give new rows"
    ),
}


def known_name(name: str) -> str:
    key = str(name).lower()
    if key not in SETTINGS:
        nearest = difflib.get_close_matches(key, SETTINGS, n=1, cutoff=0.4)
        raise Error(f"Unknown setting {name!r}." + (f" Did you mean {nearest[0]}?" if nearest else ""))
    return key


def checked(name: str, value: Any) -> tuple[str, Any]:
    """Returns the setting's canonical name and its parsed value, or raises an Error that says what is wrong."""
    key = known_name(name)
    setting = SETTINGS[key]
    if setting.default == AUTO == str(value).lower():
        return key, AUTO
    try:
        return key, setting.parse(value)
    except ValueError as expected:
        raise Error(f"{key} cannot be {value!r}: it takes {expected}.") from None


def from_dask_config() -> dict[str, Any]:
    """Returns the settings under `joinshuffle.` in Dask's configuration, where hyphens and underscores are alike."""

    def flattened(section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in section.items():
            name = prefix + key.replace("-", "_")
            yield from flattened(value, f"{name}.") if isinstance(value, Mapping) else [(name, value)]

    try:
        entries = flattened(dask.config.get("joinshuffle", None) or {}, "")
        return dict(checked(name, value) for name, value in entries if value is not None)
    except Error as refusal:
        raise Error(f"In Dask's configuration: {refusal}") from None


class Settings(Mapping[str, Any]):
    """Holds the values in force: the defaults, overridden by layers of checked changes, of which the last wins."""

    def __init__(self, *layers: Mapping[str, Any]) -> None:
        self._values = {name: setting.default for name, setting in SETTINGS.items()}
        for layer in layers:
            self._values.update(layer)

    def query_memory(self, available: int) -> int:
        """Returns the bytes that one query may hold on a worker that has `available` bytes for all queries."""
        asked = self._values["planner.memory.max_query_memory_per_node"]
        return available if asked == AUTO else min(int(asked), available)

    @property
    def spill_directory(self) -> str | None:
        folder: str = self._values["exec.spill_directory"]
        return None if folder == AUTO else folder

    def __getitem__(self, name: str) -> Any:
        return self._values[known_name(name)]

    def __contains__(self, name: object) -> bool:
        return str(name).lower() in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Settings({self._values})"
