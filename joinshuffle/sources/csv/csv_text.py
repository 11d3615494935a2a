"""Decode a file's bytes to UTF-8 text, and cut that into blocks of whole rows."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from joinshuffle.errors import Error
from joinshuffle.sources.csv.csv_options import option
from joinshuffle.sources.files.formats import decompressor
from joinshuffle.sources.files.location import File, Location

ENCODING_ADVICE = f"Pass its encoding, such as {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}."
BLOCK_BYTES = 2 << 20
_MAX_ROW_BYTES = 64 << 20  # so that a quote that never closes does not pull the whole file into memory


def is_seekable(location: Location, file: File, encoding: str) -> bool:
    """Tells whether a position in the text is the same position in the file."""
    return encoding == "utf-8" and not decompressor(location.shown(file))


@contextmanager
def open_text(location: Location, file: File, encoding: str) -> Iterator[io.TextIOWrapper]:
    with location.open(file) as stream:
        try:
            decompress = decompressor(location.shown(file))
            yield io.TextIOWrapper(decompress(stream) if decompress else stream, encoding, newline="")
        except UnicodeError as problem:
            raise Error(f"{location.shown(file)} is not {encoding} text{_near(problem)}. {ENCODING_ADVICE}") from None
        except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as problem:
            raise Error(f"cannot read {location.shown(file)}: {problem}") from None


def _near(problem: UnicodeError) -> str:
    if not isinstance(problem, UnicodeDecodeError):
        return ""
    return f", at {problem.object[max(problem.start - 10, 0) : problem.end + 10]!r}"


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def row_blocks(
    text: io.TextIOWrapper, pending: bytes, delimiter: str, trims: bool, footer_lines: int, origin: str, line: int
) -> Iterator[tuple[int, bytes]]:
    """Yields `pending` and then the rest of `text` in blocks of whole rows, each with its first line's number."""
    whole_rows = _whole_rows(delimiter, trims)
    while more := text.read(BLOCK_BYTES).encode():
        # The footer stays pending, and so does a carriage return, whose line feed may be next.
        pending += more
        end = _before_last_lines(pending, footer_lines) if footer_lines else len(pending) - pending.endswith(b"\r")
        if cut := _end_of_rows(pending[:end], whole_rows):
            yield line, pending[:cut]
            line, pending = line + count_lines(pending[:cut]), pending[cut:]
        elif len(pending) > _MAX_ROW_BYTES:
            raise Error(f"{origin}, line {line}: the row is longer than 64 MiB; is a quote never closed?")
    if pending := pending[: _before_last_lines(pending, footer_lines)] if footer_lines else pending:
        if (cut := _end_of_rows(pending + b"\n", whole_rows)) <= len(pending):
            value = pending[cut : cut + 60].decode(errors="ignore")
            raise Error(f"{origin}, line {line + count_lines(pending[:cut])}: a quote is never closed in {value!r}")
        yield line, pending


def _whole_rows(delimiter: str, trims: bool) -> re.Pattern[bytes]:
    """Returns a pattern that matches any number of whole rows.

    A quote opens only at the start of a field, so counting quotes would go wrong at `5" nail`.
    """
    separator = re.escape(delimiter)
    start = " *+" if trims else ""
    field = rf'(?:{start}"[^"]*+(?:""[^"]*+)*+"|(?!{start}"))[^{separator}\r\n]*+'
    return re.compile(rf"(?:{field}(?:{separator}{field})*+(?:\r\n?|\n))*+".encode())


def _end_of_rows(data: bytes, whole_rows: re.Pattern[bytes]) -> int:
    if b'"' not in data:
        return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    match = whole_rows.match(data)
    return match.end() if match else 0


def _before_last_lines(data: bytes, count: int) -> int:
    return sum(map(len, data.rstrip(b" \r\n").splitlines(keepends=True)[:-count]))
