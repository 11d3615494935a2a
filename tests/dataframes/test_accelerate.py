"""`js.accelerate`, and what `js.explain_frame` and `js.analyze_frame` say."""

import functools
import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe import merge as merge_imported_early
from support.merge_cases import partitions

import joinshuffle as js

LEFT = pd.DataFrame({"k": np.arange(40) % 9, "x": np.arange(40), "t": np.arange(40) * 2})
RIGHT = pd.DataFrame({"k": [1, 2, 2, 5, 20], "y": [5, 6, 7, 8, 9], "t": [3, 10, 30, 31, 70]})


def sides(left=4, right=2):
    return dd.from_pandas(LEFT, left), dd.from_pandas(RIGHT, right)


def reasons(frame):
    return dict(js.explain_frame(frame).left_to_dask)


MERGES = {
    "method": lambda a, b: a.merge(b, on="k", how="outer", indicator=True),
    "function": lambda a, b: merge_imported_early(a, RIGHT, on="k", how="right"),
    "semi": lambda a, b: a.merge(b, on="k", how="leftsemi"),
    "join": lambda a, b: a.join(b, lsuffix="_a", how="outer"),
    "join on": lambda a, b: a.join(b[["y"]], on="k"),
    "join list": lambda a, b: a[["x"]].join([b[["y"]], b[["t"]]], how="left"),
    "asof": lambda a, b: dd.merge_asof(a, b, on="t", by="k", direction="nearest"),
    "asof index": lambda a, b: dd.merge_asof(a, b, left_index=True, right_index=True),
}


@pytest.mark.parametrize("counts", [(4, 2), (4, 1), (1, 1)], ids=str)
@pytest.mark.parametrize("name", MERGES)
def test_dasks_merges_keep_their_rows_dtypes_and_partitions(name, counts):
    plain = MERGES[name](*sides(*counts))
    with js.accelerate():
        ours = MERGES[name](*sides(*counts))
    assert "Join[" in str(js.explain_frame(ours))
    assert (ours.divisions, list(ours.dtypes)) == (plain.divisions, list(plain.dtypes))
    got, want = ours.compute(), plain.compute()
    if not plain.known_divisions:
        got, want = (frame[want.columns].sort_values(list(want.columns), ignore_index=True) for frame in (got, want))
    pd.testing.assert_frame_equal(got, want)


def test_a_lookup_keeps_the_partitions_of_its_large_side():
    def program():
        left = partitions(LEFT[:3], LEFT[3:30].reset_index(drop=True), LEFT[30:].reset_index(drop=True))
        return left.merge(RIGHT.drop_duplicates("k"), on="k", how="left")

    with js.accelerate():
        ours = program()
    for got, want in zip(dask.compute(*ours.to_delayed()), dask.compute(*program().to_delayed()), strict=True):
        pd.testing.assert_frame_equal(got, want)
    pd.testing.assert_frame_equal(ours.compute(), program().compute())


def test_it_nests_and_ends():
    def is_on():
        return bool(js.explain_frame(dd.merge(*sides(), on="k")).queries)

    assert not is_on()
    with js.accelerate():
        with js.accelerate():
            assert is_on()
        assert is_on()
    assert not is_on()


