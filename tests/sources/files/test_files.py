"""Files through a cluster: local ones, and those of an S3 server on loopback."""

import gzip
import json
import re
import traceback

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.object_store import KEY, SECRET, serving

import joinshuffle as js
from joinshuffle.sources import open_table


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        yield running


@pytest.fixture
def options(server):
    return server.options


@pytest.fixture
def store(server):
    return server.files


def put(store, path, **columns):
    with store.open(path, "wb") as stream:
        pq.write_table(pa.table(columns), stream)


def rows(frame):
    return [tuple(row.values()) for row in frame.to_arrow().to_pylist()]


def test_a_filter_prunes_partitions(session, tmp_path):
    pq.write_to_dataset(pa.table({"day": [1, 2, 2, 3], "k": [7, 8, 9, 9]}), tmp_path / "t", ["day"])
    (tmp_path / "names.csv").write_text("k;name\n8;a\n9;b\n")
    session.register("t", tmp_path / "t")
    session.register("names", tmp_path / "names.csv", csv={"delimiter": ";"}, partitions=3)
    query = session.sql("SELECT day, name FROM t JOIN names USING (k) WHERE day = 2 ORDER BY name")
    assert rows(query) == [(2, "a"), (2, "b")]
    assert {scan["table"]: scan["rows_read"] for scan in query.profile.to_dict()["scans"]}["t"] == 2


def test_s3_tables_are_seen_as_they_are_now(session, store, options):
    put(store, "shop/t/day=1/a.parquet", k=[1])
    store.pipe({"shop/t/_SUCCESS": b"", "shop/names/a.csv.gz": gzip.compress(b"k,name\n1,a\n2,b\n")})
    session.register("t", "s3://shop/t/", storage_options=options)
    session.register("names", "s3://shop/names/*.gz", storage_options=options)
    query = session.sql("SELECT day, name FROM t JOIN names USING (k) ORDER BY day")
    assert rows(query) == [(1, "a")]
    put(store, "shop/t/day=1/a.parquet", k=[2])
    put(store, "shop/t/day=2/a.parquet", k=[1])
    assert rows(query) == [(1, "b"), (2, "a")]
    splits = open_table("s3://shop/t", storage_options=options).splits(1)
    shown = f"{query.explain().details()} {query.profile} {json.dumps(query.profile.to_dict())} {query} {splits}"
    assert KEY not in shown and SECRET not in shown


def test_writing_to_s3(session, store, options):
    session.register("t", pa.table({"k": range(100)}), partitions=2)
    session.table("t").to_parquet("s3://shop/out/t", storage_options=options)
    with pytest.raises(js.Error, match="s3://shop/out/t exists"):
        session.table("t").to_parquet("s3://shop/out/t", storage_options=options)
    few = session.sql("SELECT k FROM t WHERE k < 50")
    few.to_parquet("s3://shop/out/t", distributed_by="k", buckets=2, overwrite=True, storage_options=options)
    names = [re.sub("-[0-9a-f]{16}", "", path.removeprefix("shop/out/t/")) for path in store.find("shop/out")]
    assert names == ["_joinshuffle.json", "part-00000.parquet", "part-00001.parquet"]
    session.register("out", "s3://shop/out/t", storage_options=options)
    query = session.sql("SELECT COUNT(*) FROM out a JOIN out b USING (k)")
    assert rows(query) == [(50,)]
    assert query.profile.to_dict()["joins"][0]["strategy"] == "colocate"
    with pytest.raises(js.Error, match="no such folder or bucket"):
        few.to_parquet("s3://mistyped/t", storage_options=options)


def test_a_signed_url_is_read_and_never_shown(store, options):
    store.pipe({"shop/good.csv": b"k\n1\n", "shop/bad.csv": b"k,v\n1,2\n3\n"})
    assert open_table(store.sign("shop/good.csv")).rows == 1
    for url, given in [
        (store.sign("shop/bad.csv"), None),
        (store.sign("shop/absent.csv").replace("://", f"://me:{SECRET}@"), None),
        (f"s3://{KEY}:{SECRET}@shop/absent", options),
        ("s3://shop/absent", options),
        ("s3://shop/absent", options | {"mistyped": SECRET}),
    ]:
        with pytest.raises(js.Error, match=r"bad\.csv|absent") as raised:
            open_table(url, storage_options=given)
        shown = "".join(traceback.format_exception(raised.value))
        assert KEY not in shown and SECRET not in shown and "Signature" not in shown
