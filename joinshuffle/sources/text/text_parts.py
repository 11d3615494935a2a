"""Survey whole files, or one part of a large file, on a worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TextIO

from xxhash import xxh3_64_intdigest

from joinshuffle.cluster.errands import stop_if_cancelled
from joinshuffle.sources.files.location import File
from joinshuffle.sources.text.reservoir import Reservoir
from joinshuffle.sources.text.text_blocks import Extent, TextFiles
from joinshuffle.sources.text.text_format import Findings, Start

_GUESSING_BYTES = 1 << 16


class Part(NamedTuple):
    """A part is the rows of a file from about one offset to about another."""

    file: File
    start: int = 0
    stop: int | None = None  # None stands for the file's end.
    line: int | None = None  # If it is given, a row is known to begin at `start`, on this line.


@dataclass
class Stretch:
    """A stretch is consecutive rows of a file, as a survey found them."""

    findings: Findings
    extents: list[Extent]
    start: int
    end: int
    line: int  # This is 0 if the part did not know its first line.
    next_line: int

    def extend(self, later: Stretch) -> None:
        lines = self.next_line - later.line
        self.findings.extend(later.findings, lines)
        self.extents += later.extents
        self.end, self.next_line = later.end, later.next_line + lines


@dataclass
class Report:
    stretches: dict[File, Stretch]  # A blank file has none.
    reservoir: Reservoir


def survey_parts(files: TextFiles, parts: Sequence[Part], sample_rows: int) -> Report:
    report = Report({}, Reservoir(sample_rows))
    for part in parts:
        with files.open(part.file) as text:
            if start := files.format.start(text, files.location.shown(part.file)):
                report.stretches[part.file] = _surveyed(files, part, text, start, report.reservoir)
    report.reservoir.thin()
    return report


def _surveyed(files: TextFiles, part: Part, text: TextIO, start: Start, reservoir: Reservoir) -> Stretch:
    def row_near(offset: int) -> int:
        """The parts on both sides of an offset make the same guess."""
        text.buffer.seek(offset)
        return offset + start.findings.likely_row_start(text.buffer.read(_GUESSING_BYTES))

    stop = None if part.stop is None else row_near(part.stop)
    if part.line is not None:
        start = start._replace(offset=part.start, line=part.line)
    elif part.start:
        start = start._replace(offset=row_near(part.start), line=0)
    if part != Part(part.file):
        text.seek(start.offset)
        start = start._replace(pending=b"")

    stretch = Stretch(start.findings, [], start.offset, start.offset, start.line, start.line)
    for data, next_line in files.blocks(text, start, stop, files.location.shown(part.file)):
        stop_if_cancelled()
        if len(texts := stretch.findings.add(data, stretch.next_line)):
            stretch.extents.append(Extent.of(data, stretch.end, len(texts)))
            reservoir.add(part.file, stretch.end, texts, xxh3_64_intdigest(ascii(part.file.name).encode(), stretch.end))
        stretch.end, stretch.next_line = stretch.end + len(data), next_line
    return stretch
