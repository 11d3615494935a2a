"""Collect a join's build side while memory allows, and make it searchable."""

from collections.abc import Iterator

from joinshuffle.columns.batch import Batch, concat, null_batch
from joinshuffle.execution.memory.account import Reservation
from joinshuffle.execution.operators.join.matchers import HashMatcher, LoopMatcher
from joinshuffle.execution.operators.join.matching import JoinSpec, Matcher
from joinshuffle.execution.operators.join.payload import coded_bytes
from joinshuffle.execution.operators.join.range_matcher import MOST_ROWS_TO_TEST, RangeMatcher
from joinshuffle.plan.estimate import needed_bytes


def matcher_of(spec: JoinSpec, batches: list[Batch]) -> Matcher:
    """Returns a matcher of these build rows. It empties `batches`, to free their memory as soon as they are copied."""
    build = concat(batches) if batches else null_batch(spec.build_input, 0)
    batches.clear()
    if spec.keys:
        hashed = HashMatcher(build, spec.keys, spec.build_kept)
        if not spec.bounds or hashed.most_rows_of_a_key <= MOST_ROWS_TO_TEST:
            return hashed
        del hashed
    return RangeMatcher(build, spec) if spec.bounds and build.rows else LoopMatcher(build.select(spec.build_kept))


class BuildSide:
    def __init__(self, spec: JoinSpec, memory: Reservation, max_entries: int) -> None:
        self._spec = spec
        self._memory = memory
        self._max_rows = max_entries if spec.keys else 2**30
        self._batches: list[Batch] = []
        self._rows = self._bytes = 0

    def fill(self, batches: Iterator[Batch]) -> Batch | None:
        """Take batches until they end, or until some rows do not fit, and return those. The first rows always fit."""
        for batch in batches:
            taken = batch.slice(0, self._max_rows - self._rows) if batch.rows > self._max_rows - self._rows else batch
            rows, size = self._rows + taken.rows, self._bytes + taken.decoded_nbytes
            if not self._memory.resize(needed_bytes(rows, size), force=not self._rows):
                return batch
            self._batches.append(taken)
            self._rows, self._bytes = rows, size
            if taken is not batch:
                return batch.slice(taken.rows)
        return None

    def matcher(self) -> Matcher:
        made = matcher_of(self._spec, self._batches)
        self._memory.resize(min(made.nbytes + coded_bytes(made.rows), self._memory.size))
        return made

    def drain(self) -> Iterator[Batch]:
        """Give the batches back, letting go of each."""
        self._batches.reverse()
        while self._batches:
            yield self._batches.pop()
