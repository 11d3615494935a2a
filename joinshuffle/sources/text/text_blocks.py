"""Decode a file's bytes to UTF-8 text, and cut that into blocks of whole rows."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TextIO

from xxhash import xxh3_64_intdigest

from joinshuffle.errors import Error
from joinshuffle.sources.files.formats import decompressor
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.text.text_format import Start, TextFormat

BLOCK_BYTES = 2 << 20
_MAX_ROW_BYTES = 64 << 20  # so that a row that never ends does not pull the whole file into memory
# UTF-8 is checked block by block, where the line is known. Until then, bytes that are not UTF-8 pass through.
_PASS_THROUGH = "surrogateescape"


class Extent(NamedTuple):
    """An extent says where a block of whole rows is, in the file's text as UTF-8."""

    offset: int
    size: int
    rows: int
    digest: int

    @classmethod
    def of(cls, data: bytes, offset: int, rows: int) -> "Extent":
        return cls(offset, len(data), rows, xxh3_64_intdigest(data))


@dataclass(frozen=True)
class TextFiles:
    """These are the files of one format at one location."""

    location: Location
    format: TextFormat

    def is_compressed(self, file: File) -> bool:
        return decompressor(self.location.shown(file)) is not None

    def is_seekable(self, file: File) -> bool:
        """Tells whether a position in the text is the same position in the file."""
        return self.format.encoding == "utf-8" and not self.is_compressed(file)

    @contextmanager
    def open(self, file: File) -> Iterator[TextIO]:
        origin, encoding = self.location.shown(file), self.format.encoding
        with self.location.open(file) as stream:
            try:
                decompress, errors = decompressor(origin), _PASS_THROUGH if encoding == "utf-8" else "strict"
                yield io.TextIOWrapper(decompress(stream) if decompress else stream, encoding, errors, newline="")
            except UnicodeError as problem:
                raise self._misencoded(origin, problem) from None
            except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as problem:
                raise Error(f"cannot read {origin}: {problem}") from None

    def _misencoded(self, place: str, problem: UnicodeError) -> Error:
        near = ""
        if isinstance(problem, UnicodeDecodeError | UnicodeEncodeError):
            around = problem.object[max(problem.start - 10, 0) : problem.start + 11]
            near = f", at {around.encode(errors=_PASS_THROUGH) if isinstance(around, str) else around!r}"
        return Error(f"{place} is not {self.format.encoding} text{near}. {self.format.encoding_advice}")

    def blocks(self, text: TextIO, start: Start, stop: int | None, origin: str) -> Iterator[tuple[bytes, int]]:
        """Yields the rows that end by the offset `stop` in blocks, each with the number of the line after it."""
        findings, pending, offset, line = start
        footer, is_last = findings.footer_lines, False
        while not is_last:
            pending += (more := _read(text))
            # The footer stays pending, and so does a carriage return, whose line feed may be next.
            end = _before_last_lines(pending, footer) if footer else len(pending) - pending.endswith(b"\r") * bool(more)
            is_last = not more
            if stop is not None and offset + end > stop:
                cut, is_last = findings.end_of_rows(pending[: max(stop - offset, 0)]), True
            elif more:
                cut = findings.end_of_rows(pending[:end])
            elif (cut := min(findings.end_of_rows(pending[:end] + b"\n"), end)) < end:
                raise Error(f"{origin}, line {line + count_lines(pending[:cut])}: {findings.unfinished(pending[cut:])}")
            if cut:
                data, pending, offset = pending[:cut], pending[cut:], offset + cut
                try:
                    data.decode()
                except UnicodeDecodeError as problem:
                    at = line + count_lines(data[: problem.start])
                    raise self._misencoded(f"{origin}, line {at}", problem) from None
                yield data, (line := line + count_lines(data))
            elif len(pending) > _MAX_ROW_BYTES:
                raise Error(f"{origin}, line {line}: the row is longer than 64 MiB; {findings.unfinished(pending)}")

    def blocks_at(self, file: File, extents: Sequence[Extent]) -> Iterator[bytes]:
        """Yields the blocks that a survey found, and checks that each is what it was then."""
        for data, extent in zip(self._texts_at(file, extents), extents, strict=True):
            if xxh3_64_intdigest(data) != extent.digest:
                raise self.location.changed(file)
            yield data

    def _texts_at(self, file: File, extents: Sequence[Extent]) -> Iterator[bytes]:
        if self.is_seekable(file):
            with self.location.open(file) as stream:
                for extent in extents:
                    stream.seek(extent.offset)
                    yield stream.read(extent.size)
            return
        with self.open(file) as text:
            held, end = b"", 0  # the text that ends at `end`; what lies before the next block is dropped
            for extent in extents:
                while end < extent.offset + extent.size and (more := _read(text)):
                    held, end = held[max(extent.offset - end + len(held), 0) :] + more, end + len(more)
                start = extent.offset - end + len(held)
                yield held[start : start + extent.size]


def _read(text: TextIO) -> bytes:
    return text.read(BLOCK_BYTES).encode(errors=_PASS_THROUGH)


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def end_of_lines(data: bytes) -> int:
    return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1


def _before_last_lines(data: bytes, count: int) -> int:
    return sum(map(len, data.rstrip(b" \r\n").splitlines(keepends=True)[:-count]))
