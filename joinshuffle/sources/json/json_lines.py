"""Parse lines of JSON: with Arrow, which is fast, or with the json module, which reads what Arrow cannot.

Arrow is always told the types. Its own guesses would round long integers and drop the offsets of timestamps, and it
would fill the memory with columns if objects had ever new keys.
"""

import codecs
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.json

from joinshuffle.sources.text.text_format import field_count

_MAX_VALUES = 1 << 20
ONE_PER_LINE = "Each line must be one whole object. To convert an array, use jq -c '.[]'; for indented objects, jq -c ."


class Whole(str):
    """This is an integer as it was written."""


class Real(str):
    """This is any other number as it was written, which includes NaN and Infinity."""


class BrokenLine(Exception):
    def __init__(self, line: bytes, reason: str) -> None:
        super().__init__(f"{line[:80].decode(errors='ignore')!r} {reason}")
        self.line = line


def trimmed_lines(data: bytes) -> list[bytes]:
    """Returns every line. A byte order mark may start any of them, since files are often joined with cat."""
    return [line.removeprefix(codecs.BOM_UTF8).strip() for line in data.splitlines()]


def lines_table(lines: Sequence[bytes]) -> pa.Table:
    return pa.table({"line": pa.array(lines, pa.large_binary())})


def is_too_much(lines: Sequence[bytes], kind: pa.StructType) -> bool:
    """Tells whether Arrow should parse fewer lines at once. It gives a field room in objects that lack it too."""
    widest = max(_item_widths(kind), default=0)
    objects = b"".join(lines).count(b"{") if widest > 1 else 0
    return len(lines) > 1 and len(lines) * field_count(kind) + objects * widest > _MAX_VALUES


def _item_widths(kind: pa.DataType) -> Iterator[int]:
    if pa.types.is_list(kind):
        yield field_count(kind.value_type)
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _item_widths(field.type)


def parsed_by_arrow(lines: Sequence[bytes], schema: pa.Schema, has_all_fields: bool) -> pa.Table:
    """Returns a row for each line. It raises ValueError if they are not all objects that fit the schema."""
    data = b"\n".join(lines)
    # Arrow would let an object span lines, and older versions crash on a line that is null.
    if not (data.startswith(b"{") and data.endswith(b"}") and data.count(b"}\n{") == len(lines) - 1):
        raise ValueError("a line is not an object")
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error" if has_all_fields else "ignore"),
    )
    table.validate(full=True)
    if len(table) != len(lines):
        raise ValueError("a line has several objects")
    return table


def parsed_object(line: bytes) -> dict[str, Any]:
    try:
        value = _DECODER.decode(line.decode())
        if b"\\ud" in line or b"\\uD" in line:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as problem:
        advice = f" {ONE_PER_LINE}" if problem.pos == len(problem.doc) or problem.msg == "Extra data" else ""
        reason = f"is not valid JSON: {problem.msg.removesuffix(' at')} at character {problem.pos + 1}.{advice}"
        raise BrokenLine(line, reason) from None
    except UnicodeEncodeError:
        raise BrokenLine(line, "has an escape that is only half of a character, such as \\ud83d.") from None
    except KeyError as problem:
        raise BrokenLine(line, f"has the key {problem} twice in one object.") from None
    except RecursionError:
        raise BrokenLine(line, "is nested too deeply.") from None
    if not isinstance(value, dict):
        raise BrokenLine(line, f"is not an object. {ONE_PER_LINE}")
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return found


_DECODER = json.JSONDecoder(parse_int=Whole, parse_float=Real, parse_constant=Real, object_pairs_hook=_object)


def written(value: Any) -> str:
    """Returns a parsed value as JSON again, with every digit of its numbers."""
    if isinstance(value, Whole | Real):
        return str(value)
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{written(key)}:{written(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
