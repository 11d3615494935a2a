"""Samples, and the counts of distinct values drawn from them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.source_samples import every_type

from joinshuffle.columns.encodings import plain
from joinshuffle.plan.types import engine_type, is_scalar_key
from joinshuffle.sources import open_table
from joinshuffle.sources.sampling import MAX_SAMPLED_WIDTH, SAMPLE_ROWS

ROWS = 1_000_000


@pytest.fixture(scope="module")
def data():
    rng, position = np.random.default_rng(3), np.arange(ROWS)
    columns = {"unique": position, "runs": position // 5, "spread": rng.integers(0, 50_000, ROWS), "few": position % 9}
    return pa.table({name: values * 1001 for name, values in columns.items()})


@pytest.fixture(scope="module", params=[None, 20_000, ROWS], ids=["memory", "small groups", "one group"])
def source(request, data, tmp_path_factory):
    if request.param is None:
        return pa.Table.from_batches(data.to_batches(70_000))
    path = tmp_path_factory.mktemp("sampling") / "t.parquet"
    pq.write_table(data, path, row_group_size=request.param)
    return path


def test_distinct_counts(source, data):
    counts = [open_table(source).distinct(name) for name in data.schema.names]
    assert counts == pytest.approx([ROWS, ROWS / 5, 50_000, 9], rel=0.15)


def test_a_sample_is_whole_rows_and_always_the_same(source):
    table = open_table(source)
    sample = table.sample(["unique", "few"])
    unique, few = (array.to_numpy() // 1001 for array in sample.arrays)
    assert sample.rows == len(unique) == SAMPLE_ROWS and (unique % 9 == few).all()
    assert sample.clustered == (set() if isinstance(source, pa.Table) else {"unique"})
    assert table.sample(["few"]).arrays[0] is sample.arrays[1]
    assert open_table(source).sample(["unique", "few"]) == sample


@every_type
def test_any_type(array, tmp_path):
    data = pa.table({"x": pa.chunked_array([array, array.slice(1)])})
    sources = [data, data.slice(0, 0)]
    try:
        pq.write_table(data, tmp_path / "t")
        pq.read_table(tmp_path / "t")
        sources.append(tmp_path / "t")
    except (pa.ArrowException, OSError):
        pass
    for table in map(open_table, sources):
        kind = engine_type(table.schema.field("x").type)
        assert (table.distinct("x") or 0) <= table.rows
        if is_scalar_key(kind) and table.statistics("x").width <= MAX_SAMPLED_WIDTH:
            assert len(plain(table.sample(["x"]).arrays[0], kind)) == table.rows
        else:
            assert table.sample(["x"]) is None


def test_wide_values_are_not_sampled():
    assert open_table(pa.table({"x": ["y" * 10_000]})).sample(["x"]) is None


def test_statistics_survive_a_lost_file_and_follow_a_new_one(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"x": ["a", "b"]}), path)
    table = open_table(path)
    path.unlink()
    assert (table.sample(["x"]), table.distinct("x")) == (None, None)
    pq.write_table(pa.table({"x": ["a", "b", "c"]}), path)
    assert table.refreshed().distinct("x") == 3
