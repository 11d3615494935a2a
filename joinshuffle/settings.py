"""Every setting: its default, what it accepts and what it means."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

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
    "exec.shuffle_partitions": Setting(AUTO, _whole_number(1, MAX_PARTITIONS), "outputs of a hash exchange"),
}


def known_name(name: str) -> str:
    key = str(name).lower()
    if key not in SETTINGS:
        nearest = difflib.get_close_matches(key, SETTINGS, n=1, cutoff=0.4)
        raise Error(f"Unknown setting {name!r}." + (f" Did you mean {nearest[0]}?" if nearest else ""))
    return key


def checked(name: str, value: Any) -> tuple[str, Any]:
    """The setting's own name, and the value as it is kept."""
    key = known_name(name)
    setting = SETTINGS[key]
    if setting.default == AUTO == str(value).lower():
        return key, AUTO
    try:
        return key, setting.parse(value)
    except ValueError as expected:
        raise Error(f"{key} cannot be {value!r}: it takes {expected}.") from None


class Settings(Mapping[str, Any]):
    """The values in force: defaults, under layers of checked changes of which the last wins."""

    def __init__(self, *layers: Mapping[str, Any]) -> None:
        self._values = {name: setting.default for name, setting in SETTINGS.items()}
        for layer in layers:
            self._values.update(layer)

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
