import dask.dataframe as dd
import pandas as pd
import pytest

from joinshuffle.cluster.dask_internals import frame_metadata


@pytest.fixture
def frame():
    return dd.from_pandas(pd.DataFrame({"n": [1, 2, 3], "c": pd.Categorical(["a", "b", "a"])}), npartitions=2)


def test_the_meta_has_the_dtypes_and_no_rows(frame):
    pd.testing.assert_frame_equal(frame_metadata.meta_of(frame), frame.compute(scheduler="sync").iloc[:0])


def test_dask_and_the_adapter_agree_on_unknown_categories(frame):
    assert frame_metadata.has_unknown_categories(frame["c"].cat.as_unknown().dtype)
    assert not any(map(frame_metadata.has_unknown_categories, frame.dtypes))
    meta = frame_metadata.with_unknown_categories(frame_metadata.meta_of(frame)["c"])
    assert not frame["c"].map_partitions(lambda series: series, meta=meta).cat.known
