"""Our Snappy kernel gives what Arrow's decoder gives, refuses what that refuses, and writes only within its room."""

import os

import numpy as np
import pyarrow as pa
import pytest

from joinshuffle.kernels import page_table, snappy

SEEDS = int(os.environ.get("JOINSHUFFLE_SEEDS", "6"))
CODEC = pa.Codec("snappy")
_FENCE = 256


def decompressed(pages):
    """Takes the stored bytes and the size of each page. It returns their data, or None if any is damaged."""
    stored = [np.frombuffer(page, np.uint8) for page, _ in pages]
    table = np.zeros((len(pages), page_table.ROW_LENGTH), np.int64)
    table[:, page_table.LEVELS_AT] = [page.ctypes.data for page in stored]
    table[:, page_table.STORED_BYTES] = list(map(len, stored))
    table[:, page_table.DATA_BYTES] = [size for _, size in pages]
    fenced = np.full(sum(size + snappy.SLACK_BYTES for _, size in pages) + 2 * _FENCE, 77, np.uint8)
    is_whole = snappy.decompress(table, np.arange(len(pages)), fenced[_FENCE:-_FENCE])
    assert set(fenced[:_FENCE]) == set(fenced[-_FENCE:]) == {77}
    return [page_table.data_of(page).tobytes() for page in table] if is_whole else None


def numbers(rng):
    count = int(rng.choice([1, 3, 40, 700, 20_000]))
    values = rng.integers(0, rng.choice([1, 2, 100, 10**6, 10**12]), count) * (rng.random(count) < rng.choice([0.1, 1]))
    values = np.repeat(np.sort(values) if rng.random() < 0.3 else values, rng.choice([1, 1, 4, 30]))[:count]
    return (
        values / 100 if rng.random() < 0.2 else values.astype(rng.choice(["u1", "i2", "i4", "i8", ">i8"]))
    ).tobytes()


def of_any_elements(rng):
    """Returns a page and its size, with the elements that no common writer makes: far copies, and padded lengths."""
    body, size = bytearray(), 0
    for _ in range(rng.choice([1, 5, 300])):
        kind = int(rng.integers(4)) if size else 0
        length = int(rng.integers(4, 12) if kind == 1 else rng.integers(1, rng.choice([9, 65 if kind else 257])))
        offset = int(rng.integers(min(max(size, 1), rng.choice([10, 2047])))) + 1
        if kind == 1:
            body += bytes([offset >> 8 << 5 | length - 4 << 2 | 1, offset & 255])
        elif kind:
            body += bytes([length - 1 << 2 | kind]) + offset.to_bytes(2 * kind - 2, "little")
        elif length > 60 or rng.random() < 0.2:
            extra = int(rng.integers(1, 5))
            body += bytes([59 + extra << 2]) + (length - 1).to_bytes(extra, "little") + rng.bytes(length)
        else:
            body += bytes([length - 1 << 2]) + rng.bytes(length)
        size += length
    return bytes([size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + body, size


def random_pages(rng):
    def page():
        return (CODEC.compress(data := numbers(rng), asbytes=True), len(data))

    return [page() if rng.random() < 0.6 else of_any_elements(rng) for _ in range(rng.integers(1, 6))]


def by_arrow(pages):
    try:
        return [CODEC.decompress(page, size, asbytes=True) for page, size in pages]
    except OSError:
        return None


@pytest.mark.parametrize("seed", range(SEEDS))
def test_pages_are_decompressed_as_by_arrow(seed):
    rng = np.random.default_rng(seed)
    for _ in range(30):
        pages = random_pages(rng)
        got = decompressed(pages)
        assert got and got == by_arrow(pages)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_damaged_pages_are_refused_as_by_arrow(seed):
    rng, refused = np.random.default_rng(seed), 0
    for _ in range(15):
        pages = random_pages(rng)
        for _ in range(20):
            page, size = pages[number := rng.integers(len(pages))]
            first = next(at for at, byte in enumerate(page) if byte < 128) + 1  # The page table checks the size.
            at, kind = int(rng.integers(first, len(page))), rng.integers(4)
            rest = [b"", page[at:] + page[first:], rng.bytes(1) + page[at + 1 :], page[at + 1 :]][kind]
            damaged = [*pages[:number], (page[:at] + rest, size), *pages[number + 1 :]]
            got = decompressed(damaged)
            assert got == by_arrow(damaged)
            refused += got is None
    assert 100 < refused < 300
