"""Packs several integers of each row into a few words, giving each only the bits that its range needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from joinshuffle.kernels import row_keys
from joinshuffle.kernels.compiler import Array, frozen, full
from joinshuffle.keys.words import NO_NULLS

_WORD_BITS = 64
_SPARE_BITS = 2  # Any range may grow fourfold before the words must be laid out again.


class Part(NamedTuple):
    integers: Array
    valid: Array  # It is empty if none is NULL.


class _Field(NamedTuple):
    """An integer is packed as its distance from `low`, which wraps around. A NULL is zero, and has its flag set."""

    word: int
    shift: int
    bits: int
    low: int


class BitLayout:
    def __init__(self, samples: Sequence[Sequence[Part]]) -> None:
        """It has room for the integers and the NULLs of all the samples, each of which has every part."""
        columns = list(zip(*samples, strict=True))
        ranges = list(map(_range_of, columns))
        # Fields 0 to n - 1 hold the integers, and the next n their flags.
        needs = [min((high - low).bit_length() + _SPARE_BITS, _WORD_BITS) for low, high in ranges]
        needs += [int(any(len(part.valid) for part in parts)) for parts in columns]
        words: list[list[int]] = []
        for at in sorted(range(len(needs)), key=lambda at: -needs[at]):
            roomy = (word for word in words if sum(needs[other] for other in word) + needs[at] <= _WORD_BITS)
            if (word := next(roomy, None)) is None:
                words.append(word := [])
            word.append(at)
        self._fields: dict[int, _Field] = {}
        for number, members in enumerate(words):
            own, shift = [at for at in members if at < len(ranges)], 0
            extra = (_WORD_BITS - sum(needs[at] for at in members)) // max(len(own), 1)
            for at in members:
                bits, (low, high) = (needs[at] + extra, ranges[at]) if at in own else (needs[at], (0, 1))
                # A field that fills its word is not moved, so that the words are in the order of the integers.
                start = low - max((1 << bits) - 1 - (high - low), 0) // 2 if bits < _WORD_BITS else 0
                self._fields[at] = _Field(number, shift % _WORD_BITS, bits, (start + 2**63) % 2**64 - 2**63)
                shift += bits
        self.words, self._parts = len(words), len(ranges)

    def packed(self, parts: Sequence[Part]) -> Array | None:
        """Returns a matrix with a row of words for each row of the parts, or None if a value has no room."""
        packed = full(len(parts[0].integers) * self.words, 0, np.int64)
        for at, (integers, valid) in enumerate(parts):
            field, flag = self._fields[at], self._fields[self._parts + at]
            seen = row_keys.pack_bits(packed[field.word :], self.words, integers, valid, field.low, field.shift)
            if seen % 2**64 >> field.bits or (len(valid) and not flag.bits):
                return None
            if len(valid):
                row_keys.flag_nulls(packed[flag.word :], self.words, valid, flag.shift)
        return frozen(packed.reshape(-1, self.words))

    def unpacked(self, packed: Array) -> list[Part]:
        def integers(field: _Field) -> Array:
            digits = packed[:, field.word].view(np.uint64) >> np.uint64(field.shift) & np.uint64((1 << field.bits) - 1)
            return frozen(digits.view(np.int64) + field.low)

        flags = [self._fields[self._parts + at] for at in range(self._parts)]
        return [
            Part(integers(self._fields[at]), frozen(integers(flag) == 0) if flag.bits else NO_NULLS)
            for at, flag in enumerate(flags)
        ]


def _range_of(parts: Sequence[Part]) -> tuple[int, int]:
    present = [own for integers, valid in parts if len(own := integers[valid] if len(valid) else integers)]
    return min((int(own.min()) for own in present), default=0), max((int(own.max()) for own in present), default=0)
