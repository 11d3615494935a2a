"""Find how many of a join's rows each key gives, in case the join explodes.

It samples the pairs as they are made, so it is the same whichever side builds, and under every algorithm. A join whose
build keys are unique samples nothing, and one that gives no more rows than it probes hardly ever hashes its sample.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.boundary import shown_value
from joinshuffle.columns.encodings import row_numbers
from joinshuffle.expressions import evaluate_all
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.placement import row_hashes
from joinshuffle.plan.expressions import Expr, columns_of
from joinshuffle.plan.join_terms import JoinKey
from joinshuffle.plan.metrics import KeyOutput

_SAMPLE_PAIRS = 2048  # are taken from the first run of pairs; later runs give ever fewer
_MOST_PENDING_BYTES = 128 << 10
_MOST_PENDING_RUNS = 64
_MOST_KEYS, _MOST_NAMED_KEYS = 128, 8
_FEWEST_PAIRS = 200
# These fractions are spread evenly but in no rhythm, since every n-th row would miss keys in a repeating pattern.
_SPREAD = np.arange(_MOST_KEYS) * (5**0.5 - 1) / 2 % 1


class DuplicateWatch:
    def __init__(self, keys: Sequence[JoinKey]) -> None:
        self._sides = [key.left for key in keys], [key.right for key in keys]
        self._pairs = self._searches = self._matched_keys = 0
        self._random: np.random.Generator | None = None
        self._pending: list[tuple[Batch, Sequence[Expr], float]] = []  # with the pairs that each row stands for
        self._pending_bytes = 0
        self._rows: Counter[int] = Counter()
        self._values: dict[int, tuple[Any, ...]] = {}

    def note_keys(self, begins: Array) -> None:
        """Takes the first build row of each probe row's key, to learn of keys that give too few rows to be sampled."""
        self._searches += bool(len(begins))
        if len(begins) and self._matched_keys < _MOST_KEYS // 2 and self._searches.bit_count() == 1:
            some = begins[(_SPREAD * len(begins)).astype(np.int32)]
            self._matched_keys = max(self._matched_keys, len(set(some.tolist())))

    def sample(self, probe: Batch, probe_rows: Array) -> None:
        """Takes a run of pairs, as the rows of `probe` that are in them. That may be either side of the join."""
        self._pairs += len(probe_rows)
        weight = max(self._pairs / _SAMPLE_PAIRS, 1.0)
        if weight > 1:
            self._random = self._random or np.random.default_rng(self._pairs)
            size = int(len(probe_rows) / weight + self._random.random())
            probe_rows = probe_rows[self._random.integers(0, len(probe_rows), size)] if size else probe_rows[:0]
        if not len(probe_rows):
            return
        keys = next(side for side in self._sides if all(column.id in probe.arrays for column in columns_of(side)))
        taken = probe.select(columns_of(keys)).take(row_numbers(probe_rows))
        self._pending.append((taken, keys, weight))
        self._pending_bytes += taken.nbytes
        if self._pending_bytes > _MOST_PENDING_BYTES or len(self._pending) > _MOST_PENDING_RUNS:
            self._count_pending()

    def result(self, probe_rows: int) -> KeyOutput:
        if self._pairs <= max(probe_rows, _FEWEST_PAIRS):
            return KeyOutput(matched_keys=self._matched_keys)
        self._count_pending()
        return KeyOutput(self._rows, self._values, self._matched_keys)

    def _count_pending(self) -> None:
        if not self._pending:
            return
        types = [key.type for key in self._sides[0]]
        parts = [evaluate_all(keys, batch) for batch, keys, _ in self._pending]
        sizes = [batch.rows for batch, _, _ in self._pending]
        hashes = np.concatenate([row_hashes(arrays, types, size) for arrays, size in zip(parts, sizes, strict=True)])
        distinct, firsts, positions = np.unique(hashes, return_index=True, return_inverse=True)
        rows = np.bincount(positions, np.repeat([weight for _, _, weight in self._pending], sizes))
        starts = np.cumsum([0, *sizes])
        for rank, at in enumerate(np.argsort(-rows)[:_MOST_KEYS].tolist()):
            word = int(distinct[at])
            self._rows[word] += round(rows[at])
            if rank < _MOST_NAMED_KEYS and word not in self._values:
                part = int(np.searchsorted(starts, firsts[at], "right")) - 1
                row = int(firsts[at] - starts[part])
                self._values[word] = tuple(map(shown_value, (array.slice(row, 1) for array in parts[part]), types))
        self._rows = Counter(dict(self._rows.most_common(_MOST_KEYS)))
        self._values = {word: key for word, key in self._values.items() if word in self._rows}
        self._pending, self._pending_bytes = [], 0
