"""Have the workers read a table's files once, to find their types, their rows, where to cut them, and a sample.

A large file is read in parts, side by side. Only the text before a part can tell where its first row begins, since a
line may end inside quotes. So each part guesses, and is read again if the part before it ends elsewhere.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TypeVar

from distributed import Client

from joinshuffle.cluster.errands import results_of
from joinshuffle.errors import Error
from joinshuffle.sources.files.location import File
from joinshuffle.sources.sampling import SAMPLE_ROWS
from joinshuffle.sources.text.reservoir import Reservoir
from joinshuffle.sources.text.text_blocks import Extent, TextFiles
from joinshuffle.sources.text.text_parts import Part, Report, Stretch, survey_parts

PART_BYTES = 16 << 20
_OPENING_BYTES = 256 << 10  # Opening a file takes about as long as reading this much.
_INFLATION = 5  # This is a typical ratio for compressed text.
_SAMPLE_SURPLUS = 4  # A task samples more than its share of the bytes, since its share of the rows is not known.
_NAME = "survey"

_Result = TypeVar("_Result")


class Survey:
    """A survey holds what is known of each file. Files that an `earlier` survey knows are not read again."""

    def __init__(self, texts: TextFiles, files: Sequence[File], client: Client | None, earlier: Survey | None) -> None:
        self._texts, self._client = texts, client
        self._stretches: dict[File, Stretch | None] = dict.fromkeys(files)  # A blank file keeps None.
        self._weight = sum(self._weight_of(Part(file)) for file in files)
        self.reservoir = Reservoir()
        known = self._stretches.keys() & earlier._stretches.keys() if earlier else set()
        if earlier and known:
            self._stretches |= {file: earlier._stretches[file] for file in known}
            self.reservoir.absorb(earlier.reservoir, known)
        new = [file for file in files if file not in known]
        self._read(new)
        self._look_again(new)

    @property
    def stretches(self) -> dict[File, Stretch]:
        """Returns all the rows of each file that is not blank, in the table's order."""
        return {file: stretch for file, stretch in self._stretches.items() if stretch}

    def _read(self, files: Sequence[File]) -> None:
        tasks = list(self._tasks(files))
        with contextlib.closing(results_of(self._client, list(map(self._call, tasks)), _NAME)) as outcomes:
            for (first, *_), outcome in zip(tasks, outcomes, strict=True):
                if not first.start:
                    report = _unless_failed(outcome)
                    self._stretches |= report.stretches
                elif before := self._stretches[first.file]:
                    report = self._following(before, first, outcome)
                    before.extend(report.stretches[first.file])
                else:
                    continue
                self.reservoir.absorb(report.reservoir)

    def _following(self, before: Stretch, part: Part, guessed: Report | Error) -> Report:
        """Returns the report of a part that begins where `before` ends.

        A part that failed is read again too: its error may come of a wrong guess, and has no true line number.
        """
        if isinstance(guessed, Report) and guessed.stretches[part.file].start == before.end:
            return guessed
        exact = part._replace(start=before.end, line=before.next_line)
        (outcome,) = results_of(self._client, [self._call([exact])], _NAME, priority=1)
        return _unless_failed(outcome)

    def _tasks(self, files: Sequence[File]) -> Iterator[list[Part]]:
        """Yields the work of each task: some whole files, or one part of a large file."""
        whole: list[Part] = []
        weight = 0
        for file in files:
            count = round(file.size / PART_BYTES) if self._texts.is_seekable(file) else 1
            weight += (own := self._weight_of(Part(file)))
            if whole and (count > 1 or weight > PART_BYTES):
                yield whole
                whole, weight = [], own
            if count > 1:
                starts = [file.size * index // count for index in range(count)]
                yield from ([Part(file, start, stop)] for start, stop in zip_longest(starts, starts[1:]))
                weight = 0
            else:
                whole.append(Part(file))
        if whole:
            yield whole

    def _weight_of(self, part: Part) -> int:
        size = max((part.stop or part.file.size) - part.start, 0)
        return _OPENING_BYTES + size * (_INFLATION if self._texts.is_compressed(part.file) else 1)

    def _call(self, parts: Sequence[Part]) -> Callable[[], Report]:
        share = min(_SAMPLE_SURPLUS * sum(map(self._weight_of, parts)) / self._weight, 1)
        return functools.partial(survey_parts, self._texts, parts, int(share * SAMPLE_ROWS) + 1)

    def _look_again(self, files: Sequence[File]) -> None:
        calls = [
            functools.partial(_checked, self._texts, file, stretch.extents, check)
            for file in files
            if (stretch := self._stretches[file]) and (check := stretch.findings.second_look())
        ]
        with contextlib.closing(results_of(self._client, calls, _NAME)) as outcomes:
            for outcome in outcomes:
                _unless_failed(outcome)


def _checked(texts: TextFiles, file: File, extents: Sequence[Extent], check: Callable[[Iterable[bytes]], None]) -> None:
    check(texts.blocks_at(file, extents))


def _unless_failed(outcome: _Result | Error) -> _Result:
    if isinstance(outcome, Error):
        raise outcome
    return outcome