def test_a_script_needs_no_cluster_and_prints_nothing_more():
    script = """if True:
        import dask.base, dask.dataframe as dd, joinshuffle as js, pandas as pd
        js.accelerate()
        side = dd.from_pandas(pd.DataFrame({"k": [1, 2, 2]}), 2).map_partitions(lambda part: part)
        print(len(side.merge(side, on="k").compute()), dask.base.get_scheduler())"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200)
    assert (done.stdout, done.stderr) == ("5 None\n", "")


def test_dask_refuses_bad_arguments_in_its_own_words():
    with js.accelerate(), pytest.raises(KeyError, match="nope"):
        dd.merge(*sides(), on="nope")


def test_a_users_exception_comes_as_it_is():
    def broken(part):
        raise ZeroDivisionError("mine")

    left, right = sides()
    with js.accelerate(), pytest.raises(ZeroDivisionError, match="mine"):
        left.map_partitions(broken, meta=LEFT[:0]).merge(right, on="k").compute()


def test_each_step_that_is_left_to_dask_is_named():
    def doubled(part):
        return part * 2

    left, right = sides()
    with js.accelerate():
        merged = left.map_partitions(doubled).merge(right, on="k")
        unlike = left.astype({"k": "category"}).merge(right, on="k")
    found = reasons(merged[merged.y > 5].cumsum().abs())
    assert found["map_partitions(doubled)"] == found["cum_sum"] == "joinshuffle has no such step"
    assert found["abs"] == "its input is computed by Dask" and "filter" not in found
    assert "keys of category and int64" in reasons(unlike)["merge"]
    assert reasons(left.merge(right, on="k"))["merge"].startswith("it was made without js.accelerate()")
    assert "Left to Dask:\n  " in str(js.analyze_frame(merged))
    assert "map_partitions(doubled)" in js.explain_frame(merged)._repr_html_()


def test_queries_inside_an_input_are_shown_too():
    left, right = sides()
    outer = js.merge(js.merge(left, right, on="k").map_partitions(lambda part: part[part.y > 5]), right, on="k")
    assert str(js.explain_frame(outer)).count("hashJoin") == 2
    rows = [join["output_rows"] for join in js.analyze_frame(outer).to_dict()["joins"]]
    assert rows == [len(outer), len(LEFT.merge(RIGHT, on="k"))]


def test_a_label_stays_text_in_the_notebook_view():
    def named(part):
        return part

    named.__name__ = "<script>"
    assert "<script>" not in js.explain_frame(js.merge(sides()[0].map_partitions(named), RIGHT))._repr_html_()


def test_only_a_dask_frame_can_be_explained():
    with pytest.raises(js.Error, match="not DataFrame"):
        js.explain_frame(LEFT)


def test_nothing_is_computed_until_the_rows_are_wanted(tmp_path):
    def load(number, columns=None):
        (tmp_path / " ".join(columns)).touch()
        return LEFT[columns]

    merged = js.merge(dd.from_map(load, [0], meta=LEFT[:0]).astype({"x": "category"}), RIGHT, on="k")
    frame = merged[merged.y > 6].t_x
    repr(frame), frame.npartitions, frame.divisions, frame.optimize(), frame.to_delayed(), js.explain_frame(frame)
    assert not list(tmp_path.iterdir())
    assert frame.sum().compute() == LEFT.merge(RIGHT, on="k").query("y > 6").t_x.sum()
    assert [path.name for path in tmp_path.iterdir()] == ["k t"]


def test_parquet_is_scanned_and_a_chain_is_ordered_by_cost(tmp_path):
    tables = {"facts": {"k": np.arange(50_000), "j": np.arange(50_000) % 100}, "wide": {"k": np.arange(50_000)}}
    for name, columns in (tables | {"few": {"j": range(100), "tag": range(100)}}).items():
        pd.DataFrame(columns).to_parquet(tmp_path / f"{name}.parquet")
    facts, wide, few = (dd.read_parquet(tmp_path / f"{name}.parquet") for name in ("facts", "wide", "few"))
    merged = js.merge(js.merge(facts, wide, on="k"), few, on="j")
    profile = js.analyze_frame(merged[merged.tag == 3].k.sum()).to_dict()
    assert profile["left_to_dask"] == [] and [join["output_rows"] for join in profile["joins"]] == [500, 500]


def test_a_merge_is_on_the_joins_page(client):
    js.merge(*sides(), on="k").compute()
    history = client.run_on_scheduler(
        lambda dask_scheduler: str(vars(dask_scheduler.extensions["joinshuffle_history"]))
    )
    assert "A Dask DataFrame" in history and "hashJoin" in history


def test_a_step_that_the_data_shows_to_be_inexact_goes_back_to_dask():
    mixed = partitions(
        pd.DataFrame({"k": [1], "v": [2]}), pd.DataFrame({"k": [2], "v": pd.Series(["ab"], dtype=object)})
    )
    merged = js.merge(mixed, RIGHT[["k"]], on="k", npartitions=2)
    doubled = merged.assign(v=merged.v * 2)
    assert list(doubled.compute().v) == [4, "abab", "abab"]
    assert list(pd.concat(dask.compute(*doubled.to_delayed())).v) == [4, "abab", "abab"]
    assert "mixed values" in dict(js.analyze_frame(doubled).left_to_dask)["mul"]


def test_filtered_and_whole_columns_are_aligned_by_dask():
    merged, want = js.merge(*sides(), on="k"), LEFT.merge(RIGHT, on="k")
    got = merged.assign(z=merged.x[merged.y > 6]).compute()
    assert sorted(got.z.fillna(-1)) == sorted(want.assign(z=want.x[want.y > 6]).z.fillna(-1))
    assert ((got.z == got.x) == (got.y > 6)).all()


def test_a_long_chain_is_one_query():
    frames = [pd.DataFrame({"k": np.roll(np.arange(5), n), f"m{n}": np.arange(5) + n}) for n in range(40)]
    chain = functools.reduce(lambda a, b: js.merge(a, b, on="k", how="left"), frames)
    want = functools.reduce(lambda a, b: a.merge(b, on="k", how="left"), frames)
    assert len(js.explain_frame(chain).queries) == 1
    pd.testing.assert_frame_equal(chain.compute(), want, check_dtype=False)


def test_a_frame_that_is_merged_with_itself_again_and_again():
    frame = dd.from_pandas(LEFT[["x"]], 2)
    for _ in range(11):
        frame = js.merge(frame, frame, on="x")
    assert list(frame.compute().x) == list(LEFT.x)


def test_findings_speak_of_dataframes(tmp_path):
    pd.DataFrame({"shop": np.zeros(1000, np.int64)}).to_parquet(tmp_path / "sales.parquet")
    sales = dd.read_parquet(tmp_path / "sales.parquet")
    (finding,) = js.analyze_frame(js.merge(sales, sales, on="shop")).findings
    assert (finding.kind, finding.suggestion) == ("explosion", '.drop_duplicates(["shop"])')


@pytest.mark.parametrize(("on", "suggestion"), [(0, ".drop_duplicates([0])"), ("shop", "")])
def test_a_suggestion_names_only_the_labels_of_columns(on, suggestion):
    zeros = np.zeros(1000, np.int64)
    sales = dd.from_pandas(pd.DataFrame({0: zeros}, pd.Index(zeros, name="shop")), 1)
    (finding,) = js.analyze_frame(js.merge(sales, sales, on=on)).findings
    assert (finding.kind, finding.suggestion) == ("explosion", suggestion)


def test_settings_come_from_dasks_configuration(client):
    with dask.config.set({"joinshuffle.planner.enable_hashjoin": False}):
        assert len(js.merge(*sides(), on="k").compute()) == len(LEFT.merge(RIGHT, on="k"))
    history = client.run_on_scheduler(
        lambda dask_scheduler: str(vars(dask_scheduler.extensions["joinshuffle_history"]))
    )
    assert "mergeJoin" in history


def test_rows_that_dask_filters_out_before_a_merge_make_no_floats():
    right = dd.from_pandas(pd.DataFrame({"k": range(4), "id": 2**60 + 1, "vip": True}), 2)
    with js.accelerate():
        merged = dd.from_pandas(pd.DataFrame({"k": range(6)}), 2).merge(right, on="k", how="left")
    assert merged[merged.k < 4].compute().to_dict("list") == right.compute().to_dict("list")
    assert merged[merged.k < 5].compute().id.dtype == merged[merged.id > 0].compute().id.dtype == "float64"


def test_a_length_is_a_python_integer():
    with js.accelerate():
        side = dd.from_pandas(pd.DataFrame({"k": range(6)}), 2)
        assert type(side.merge(side, on="k").shape[0].compute()) is int


@pytest.mark.parametrize("dtypes", [("Int64", "int64"), ("int64", "Int64"), ("int32", "Int64")])
@pytest.mark.parametrize("how", ["inner", "left"])
def test_nullable_keys_meet_plain_ones(dtypes, how):
    left, right = (pd.DataFrame({"k": pd.array([at, 5], dtype), at: 0.5}) for at, dtype in enumerate(dtypes))
    with js.accelerate():
        merged = dd.from_pandas(left, 2).merge(dd.from_pandas(right, 2), on="k", how=how)
    assert not js.explain_frame(merged).left_to_dask
    pd.testing.assert_frame_equal(merged.compute(), left.merge(right, on="k", how=how))
