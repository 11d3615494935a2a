"""Finds where each of many words belongs in its own sorted run."""

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel

_LANES = 64


@kernel
def find_last_below(words: Array, starts: Array, runs: Array, wanted: Array, or_equal: bool, out: Array) -> None:
    """Finds for each row the last word of its run that is below the wanted one, or -1 if there is none.

    Run n is `words[starts[n]:starts[n + 1]]`, and run -1 is empty. Many searches advance together and without
    branches, so that the processor waits for their cache misses at the same time.
    """
    bases, sizes = np.empty(_LANES, np.int64), np.empty(_LANES, np.int64)
    for first in range(0, len(out), _LANES):
        count, longest = min(_LANES, len(out) - first), 0
        for lane in range(count):
            run = runs[first + lane]
            bases[lane] = starts[run] if run >= 0 else 0
            sizes[lane] = starts[run + 1] - starts[run] if run >= 0 else 0
            bases[lane] *= sizes[lane] > 0
            longest = max(longest, sizes[lane])
        while longest > 1:
            for lane in range(count):
                half = sizes[lane] >> 1
                word, limit = words[np.uint64(bases[lane] + half)], wanted[np.uint64(first + lane)]
                bases[lane] += half & -np.int64((word < limit) | (or_equal & (word == limit)))
                sizes[lane] -= half
            longest -= longest >> 1
        for lane in range(count):
            out[first + lane] = -1
            if sizes[lane]:
                word, limit = words[bases[lane]], wanted[first + lane]
                if word < limit or (or_equal and word == limit):
                    out[first + lane] = bases[lane]
