"""Track what the values at each path of JSON objects have been, and choose a type that changes none of them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.plan.types import DOUBLE, MAX_PRECISION, TEXT
from joinshuffle.sources.json.json_lines import Real, Whole

_EXACT_IN_DOUBLE = 2**53
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = rf"{_DAY}[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_TIME_PATTERNS = {
    pa.date32(): _DAY,
    **{pa.timestamp(unit): _MOMENT for unit in ("us", "ns")},
    **{pa.timestamp(unit, "UTC"): rf"{_MOMENT}(Z|[-+]\d\d(:?\d\d)?)" for unit in ("us", "ns")},
}


class Shape:
    """A shape sums up the values at one path. Shapes add up alike in any grouping, so files can be read in parts."""

    def __init__(self) -> None:
        self.kinds: set[type] = set()  # of the values as `json_lines` parses them, apart from null
        self.fields: dict[str, Shape] = {}  # of objects, in the order in which they first came
        self.items: Shape | None = None  # of arrays
        self._times = list(_TIME_PATTERNS)  # the types that all strings fit
        self._exceeded: set[str] = set()  # which of "integer", "decimal" and "double" some number does not fit

    @property
    def is_object(self) -> bool:
        return self.kinds == {dict}

    @property
    def is_array(self) -> bool:
        return self.kinds == {list}

    @property
    def scalar_type(self) -> pa.DataType:
        """Returns the type for values that are neither all objects nor all arrays. Text holds what no other does."""
        if self.kinds == {bool}:
            return pa.bool_()
        if self.kinds == {str} and self._times:
            return self._times[0]
        if self.kinds == {Whole} and "decimal" not in self._exceeded:
            return pa.decimal128(MAX_PRECISION, 0) if "integer" in self._exceeded else pa.int64()
        return DOUBLE if self.kinds - {Whole} == {Real} and "double" not in self._exceeded else TEXT

    def parsed_type(self, allows_decimals: bool = True) -> pa.DataType:
        """Returns the type that Arrow should parse the values as. It would take the string "007" for a decimal."""
        if self.is_object:
            return pa.struct([(key, field.parsed_type(allows_decimals)) for key, field in self.fields.items()])
        if self.is_array and self.items:
            return pa.list_(self.items.parsed_type(allows_decimals))
        if pa.types.is_decimal(kind := self.scalar_type) and not allows_decimals:
            return pa.int64()
        return TEXT if pa.types.is_temporal(kind) else kind

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Shape]]:
        yield path, self
        for key, field in self.fields.items():
            yield from field.walk((*path, key))
        if self.items:
            yield from self.items.walk((*path, "[]"))

    def add_values(self, values: Iterable[Any], levels: int) -> None:
        """Takes in values that the json module parsed. It raises RecursionError if they have more `levels`."""
        by_kind = defaultdict(list)
        for value in values:
            if value is not None:
                by_kind[type(value)].append(value)
        self.kinds |= by_kind.keys()
        self._add_wholes(by_kind[Whole])
        if any(math.isinf(float(number)) and number[-1].isdigit() for number in by_kind[Real]):
            self._exceeded.add("double")
        if by_kind[str] and self._times:
            self._add_strings(pa.array(by_kind[str], TEXT))
        if (by_kind[list] or by_kind[dict]) and not levels:
            raise RecursionError
        if by_kind[list]:
            self.items = self.items or Shape()
            self.items.add_values((item for array in by_kind[list] for item in array), levels - 1)
        by_key = defaultdict(list)
        for found in by_kind[dict]:
            for key, value in found.items():
                by_key[key].append(value)
        for key, own in by_key.items():
            self._field(key).add_values(own, levels - 1)

    def add_array(self, array: pa.Array) -> None:
        """Takes in values that Arrow parsed as `parsed_type`. It raises ValueError if they may have been rounded."""
        if array.null_count == len(array):
            return
        if self.is_object:
            for field, child in zip(self.fields.values(), array.flatten(), strict=True):
                field.add_array(child)
        elif self.is_array and self.items:
            self.items.add_array(array.flatten())
        elif array.type == TEXT:
            self.kinds.add(str)
            self._add_strings(array.drop_null())
        elif array.type != pa.bool_() and "double" not in self._exceeded:
            large = array.filter(pc.greater_equal(pc.abs(array.cast(DOUBLE, safe=False)), float(_EXACT_IN_DOUBLE)))
            if array.type == DOUBLE and len(large):
                raise ValueError("these may have been written as integers")
            self._add_wholes(list(map(str, large.to_pylist())))

    def extend(self, other: Shape) -> None:
        self.kinds |= other.kinds
        self._exceeded |= other._exceeded
        self._times = [kind for kind in self._times if kind in other._times]
        for key, field in other.fields.items():
            self._field(key).extend(field)
        if other.items:
            self.items = self.items or Shape()
            self.items.extend(other.items)

    def _field(self, key: str) -> Shape:
        if key not in self.fields:
            self.fields[key] = Shape()
        return self.fields[key]

    def _add_wholes(self, numbers: Sequence[str]) -> None:
        for text in numbers:
            if len(text.lstrip("-")) > MAX_PRECISION:
                self._exceeded |= {"decimal", "double"}
            elif abs(number := int(text)) > _EXACT_IN_DOUBLE:
                self._exceeded |= {"double"} if float(number) != number else set()
                self._exceeded |= set() if -(2**63) <= number < 2**63 else {"integer"}

    def _add_strings(self, strings: pa.Array) -> None:
        self._times = [kind for kind in self._times if _are_times(strings[:1], kind) and _are_times(strings, kind)]


def _are_times(strings: pa.Array, kind: pa.DataType) -> bool:
    if pc.match_substring_regex(strings, f"^{_TIME_PATTERNS[kind]}$").false_count:
        return False
    try:
        strings.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True
