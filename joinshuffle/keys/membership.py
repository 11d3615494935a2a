"""Sets of keys that answer "certainly not" or "perhaps"."""

import numpy as np

from joinshuffle.kernels import bloom
from joinshuffle.kernels.compiler import Array, empty, frozen, full


class BloomFilter:
    """Of 64-bit words. At two bytes a key, about one absent key in a hundred passes."""

    def __init__(self, nbytes: int) -> None:
        self._cells = full(max(nbytes // 8, 1), 0, np.uint64)

    @property
    def nbytes(self) -> int:
        return self._cells.nbytes

    def add(self, words: Array) -> None:
        bloom.add(self._cells, frozen(words.view(np.int64)))

    def may_have(self, words: Array) -> Array:
        found = empty(len(words), np.bool_)
        bloom.test(self._cells, frozen(words.view(np.int64)), found)
        return found
