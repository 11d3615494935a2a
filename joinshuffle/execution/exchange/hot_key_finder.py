"""Find hot keys while a task sends its rows, and deal their rows over all partitions.

Each task decides alone, from a sample of each batch, so no pass over the data comes first. It need not agree with the
others: the join copies the other side's rows of every key that any task spread to every partition, their own included.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.boundary import shown_value
from joinshuffle.expressions import evaluate_all
from joinshuffle.kernels import pairs
from joinshuffle.kernels.compiler import Array, frozen
from joinshuffle.keys.key_encoding import WordKeys, all_valid
from joinshuffle.keys.numbering import HashTable
from joinshuffle.keys.placement import row_hashes
from joinshuffle.keys.words import NO_NULLS
from joinshuffle.plan.distribution import Hashed
from joinshuffle.plan.expressions import Expr, columns_of
from joinshuffle.plan.skew import HotKey, SkewWatch

_HOT_SHARE = 1 / 3  # A key is hot if it has more than this share of an average partition's rows so far.
# It must also exceed this share of a partition's expected rows. Until then its rows go to its own partition.
_PROVEN_SHARE = 1 / 8
_FEWEST_ROWS = 200  # in one task
_FEWEST_HITS = 4  # Fewer hits in one batch's sample may be chance.
_MOST_KEYS = 256
_OBSERVED_ROWS = 256


class HotKeyFinder:
    def __init__(self, watch: SkewWatch, target: Hashed, expected_rows: float, source: int) -> None:
        """`expected_rows` estimates this task's rows. Without it, each run of a sorted table would look hot."""
        self._watch, self._partitions, self._expected = watch, target.partitions, expected_rows
        self._types = [key.type for key in target.expressions]
        self._random = np.random.default_rng(source)
        self._seen = self._null_rows = 0
        self._rows: Counter[int] = Counter()
        self._values: dict[int, tuple[object, ...]] = {}  # of the keys that are hot
        self._spread: set[int] = set()
        self._table = HashTable(16 * _MOST_KEYS)
        self._spreads_nulls = False
        self._turn = source
        for word in watch.named:
            self._start_spreading(word)

    def route(self, arrays: Sequence[pa.Array], hashes: Array, ids: Array) -> None:
        """Look for hot keys in a batch, and spread their rows by changing the partition `ids` in place."""
        words = frozen(hashes.view(np.int64))
        valid = all_valid([array for array, safe in zip(arrays, self._watch.null_safe, strict=True) if not safe])
        self._seen += len(words)
        self._null_rows += len(valid) - int(np.count_nonzero(valid))
        self._sample(arrays, words, valid, len(words))
        self._spreads_nulls |= self._watch.spreads and self._null_rows > self._threshold
        if self._spread:
            self._turn = pairs.round_robin(
                self._table.find(WordKeys(words, NO_NULLS)), ids, self._turn, self._partitions
            )
        if self._spreads_nulls and len(valid):
            self._turn = pairs.round_robin(-valid.astype(np.int32), ids, self._turn, self._partitions)

    def observe(self, batch: Batch, keys: Sequence[Expr]) -> None:
        """Look for hot keys in rows that stay where they are. Only a few of the rows are hashed."""
        rows = self._random.integers(0, batch.rows, _OBSERVED_ROWS)
        arrays = evaluate_all(keys, batch.select(columns_of(keys)).take(pa.array(rows)))
        words = row_hashes(arrays, self._types, len(rows)).view(np.int64)
        self._seen += batch.rows
        self._sample(arrays, words, NO_NULLS, batch.rows)

    @property
    def _threshold(self) -> float:
        return max(max(self._expected * _PROVEN_SHARE, self._seen * _HOT_SHARE) / self._partitions, _FEWEST_ROWS)

    def _sample(self, arrays: Sequence[pa.Array], words: Array, valid: Array, stand_for: int) -> None:
        size = min(max(128 * self._partitions, 1024), 1 << 14)
        rows = self._random.integers(0, len(words), size) if size < len(words) else np.arange(len(words))
        weight = stand_for / len(rows)
        rows = rows[valid[rows]] if len(valid) else rows
        distinct, firsts, hits = np.unique(words[rows], return_index=True, return_counts=True)
        for position in np.flatnonzero(hits >= _FEWEST_HITS)[np.argsort(-hits[hits >= _FEWEST_HITS])][:_MOST_KEYS]:
            word, row = int(distinct[position]), int(rows[firsts[position]])
            self._rows[word] += int(hits[position] * weight)
            is_hot = self._rows[word] > self._threshold or word in self._spread
            if is_hot and word not in self._values and len(self._values) < _MOST_KEYS:
                self._values[word] = tuple(map(shown_value, (array.slice(row, 1) for array in arrays), self._types))
                if self._watch.spreads:
                    self._start_spreading(word)

    def _start_spreading(self, word: int) -> None:
        self._spread.add(word)
        self._table.insert(WordKeys(frozen(np.array([word], np.int64)), NO_NULLS))

    def found(self) -> list[HotKey]:
        keys = [
            HotKey(word, self._values.get(word, ()), self._rows[word], word in self._spread)
            for word in self._values.keys() | self._spread
        ]
        if self._spreads_nulls or self._null_rows > self._threshold:
            keys.append(HotKey(None, (None,), self._null_rows, self._spreads_nulls))
        return keys
