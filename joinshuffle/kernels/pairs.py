"""Turns key numbers into row numbers, and assigns rows to partitions."""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel

U: Any = np.uint64


@kernel
def is_sequence(ids: Array) -> bool:
    differ = 0
    for i in range(len(ids)):
        differ |= ids[i] ^ i
    return differ == 0


@kernel
def keep_found(ids: Array, rows: Array, found: Array) -> int:
    """Lists the rows whose id is not -1, and their ids. Returns how many there are."""
    count = 0
    for i in range(len(ids)):
        rows[U(count)], found[U(count)] = i, ids[i]
        count += ids[i] >= 0
    return count


@kernel
def expand(
    rows: Array, begins: Array, ends: Array, at: int, done: int, probe: Array, build: Array
) -> tuple[int, int, int]:
    """Pairs each of `rows` with its range of build rows, until the outputs are full.

    It resumes at item `at`, of which `done` pairs are out already. It returns the pairs written and where to resume.
    """
    count = 0
    while at < len(rows):
        begin = begins[U(at)] + done
        size = min(max(ends[U(at)] - begin, 0), len(probe) - count)
        for j in range(size):
            probe[U(count + j)], build[U(count + j)] = rows[U(at)], begin + j
        count += size
        if begin + size < ends[U(at)]:
            return count, at, done + size
        at, done = at + 1, 0
    return count, at, 0


@kernel
def partitions_of(hashes: Array, partitions: int, ids: Array) -> None:
    """Writes each hash's partition to `ids`.

    The top 20 bits of a hash are its bucket, and each partition takes an equal, contiguous range of buckets.
    """
    for i in range(len(hashes)):
        ids[i] = ((hashes[i] >> U(44)) * U(partitions)) >> U(20)


@kernel
def round_robin(marks: Array, ids: Array, turn: int, partitions: int) -> int:
    """Assigns the rows whose mark is not -1 to partitions round-robin, and returns the partition that is next."""
    turn %= partitions
    for i in range(len(ids)):
        hot = int(marks[i] >= 0)
        ids[i] += (turn - ids[i]) * hot
        turn += hot
        turn *= turn != partitions
    return turn
