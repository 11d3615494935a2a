"""Find the keys that make a join explode.

A healthy join only sets aside a few thousand of its build keys. Nothing is hashed or counted until the output has
outgrown both inputs. It works from the inputs alone, so it serves every algorithm, spilled or not.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.boundary import shown_value
from joinshuffle.columns.encodings import row_numbers
from joinshuffle.execution.operators.join.matching import JoinSpec
from joinshuffle.expressions import evaluate_all
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.key_encoding import all_valid
from joinshuffle.keys.placement import row_hashes
from joinshuffle.plan.expressions import Expr, columns_of
from joinshuffle.plan.metrics import OperatorMetrics

_SAMPLE_ROWS, _SAMPLE_BYTES = 4096, 64 << 10  # sampled from the first batch; later ones give ever fewer
_FEWEST_HITS = 8  # A key that a sample has fewer times may repeat there by chance.
_GROWTH = 2  # A join explodes if its output has this many times the rows of both inputs.
_FEWEST_ROWS = 10_000
_MOST_KEYS = 20


@dataclass
class KeySample:
    """This is a weighted sample of a build side's key columns."""

    seen: int = 0
    parts: list[tuple[Batch, float]] = field(default_factory=list)  # with the rows that each of their rows stands for


class DuplicateWatch:
    """The watch samples a join's build keys and, if the output explodes, records the keys that give most rows."""

    def __init__(self, spec: JoinSpec, metrics: OperatorMetrics) -> None:
        self._keys = spec.keys if spec.emits_pairs and spec.kind.is_pairwise else ()
        self._ours, self._theirs = [key.left for key in self._keys], [key.right for key in self._keys]
        self._metrics = metrics
        self._latest: Batch | None = None
        self._copies: tuple[Array, Array] | None = None

    def sample(self, build: Batch, sample: KeySample) -> None:
        if not self._keys:
            return
        keys = build.select(columns_of(self._theirs))
        sample.seen += keys.rows
        size = min(_SAMPLE_ROWS, _SAMPLE_BYTES * keys.rows // max(keys.nbytes, 1)) * keys.rows // sample.seen
        if size >= keys.rows:
            sample.parts.append((keys, 1.0))
        elif size:
            # At random, since every n-th row would meet only some of the keys in a repeating pattern.
            rows = np.random.default_rng(sample.seen).integers(0, keys.rows, size, np.int32)
            sample.parts.append((keys.take(row_numbers(rows)), keys.rows / size))

    def probed(self, probe: Batch, sample: KeySample) -> None:
        if self._keys:
            self._latest = probe.select(columns_of(self._ours))
            if self._is_exploding():
                self._count(self._latest, 1.0, sample)

    def finish(self, sample: KeySample) -> None:
        """Counts the keys of a join that exploded only after it had read its input, as one that sorts or spills does.

        The last probe batch stands for all of them.
        """
        if self._latest and self._metrics.duplicated_keys is None and self._is_exploding():
            self._count(self._latest, self._metrics.probe_rows / self._latest.rows, sample)

    def _is_exploding(self) -> bool:
        metrics = self._metrics
        return metrics.rows > max(_GROWTH * (metrics.probe_rows + metrics.build_rows), _FEWEST_ROWS)

    def _count(self, probe: Batch, weight: float, sample: KeySample) -> None:
        if self._copies is None:
            self._copies = self._build_copies(sample)
        known, copies = self._copies
        found: Counter[tuple[Any, ...]] = self._metrics.duplicated_keys or Counter()
        arrays = evaluate_all(self._ours, probe)
        hashes = row_hashes(arrays, [key.type for key in self._ours], probe.rows)
        valid = all_valid([array for array, key in zip(arrays, self._keys, strict=True) if not key.null_safe])
        rows = np.flatnonzero(np.isin(hashes, known) & (valid if len(valid) else True))
        distinct, firsts, counts = np.unique(hashes[rows], return_index=True, return_counts=True)
        pairs = counts * weight * copies[np.searchsorted(known, distinct)]
        for position in np.argsort(-pairs)[:_MOST_KEYS]:
            row = int(rows[firsts[position]])
            values = (shown_value(array.slice(row, 1), key.type) for array, key in zip(arrays, self._ours, strict=True))
            found[tuple(values)] += int(pairs[position])
        self._metrics.duplicated_keys = Counter(dict(found.most_common(_MOST_KEYS)))

    def _build_copies(self, sample: KeySample) -> tuple[Array, Array]:
        """Returns the sorted hashes of the build keys that surely repeat, and about how many rows each has."""
        if not sample.parts:
            return np.zeros(0, np.uint64), np.zeros(0)
        hashes = np.concatenate([_hashes(self._theirs, part) for part, _ in sample.parts])
        weights = np.concatenate([np.full(part.rows, weight) for part, weight in sample.parts])
        distinct, positions, hits = np.unique(hashes, return_inverse=True, return_counts=True)
        repeats = hits >= (2 if len(hashes) == sample.seen else _FEWEST_HITS)
        return distinct[repeats], np.bincount(positions, weights)[repeats]


def _hashes(keys: Sequence[Expr], batch: Batch) -> Array:
    return row_hashes(evaluate_all(keys, batch), [key.type for key in keys], batch.rows)
