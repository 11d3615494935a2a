"""Parquet on an object store is fetched in ranges, ahead of its reader."""

import io
import random
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.object_store import serving
from support.source_samples import batches_of, collected, fields_of

import joinshuffle as js
from joinshuffle.sources import Range, open_table
from joinshuffle.sources.files import read_ahead
from joinshuffle.sources.files.listing import Listing


@pytest.fixture(scope="module")
def server():
    with serving() as started:
        yield started


@pytest.fixture
def small_blocks(monkeypatch):
    for name, size in [("BLOCK", 40), ("_TAIL", 10), ("_GAP", 2), ("_FIRST", 50), ("_AHEAD", 160)]:
        monkeypatch.setattr(read_ahead, f"{name}_BYTES", size << 10)


def numbers(seed):
    return pa.table(dict(zip("abc", np.random.default_rng(seed).random((3, 30_000)), strict=True)))


def put(server, path, table):
    with server.files.open(path, "wb") as stream:
        pq.write_table(table, stream, row_group_size=10_000, compression="none", use_dictionary=False)


def test_any_reads_give_the_files_bytes(server, small_blocks):
    rng = random.Random(0)
    server.files.pipe_file("shop/bytes", data := rng.randbytes(500_000))
    listing = Listing.of(["s3://shop/bytes"], server.options)
    for _ in range(4):
        with read_ahead.open_ranges(listing.location, listing.files()[0]) as stream:
            starts = rng.sample(range(len(data)), 8)
            stream.expect(read_ahead.Wanted(at, at + rng.randrange(90_000), rng.randrange(3)) for at in starts)
            for start in rng.choices([*starts, 0, len(data) - 9], k=12):
                size = rng.choice([1, 3000, 100_000])
                stream.seek(start)
                assert stream.read(size) == data[start : start + size]


def test_only_the_wanted_columns_are_fetched_and_side_by_side(server, small_blocks, monkeypatch):
    put(server, "shop/wide.parquet", table := numbers(0))
    opened, fetched, get = (
        open_table("s3://shop/wide.parquet", storage_options=server.options),
        [],
        read_ahead.ReadAhead._get,
    )
    both = threading.Barrier(2, timeout=60)

    def counted(self, start, stop):
        if start < 80_000:  # The first row group's two blocks must be on their way at once.
            both.wait()
        fetched.append(stop - start)
        return get(self, start, stop)

    monkeypatch.setattr(read_ahead.ReadAhead, "_get", counted)
    fields = fields_of(opened, ["a"])
    assert pa.concat_arrays([batch[fields[0][0]] for batch in batches_of(opened, fields)]) == table["a"].chunk(0)
    assert sum(fetched) < table["a"].nbytes + 80_000


def test_many_files_keep_their_order(server):
    for number in range(20):
        put(server, f"shop/many/{number}.parquet", pa.table({"n": [number]}))
    table = open_table("s3://shop/many", storage_options=server.options)
    assert collected(table)["n"].to_pylist() == list(range(20))


def test_no_row_of_a_replaced_file_is_given_out(server, small_blocks, monkeypatch):
    put(server, "shop/replaced.parquet", table := numbers(0))
    opened, get = open_table("s3://shop/replaced.parquet", storage_options=server.options), read_ahead.ReadAhead._get

    def replaced_halfway(self, start, stop):
        if 480_000 < start < 600_000:  # This is in the last row group.
            put(server, "shop/replaced.parquet", numbers(1))
        return get(self, start, stop)

    monkeypatch.setattr(read_ahead.ReadAhead, "_get", replaced_halfway)
    fields, seen = fields_of(opened), []
    with pytest.raises(js.Error, match="changed while it was being read"):
        for batch in opened.splits(1)[0].read(fields, ()):
            seen += batch[fields[0][0]].to_pylist()
    assert seen == table["a"].to_pylist()[: len(seen)]


def test_a_page_index_spares_the_other_pages_their_fetching(server, small_blocks, monkeypatch):
    table, fetched, get = pa.table({"a": range(400_000)}), [], read_ahead.ReadAhead._get
    pq.write_table(table, file := io.BytesIO(), write_page_index=True, data_page_size=9000, use_dictionary=False)
    server.files.pipe_file("shop/indexed.parquet", file.getvalue())
    opened = open_table("s3://shop/indexed.parquet", storage_options=server.options)
    monkeypatch.setattr(read_ahead.ReadAhead, "_get", lambda *args: fetched.append(args[2] - args[1]) or get(*args))
    assert 300_000 in collected(opened, [Range("a", *[pa.scalar(300_000)] * 2)])["a"].to_pylist()
    assert sum(fetched) < file.tell() / 5
