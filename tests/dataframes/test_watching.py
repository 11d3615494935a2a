"""Where a program looks at one partition at a time, the rows are placed as Dask places them."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support.small_clusters import local_cluster

import joinshuffle as js

pytestmark = pytest.mark.filterwarnings("ignore")

SALES = pd.DataFrame({"k": np.arange(70) % 10, "day": np.arange(70) // 14, "v": np.arange(70.0)})
SHOPS = pd.DataFrame({"k": range(2, 13), "w": 1})


@pytest.fixture(autouse=True)
def current(client):
    with client.as_current():
        yield


def merged(how="inner"):
    return dd.from_pandas(SALES, 3).merge(dd.from_pandas(SHOPS, 3), on="k", how=how)


def sums_by(key):
    return lambda frame: frame.map_partitions(lambda part: part.groupby(key).v.sum())


def check(program):
    with js.accelerate():
        frame = program()
    assert "Join[" in str(js.explain_frame(frame))
    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "tasks"}):  # Dask's sort may deadlock.
        expected = program().compute()
    assert frame.compute().sort_index().equals(expected.sort_index())


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer", "leftsemi"])
def test_a_function_sees_all_the_rows_of_a_key(how):
    check(lambda: sums_by("k")(merged(how).query("v != 3")))


@pytest.mark.parametrize(
    "step",
    [
        lambda frame: frame.sort_values("day"),
        lambda frame: frame.drop_duplicates("day", keep="first")[["day"]].assign(v=1.0),
        lambda frame: frame.groupby("day").v.sum(split_out=2).reset_index(),
    ],
)
def test_a_function_sees_the_partitions_of_a_later_step(step):
    check(lambda: sums_by("day")(step(merged())))


@pytest.mark.parametrize("options", [{"npartitions": 1}, {"npartitions": 2}])
def test_a_function_sees_the_files_beside_a_broadcast(tmp_path, options):
    dd.from_pandas(SALES, 5).to_parquet(tmp_path)
    shops = dd.from_pandas(SHOPS, **options)
    check(lambda: sums_by("day")(dd.read_parquet(tmp_path).merge(shops, on="k", broadcast=True)))


@pytest.mark.parametrize(
    "combine",
    [
        lambda groups: groups.v.nunique() / groups.v.median(),
        lambda groups: groups.v.sum(split_out=2) - groups.v.first(split_out=2) * 0,
        lambda groups: groups.v.median()[groups.v.nunique() > 1],
        lambda groups: dd.concat([groups.v.nunique(), groups.w.median()], axis=1),
    ],
)
def test_groups_line_up_with_those_that_dask_makes(combine):
    check(lambda: combine(merged().groupby("k")))


def test_a_merge_that_dask_aligns_is_left_to_it():
    def program():
        frame = merged()
        frame["total"] = frame.groupby("k").v.transform("sum", meta=("v", "f8"))
        return frame

    with js.accelerate():
        frame = program()
    assert frame.optimize().__dask_keys__() == program().optimize().__dask_keys__()


def test_a_key_that_would_kill_its_reader_is_split_after_all():
    hot = dd.from_pandas(pd.DataFrame({"k": np.r_[np.zeros(4500, int), np.arange(9)], "a": 1, "b": 2.0}), 16)
    with local_cluster(memory="1GiB") as client, client.as_current(), js.accelerate():
        sizes = hot.merge(hot, on="k").map_partitions(lambda part: len(part.columns) and len(part)).compute()
    assert sizes.sum() == 4501**2 + 8 and sizes.max() - sizes.min() <= 1


def test_queries_on_several_threads_leave_dasks_configuration_alone():
    before = dask.config.get("scheduler")
    with dask.config.set(scheduler="threads"), js.accelerate():
        frame = merged()
        for _ in range(5):
            dask.compute(frame.v.sum(), frame.groupby("k").w.sum(), frame)
            assert dask.config.get("scheduler") == "threads"
    assert dask.config.get("scheduler") == before
