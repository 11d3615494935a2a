"""A page that a worker has no room for is refused by name, and everything else is read."""

import dask.dataframe as dd
import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from support.lake_tables import catalog_in
from support.object_store import serving
from support.small_clusters import threaded_cluster

import joinshuffle as js
from joinshuffle.sources import open_table, page_limits

RNG = np.random.default_rng(0)
TEXTS = pa.table({"k": range(300), "s": [RNG.bytes(5000).hex() for _ in range(300)]})
LONGEST = "SELECT COUNT(*) AS n, MAX(LENGTH(s)) AS longest FROM t"
ANSWER = [{"n": 300, "longest": 10_000}]
SMALL_PAGES = {"write_batch_size": 1, "data_page_size": 30_000, "dictionary_pagesize_limit": 30_000}
REFUSAL = (
    r'\.parquet: its column "s" has a (dictionary )?page of [12]\.\d+ MiB.* 10.00 MiB of memory and 3 threads.*write_b'
)


@pytest.fixture(scope="module")
def client():
    with threaded_cluster() as connected:
        yield connected


@pytest.fixture(autouse=True)
def small_worker(monkeypatch):
    """Each of the three threads has room for 1 MiB."""
    monkeypatch.setattr(page_limits, "memory_limit", lambda worker: 10 << 20)
    monkeypatch.setattr(page_limits, "_PLANNING_BYTES", 1 << 20)


def longest(session, source, **options):
    session.register("t", source, **options)
    return session.sql(LONGEST).to_arrow().to_pylist()


@pytest.mark.parametrize("opened", [str, ds.dataset])
@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "data_page_version": "2.0", "compression": "none"}])
def test_only_a_large_page_on_a_small_worker_is_refused(session, tmp_path, monkeypatch, opened, options):
    pq.write_table(TEXTS, large := tmp_path / "large.parquet", **options)
    pq.write_table(TEXTS, small := tmp_path / "small.parquet", **options, **SMALL_PAGES)
    assert longest(session, opened(small)) == ANSWER
    with pytest.raises(js.Error, match="large" + REFUSAL):
        longest(session, opened(large))
    assert session.sql("SELECT MAX(k) AS k FROM t").to_arrow().to_pylist() == [{"k": 299}]
    monkeypatch.setattr(page_limits, "memory_limit", lambda worker: 200 << 20)
    assert longest(session, opened(large)) == ANSWER


def test_a_large_page_is_found_after_small_ones_whose_headers_straddle_reads(session, tmp_path):
    texts = [RNG.bytes(length).hex() for length in RNG.integers(1, 2000, 400)]
    path, options = tmp_path / "late.parquet", {"write_batch_size": 1, "data_page_size": 1, "use_dictionary": False}
    pq.write_table(pa.table({"s": [*texts, "x" * 2_500_000]}), path, **options)
    with pytest.raises(js.Error, match=REFUSAL):
        longest(session, path)


def test_the_pages_of_all_columns_count_together(session, tmp_path, monkeypatch):
    monkeypatch.setattr(page_limits, "_ORDINARY_BYTES", 100_000)
    pq.write_table(pa.table(dict.fromkeys("stu", TEXTS["s"][:15])), path := tmp_path / "wide.parquet")
    assert longest(session, path) == [{"n": 15, "longest": 10_000}]
    with pytest.raises(js.Error, match="beside the other columns"):
        session.table("t").to_arrow()


@pytest.mark.parametrize("opened", [str, ds.dataset])
def test_planning_decodes_no_large_page(tmp_path, opened):
    columns = {"s": ["x" * 2_000_000] + ["y"] * 20_000}
    pq.write_table(
        pa.table(columns | {"c": pa.array(columns["s"]).dictionary_encode()}), path := tmp_path / "t.parquet"
    )
    table = open_table(opened(path))
    assert (table.sample(["s"]), table.distinct("s"), table.categories("c")) == (None, None, None)
    assert table.statistics("s").width > 0


def test_delta_and_iceberg_tables_are_guarded(session, tmp_path):
    deltalake.write_deltalake(tmp_path / "delta", TEXTS)
    iceberg = catalog_in(tmp_path).create_table("shop.t", TEXTS.schema)
    iceberg.append(TEXTS)
    for source in tmp_path / "delta", iceberg:
        with pytest.raises(js.Error, match=REFUSAL):
            longest(session, source)


def test_an_object_store_gets_no_request_for_each_header(session, monkeypatch):
    with serving() as server:
        pq.write_table(TEXTS, "shop/large.parquet", filesystem=server.files)
        pq.write_table(TEXTS, "shop/small.parquet", filesystem=server.files, **SMALL_PAGES)
        with pytest.raises(js.Error, match="large" + REFUSAL):
            longest(session, "s3://shop/large.parquet", storage_options=server.options)
        requests = []
        server.answer = lambda method, path: requests.append(method)
        assert longest(session, "s3://shop/small.parquet", storage_options=server.options, partitions=1) == ANSWER
        watched = requests.count("GET")
        monkeypatch.setattr(page_limits, "_watches", lambda *_: [])
        assert longest(session, "s3://shop/small.parquet", storage_options=server.options, partitions=1) == ANSWER
        assert watched == requests.count("GET") - watched


@pytest.mark.parametrize("options", [{}, {"filesystem": "arrow"}])
def test_files_that_dask_reads_for_us_are_guarded(session, tmp_path, options):
    nested = pa.table({"k": TEXTS["k"], "s": [[text] for text in TEXTS["s"].to_pylist()]})
    pq.write_table(nested, tmp_path / "large.parquet")
    pq.write_table(nested, tmp_path / "small.parquet", **SMALL_PAGES)
    large, small = (dd.read_parquet(tmp_path / name, **options) for name in ("large.parquet", "small.parquet"))
    keys = TEXTS.select(["k"]).to_pandas()
    with session.client.as_current():
        for call in js.merge(large, keys, on="k").compute, lambda: session.register("t", large):
            with pytest.raises(js.Error, match=r'large\.parquet: its column "s\.list\.element" has a dictionary page'):
                call()
        assert len(js.merge(small, keys, on="k").compute()) == 300
        session.register("t", large[["k"]])
        assert session.table("t").to_arrow().num_rows == 300
