"""A merge's partitions: their order, divisions and sizes, and that those of separate calls belong together."""

import gc
import os
import tempfile

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support.harness import local_cluster
from support.small_clusters import until

import joinshuffle as js

ROWS = 700_000  # A result of so many rows stays in the workers' stores.


def opaque(frame, npartitions):
    return dd.from_pandas(frame, npartitions).map_partitions(lambda part: part)


def facts(part, rows):
    ids = np.arange(part * rows, (part + 1) * rows)
    return pd.DataFrame({"k": np.where(ids % 3, 7, ids % 1000), "id": ids, "half": ids / 2})


def large_merge(rows=ROWS, **options):
    left = dd.from_map(facts, range(4), rows=rows // 4, meta=facts(0, 0))
    return js.merge(left, pd.DataFrame({"k": range(1000), "label": np.arange(1000) * 2}), on="k", **options)


@pytest.mark.parametrize("rows", [400, ROWS])
@pytest.mark.parametrize("broadcast", [True, False])
def test_partitions_are_even_and_in_the_order_of_pandas(rows, broadcast):
    parts = dask.compute(*large_merge(rows, broadcast=broadcast, npartitions=7).to_delayed())
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    assert pd.concat(parts)["id"].tolist() == list(range(rows))


def test_columns_that_are_computed_apart_line_up():
    merged = large_merge(broadcast=False, npartitions=5)
    ids, halves = (merged[name].to_dask_array(lengths=True) for name in ("id", "half"))
    assert ids.chunks == halves.chunks and np.array_equal(ids.compute(), 2 * halves.compute())


@pytest.fixture
def new_keys(client):
    """Gives a function that lists the scheduler's keys, less those that earlier tests on the cluster have."""

    def keys():
        gc.collect()
        return set(client.run_on_scheduler(lambda dask_scheduler: [str(key) for key in dask_scheduler.tasks]))

    earlier = keys()
    return lambda: keys() - earlier


@pytest.mark.parametrize("rows", [100, ROWS])
def test_partitions_computed_one_by_one_come_from_one_run(new_keys, tmp_path, rows):
    def in_another_order(_):
        tempfile.mkdtemp(dir=tmp_path)
        ids = np.random.default_rng(len(os.listdir(tmp_path))).permutation(rows)
        return pd.DataFrame({"k": 1, "id": ids, "a": 0, "b": 0})

    merged = js.merge(
        dd.from_map(in_another_order, [0], meta=dict.fromkeys(["k", "id", "a", "b"], "int64")),
        pd.DataFrame({"k": [1]}),
        npartitions=3,
    )
    assert sorted(pd.concat(part.compute() for part in merged.to_delayed())["id"]) == list(range(rows))
    assert len(os.listdir(tmp_path)) == 1
    until(lambda: not any("joinshuffle_driver" in key for key in new_keys()))
    assert sorted(pd.concat(part.compute() for part in merged.partitions)["id"]) == list(range(rows))
    assert len(os.listdir(tmp_path)) == 2


def test_a_partly_read_result_goes_with_its_frame(new_keys):
    merged = large_merge(npartitions=3)
    assert len(merged.tail()) == 5
    assert any("joinshuffle_driver" in key for key in new_keys())
    del merged
    until(lambda: not any("joinshuffle" in key for key in new_keys()))


def test_a_persisted_input_outlives_its_frame(client):
    left = dd.from_pandas(pd.DataFrame({"k": range(50)}), 5).persist()
    scattered = dd.from_delayed([client.scatter(pd.DataFrame({"k": range(0, 100, 2)}))], meta={"k": "int64"})
    held = js.merge(left, scattered, on="k").persist()
    del left, scattered
    gc.collect()
    assert sorted(held.compute()["k"]) == list(range(0, 50, 2))


def test_a_large_pandas_frame_is_spread_over_the_workers():
    left = pd.DataFrame({"k": np.arange(5_000_000) % 10})
    with pytest.warns(UserWarning, match="large graph"):
        assert js.merge(left, pd.DataFrame({"k": [3]})).k.sum().compute() == 1_500_000


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize(
    "index", [np.arange(40) // 2, pd.date_range("2024-03-01", periods=40), [f"k{n:02}" for n in range(40)]]
)
def test_sorted_indexes_keep_their_order_and_divisions(how, index):
    left, right = pd.DataFrame({"a": np.arange(30.0)}, index[:30]), pd.DataFrame({"b": np.arange(25.0)}, index[15:])
    sides, options = (opaque(left, 4), dd.from_pandas(right, 3)), {"left_index": True, "right_index": True, "how": how}
    got, want = js.merge(*sides, **options), left.merge(right, **options)
    assert got.divisions == tuple(sorted({*sides[0].divisions, *sides[1].divisions}))
    for part, low, high in zip(dask.compute(*got.to_delayed()), got.divisions, got.divisions[1:], strict=False):
        assert all(low <= key < high or key == high == got.divisions[-1] for key in part.index)
    pd.testing.assert_frame_equal(got.compute(), want, check_freq=False, check_index_type=False)
    pd.testing.assert_frame_equal(
        got.loc[index[17] : index[22]].compute(),
        want.loc[index[17] : index[22]],
        check_freq=False,
        check_index_type=False,
    )


def test_a_lookup_keeps_the_time_series():
    days = pd.date_range("2024-01-01", periods=30, name="day")
    sales, prices = pd.DataFrame({"item": np.arange(30) % 4}, days), pd.DataFrame({"price": [1.0, 2.0, 4.0]})
    options = {"left_on": "item", "right_index": True, "how": "left"}
    got, want = js.merge(dd.from_pandas(sales, 3), dd.from_pandas(prices, 2), **options), sales.merge(prices, **options)
    for step in (
        lambda frame: frame.price.ffill(),
        lambda frame: frame.price.diff(),
        lambda frame: frame.item.cumsum(),
    ):
        pd.testing.assert_series_equal(step(got).compute(), step(want), check_freq=False)


def test_head_gives_the_first_rows_however_few_each_partition_has():
    merged = js.merge(opaque(pd.DataFrame({"k": range(10)}), 2), pd.DataFrame({"k": range(3, 10)}))
    assert merged.npartitions > 7 and list(merged.head()["k"]) == [3, 4, 5, 6, 7]


def test_a_partition_that_would_kill_its_reader_is_refused_with_the_count_to_pass():
    side = pd.DataFrame({"k": np.zeros(3000, np.int64), "a": 1, "b": 2.0})
    with local_cluster(memory="700MiB") as client, client.as_current():
        with pytest.raises(js.Error, match=r"9,000,000 rows.*Pass npartitions=(\d+)") as refusal:
            js.merge(side, side, on="k", npartitions=2).map_partitions(len).compute()
        enough = int(refusal.value.args[0].partition("npartitions=")[2].split()[0])
        assert js.merge(side, side, on="k", npartitions=enough).map_partitions(len).compute().sum() == 9_000_000


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
def test_a_local_scheduler_reads_a_large_result(scheduler):
    lengths = large_merge(npartitions=3).map_partitions(len).compute(scheduler=scheduler)
    assert lengths.sum() == ROWS
