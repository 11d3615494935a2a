"""Lifted steps at the edges of pandas' meaning. Each is compared with plain Dask, and with pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.program_cases import written_program
from support.program_oracle import check_accelerated, left_to_dask

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = pd.DataFrame(
    {
        "k": range(6),
        "whole": [1, 100, 0, -3, 7, 40],
        "narrow": np.array([1, 100, 0, -3, 127, 5], "int8"),
        "real": [1.5, np.nan, -0.0, np.inf, 0.0, np.nan],
        "single": np.array([0.1, np.nan, 2, 3, 0.1, 5], "float32"),
        "nullable": pd.array([1, None, 0, 2, 2, 5], "Int64"),
        "arrow": pd.arrays.ArrowExtensionArray(pa.array([1, np.nan, None, 2, 3, 4])),
        "flag": [True, False] * 3,
        "word": ["a", "b", None, "", "a", "ab"],
        "time": pd.to_datetime([0, None, 3, 24, 48, 72], unit="h"),
        "kind": pd.Categorical(["b", "a", None, "b", "a", "b"], ["b", "a", "unused"]),
    }
)
GROUPS = pd.DataFrame({"k": [0, 1, 2, 3, 4, 5, 0, 1, 9], "group": [0, 0, 1, 1, 2, 2, 1, 2, 0]})


@pytest.fixture(autouse=True)
def current(client):
    with client.as_current():
        yield


def program(text, promises="", first=None):
    first = dd.from_pandas(ROWS, 2) if first is None else first
    return written_program({"a": first, "b": dd.from_pandas(GROUPS, 2)}, text, promises)


def check_lifted(lifted):
    assert not left_to_dask(lifted)
    check_accelerated(lifted)


def test_the_extreme_of_a_nullable_column_is_a_numpy_scalar():
    check_lifted(program("f.assign(p=f.whole - f.nullable.min(), q=f.nullable.max())"))


def test_a_scalar_takes_the_dtype_of_a_narrow_column():
    check_lifted(program("f.assign(p=f.narrow - f.k.max(), q=f.single * f.real.min(), r=f.single == f.single.max())"))


def test_the_extreme_of_no_integers_is_a_float():
    check_lifted(program("f.assign(p=f.whole - f[f.k > 99].whole.max(), q=f[f.k > 99].nullable.min())"))
    check_lifted(program("f[f.k > 99].pipe(lambda none: none.assign(p=none.whole - none.whole.max()))"))
    check_accelerated(program("f.assign(p=f[f.k > 99].flag.max())"))


def test_scalars_are_divided_as_numpy_does_it():
    check_lifted(program("f.whole.sum() // 0, f.whole.sum() % 0, f.whole.sum() / f.whole.count()"))


@pytest.mark.parametrize(
    "value", ["f.narrow.replace(100, 2.5)", "f.narrow.where(f.flag, f.whole * 9)", "f.whole.clip(-1.5, 50)"]
)
def test_a_row_that_is_filtered_out_still_changes_the_dtype(value):
    check_accelerated(program(f"f.assign(p={value}).pipe(lambda g: g[g.k == 0])"))


def test_na_meets_nan_in_a_comparison():
    check_lifted(program("f.assign(p=f.real.between(f.nullable, 3), q=f.nullable <= f.real, r=f.nullable != f.real)"))


def test_nan_among_arrow_floats_is_not_missing(tmp_path):
    ROWS[["k", "arrow"]].to_parquet(path := tmp_path / "rows.parquet")
    text = "f.arrow.count(), f.arrow.max(), f.dropna(subset=['arrow'])[['k']]"
    check_accelerated(program(text, first=dd.read_parquet(path)))


def test_arrow_floats_have_two_zeros():
    check_accelerated(program("f.assign(p=f.real.astype('double[pyarrow]')).groupby('p').size()"))


def test_map_partitions_may_follow_a_merge():
    check_accelerated(program("opaque(f).whole.sum()"))


def test_nullable_zero_by_zero_is_as_missing_as_in_pandas():
    check_lifted(program("(f.nullable / f.nullable).isna()"))


def test_times_are_not_formatted_a_batch_at_a_time():
    assert "as_type" in [step.step for step in left_to_dask(program("f.time.astype(str)"))]


@pytest.mark.parametrize("column", ["word", "nullable", "real"])
def test_value_counts_have_the_dtype_that_dask_gives(column):
    check_lifted(program(f"f.{column}.value_counts(dropna=False)", "index"))


def test_parquet_is_read_through_arrows_filesystem(tmp_path):
    ROWS[["k", "whole", "word"]].to_parquet(path := tmp_path / "rows.parquet")
    check_lifted(program("f", first=dd.read_parquet(str(path), filesystem="arrow")))


def test_an_input_without_rows_keeps_its_categories(tmp_path):
    ROWS[["k", "kind"]].to_parquet(path := tmp_path / "rows.parquet")
    stored = dd.read_parquet(path)
    check_accelerated(program("f", first=stored[stored.k > 99]))


def test_an_input_is_computed_whole_where_dask_cannot_narrow_it():
    text = "merge(opaque(a)[['whole', 'k']].nlargest(2, ['whole', 'k']), b, on='k', how='inner').group.sum()"
    check_accelerated(program(text))


@pytest.mark.parametrize("kept", ["k < 99", "k < 6"])
def test_filled_integers_are_floats_only_if_a_row_lacked_them(kept):
    merged = f"merge(b.query('{kept}'), a[['k', 'whole']], on='k', how='left').whole.fillna(0)"
    check_lifted(program(f"{merged}.to_frame(), {merged}.astype(int), {merged}.astype('float32'), {merged} // 2"))
