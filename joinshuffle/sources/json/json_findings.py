"""Learn the shape of one file's objects, and refuse the lines that are not objects."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.sources.json.json_lines import (
    ONE_PER_LINE,
    BrokenLine,
    is_too_much,
    lines_table,
    parsed_by_arrow,
    parsed_object,
    trimmed_lines,
)
from joinshuffle.sources.json.json_shapes import Shape
from joinshuffle.sources.text.text_blocks import end_of_lines

_MAX_FIELDS = 5000
_MAX_LEVELS = 50  # Arrow's stream format, in which rows travel, stops at 64.
_FEW_LINES = 256
_LINE_END = re.compile(rb"\n|\r(?=[^\n])")


class JsonFindings:
    footer_lines = 0

    def __init__(self, origin: str) -> None:
        self.origin, self.shape = origin, Shape()

    def end_of_rows(self, data: bytes) -> int:
        return end_of_lines(data)

    def likely_row_start(self, data: bytes) -> int:
        return found.end() if (found := _LINE_END.search(data)) else 0

    def unfinished(self, data: bytes) -> str:
        return f"it starts with {data[:60].decode(errors='ignore')!r}. {ONE_PER_LINE}"

    def add(self, data: bytes, line: int) -> pa.Table:
        every = trimmed_lines(data)
        try:
            if lines := list(filter(None, every)):
                self._learn(lines)
        except BrokenLine as broken:
            raise Error(f"{self.origin}, line {line + every.index(broken.line)}: {broken}") from None
        return lines_table(lines)

    def _learn(self, lines: Sequence[bytes]) -> None:
        """Has Arrow confirm that the lines have the shape so far. Halving finds the few that need a closer look."""
        kind = self.shape.parsed_type(allows_decimals=False) if self.shape.is_object else pa.struct([])
        is_large = is_too_much(lines, kind)
        if self.shape.is_object and not is_large:
            with contextlib.suppress(ValueError):
                table = parsed_by_arrow(lines, pa.schema(kind), has_all_fields=True)
                for field, column in zip(self.shape.fields.values(), table.columns, strict=True):
                    field.add_array(column.combine_chunks())
                return
        if is_large or len(lines) > _FEW_LINES:
            self._learn(lines[: len(lines) // 2])
            self._learn(lines[len(lines) // 2 :])
            return
        objects = list(map(parsed_object, lines))
        if not _fits_levels(self.shape, objects):
            deep = next(line for line, found in zip(lines, objects, strict=True) if not _fits_levels(Shape(), [found]))
            raise BrokenLine(deep, f"is nested more than {_MAX_LEVELS} levels deep.")
        check_fields(self.shape, self.origin)

    def extend(self, later: JsonFindings, lines: int) -> None:
        self.shape.extend(later.shape)
        check_fields(self.shape, self.origin)

    def second_look(self) -> None:
        return None


def _fits_levels(shape: Shape, objects: Sequence[object]) -> bool:
    try:
        shape.add_values(objects, _MAX_LEVELS)
    except RecursionError:
        return False
    return True


def check_fields(shape: Shape, origin: str) -> None:
    """Refuses objects that are used as maps, whose every key would become a field of every row."""
    if sum(len(found.fields) for _, found in shape.walk()) > _MAX_FIELDS:
        path, widest = max(shape.walk(), key=lambda found: len(found[1].fields))
        raise Error(
            f"{origin} brings the table to more than {_MAX_FIELDS:,} fields. {'.'.join(path) or 'The top level'} has "
            f"{len(widest.fields):,} different keys, such as {list(widest.fields)[-1]!r}. If they are data, write them "
            'as an array of objects like {"key": ..., "value": ...}, or as a string.'
        )
