"""Choose how many splits a table has, and where they are cut."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

SMALL_TABLE_ROWS = 250_000  # Below this, a second task costs more than it saves.
_SPLIT_ROWS = 4_000_000
_MAX_SPLIT_ROWS = 16_000_000  # This limit keeps a lost or slow task cheap.
_FILES_PER_SPLIT = 8  # To open and start reading so many costs more than a task does.
_SPLITS_PER_THREAD = 4  # This is enough to even out the threads' work.


def default_partitions(rows: int, threads: int, at_least: int = 1) -> int:
    threads = max(threads, 1)
    for_idle_threads = min(rows // SMALL_TABLE_ROWS + 1, threads)
    by_rows = min(round(rows / _SPLIT_ROWS), _SPLITS_PER_THREAD * threads)
    count = max(for_idle_threads, by_rows, -(-rows // _MAX_SPLIT_ROWS), at_least)
    # The count is rounded up to whole waves of tasks.
    return count if count <= threads else -(-count // threads) * threads


def partitions_for_files(files: int, threads: int) -> int:
    """Return the fewest splits for so many files, since opening them is work however few their rows."""
    return min(files // _FILES_PER_SPLIT, threads)


def even_cuts(rows: int, partitions: int) -> list[int]:
    """Return the first row of each split, and then `rows`."""
    return [rows * index // partitions for index in range(partitions + 1)]


def aligned_cuts(boundaries: Sequence[int], partitions: int, slack: float) -> list[int]:
    """Return even cuts, each moved to the nearest boundary within `slack` (under half) of a split's length.

    `boundaries` ascend from 0 to the number of rows.
    """
    rows = boundaries[-1]
    return [aligned(cut, boundaries, slack * rows / partitions) for cut in even_cuts(rows, partitions)]


def cuts_among(boundaries: Sequence[int], is_read: Iterable[bool], partitions: int, slack: float) -> list[int]:
    """Return cuts that share out evenly the rows of the parts that are read. The splits still have all the rows."""
    parts = [(start, stop) for (start, stop), read in zip(pairwise(boundaries), is_read, strict=True) if read]
    if not (starts := list(accumulate((stop - start for start, stop in parts), initial=0)))[-1]:
        return aligned_cuts(boundaries, partitions, slack)
    inner = aligned_cuts(starts, partitions, slack)[1:-1]
    places = (bisect.bisect_right(starts, cut, hi=len(parts)) - 1 for cut in inner)
    return [0, *(parts[at][0] + cut - starts[at] for at, cut in zip(places, inner, strict=True)), boundaries[-1]]


def aligned(cut: int, boundaries: Sequence[int], reach: float) -> int:
    after = bisect.bisect_left(boundaries, cut)
    nearest = min(boundaries[max(after - 1, 0) : after + 1], key=lambda boundary: abs(boundary - cut))
    return nearest if abs(nearest - cut) <= reach else cut


def slack_of(requested_partitions: int | None) -> float:
    """Return the share of a split by which a cut may move. A cut inside a row group has two tasks decode its start."""
    return 0.05 if requested_partitions else 0.25


def spans_between(starts: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield each part that has rows between two cuts, with the first and the end of those rows within it.

    `starts` has the first row of each part, and then the number of rows.
    """
    for index in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)):
        first, end = max(start, starts[index]), min(stop, starts[index + 1])
        if first < end:
            yield index, first - starts[index], end - starts[index]
