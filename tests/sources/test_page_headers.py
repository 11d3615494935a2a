"""Page headers are parsed as Arrow wrote them, and no bytes make the parser fail in another way than ValueError."""

import contextlib
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from joinshuffle.kernels.thrift import DICTIONARY_PAGE
from joinshuffle.sources.page_headers import parse_page_header
from joinshuffle.sources.page_limits import chunk_start


def written(**options):
    sink = pa.BufferOutputStream()
    table = pa.table({"s": [None if n % 7 == 0 else f"{n % 300:040}" for n in range(2000)]})
    pq.write_table(table, sink, data_page_size=200, write_batch_size=100, write_page_checksum=True, **options)
    chunk = pq.read_metadata(pa.BufferReader(data := sink.getvalue())).row_group(0).column(0)
    return data.to_pybytes()[chunk_start(chunk) :][: chunk.total_compressed_size], chunk


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_the_pages_add_up_to_the_footer(version, dictionary):
    data, chunk = written(data_page_version=version, use_dictionary=dictionary)
    pages = []
    while data:
        pages.append(page := parse_page_header(data))
        assert all(parse_page_header(data[:cut]) is None for cut in range(page.start))
        data = data[page.start + page.stored_bytes :]
    assert (pages[0].kind == DICTIONARY_PAGE) == dictionary
    assert sum(page.values for page in pages[dictionary:]) == 2000
    assert sum(page.start + page.decoded_bytes for page in pages) == chunk.total_uncompressed_size


def test_fields_of_later_versions_are_skipped():
    data, _ = written()
    page = parse_page_header(data)
    booleans, mapping, double = b"\x09\x28\x21\x01\x02", b"\x1b\x01\x85\x01a\x02", b"\x17" + bytes(8)
    longer = data[: page.start - 1] + booleans + mapping + double + b"\0"
    assert parse_page_header(longer) == page._replace(start=len(longer))


@pytest.mark.parametrize(
    "data",
    [b"\0", b"\x1c" * 99, b"\x15" + b"\xff" * 11, b"\x1e", b"\x18\xff\xff\xff\x7f", b"\x15\x02\x15\x01\x15\x01\0"],
)
def test_a_damaged_header_is_refused(data):
    with pytest.raises(ValueError, match="a page header is damaged"):
        parse_page_header(data)


def test_changed_bytes_give_a_header_in_bounds_or_a_refusal():
    rng, (data, _) = random.Random(0), written(use_dictionary=False)
    for _ in range(2000):
        changed = bytearray(data[:200])
        changed[rng.randrange(40)] = rng.randrange(256)
        with contextlib.suppress(ValueError):
            page = parse_page_header(bytes(changed))
            assert page is None or (page.start <= 200 and min(*page[:4], page.values) >= 0)
