"""Tell a table of text files how files of JSON lines start, and what their columns are."""

from collections.abc import Sequence
from typing import TextIO

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.sources.json.json_findings import JsonFindings, check_fields
from joinshuffle.sources.json.json_lines import ONE_PER_LINE
from joinshuffle.sources.json.json_shapes import Shape
from joinshuffle.sources.json.json_values import JsonDecoder, column_type
from joinshuffle.sources.text.column_names import unique_names
from joinshuffle.sources.text.text_format import Reading, Start

_FIRST_CHARACTERS = 2  # enough for a byte order mark and what follows it


class JsonFormat:
    encoding = "utf-8"
    encoding_advice = "Save it as UTF-8."

    def start(self, text: TextIO, origin: str) -> Start:
        first = text.read(_FIRST_CHARACTERS)
        if "\0" in first:
            raise Error(f"{origin} is not utf-8 text: it starts with a NUL character. {self.encoding_advice}")
        if first.removeprefix("\ufeff").startswith("["):
            raise Error(f"{origin} holds a JSON array, not JSON lines. {ONE_PER_LINE}")
        return Start(JsonFindings(origin), first.encode(), 0, 1)

    def readings(self, findings: Sequence[JsonFindings]) -> list[Reading]:
        whole = Shape()
        for own in findings:
            whole.extend(own.shape)
            check_fields(whole, own.origin)
        named = list(zip(unique_names(list(whole.fields)), whole.fields.items(), strict=True))
        fields = {key: pa.field(name, column_type(shape)) for name, (key, shape) in named}
        decoder = JsonDecoder(dict(named))
        return [Reading(pa.schema([fields[key] for key in own.shape.fields]), decoder) for own in findings]
