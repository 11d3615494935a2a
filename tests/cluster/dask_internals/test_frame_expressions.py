import pickle
from dataclasses import dataclass, field

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from joinshuffle.cluster.dask_internals import frame_expressions, frame_merges, frame_parquet
from joinshuffle.cluster.dask_internals.frame_steps import Step

DATA = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})


@dataclass
class StandIn:
    """It becomes DATA, and notes each tree that it is asked to lower."""

    trees: list = field(default_factory=list)
    kind, token, meta, divisions = "stand_in", "token", DATA[:0], (None, None)

    def lower(self, root):
        self.trees.append([step.kind for step in root.walk()])
        tasks = {("given", 0): dask.task_spec.DataNode(("given", 0), DATA)}
        ours = {step for step in root.walk() if frame_expressions.spec_of(step)}
        return root.with_steps(
            dict.fromkeys(ours, frame_expressions.layer_step("given", self.meta, self.divisions, tasks))
        )


def test_the_optimizer_hands_over_the_whole_tree_once():
    frame = frame_expressions.step_of(spec := StandIn()).collection
    assert dask.compute(frame[frame.a > 1].b.sum(), frame.a.max(), scheduler="sync") == (11, 3)
    (tree,) = spec.trees
    assert {"Sum", "Max", "Filter", "GT", "stand_in"} <= set(tree)


def test_large_frames_are_left_out_of_a_pickle():
    large, small = (dd.from_pandas(pd.DataFrame({"a": np.arange(rows)}), 2) for rows in (1_000_000, 10))
    pickled, data = frame_expressions.pickled_without_data([Step.of(large), Step.of(small)])
    assert len(pickled) < 10_000 and list(data) == large.__dask_keys__()
    assert [(step.name, step.divisions) for step in pickle.loads(pickled)] == [
        (Step.of(f).name, f.divisions) for f in (large, small)
    ]


def test_an_operation_has_its_constants_and_its_inputs():
    column = dd.from_pandas(DATA, 2).a
    given, listed = (operation := Step.of(column.isin([2])).operation()).arguments
    assert given == Step.of(column) and list(operation.function(DATA.a, listed)) == [False, True, False]


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
def test_a_parquet_read_names_its_files_or_what_else_it_does(tmp_path, filesystem):
    for name in ("a", "b"):
        DATA.to_parquet(tmp_path / f"{name}.parquet")
    read = frame_parquet.parquet_read(Step.of(dd.read_parquet(tmp_path, columns=["b"], filesystem=filesystem)))
    assert sorted(read.paths) == sorted(map(str, tmp_path.iterdir())) and list(read.meta.columns) == ["b"]
    filtered = dd.read_parquet(tmp_path, filters=[("a", ">", 1)], filesystem=filesystem)
    assert frame_parquet.parquet_read(Step.of(filtered)) == "it was given filters"


def test_every_merge_passes_through_the_replacement():
    seen, many, one = [], dd.from_pandas(DATA, 2), dd.from_pandas(DATA.rename(columns=str.upper), 1)
    with frame_merges.merges_replaced(lambda step: seen.append(step) or step):
        many.merge(many), one.join(many, how="right"), many.join([one]), dd.merge_asof(many, many, on="a")
    many.merge(many)
    assert [(step.kind, frame_merges.kept_side(step)) for step in seen] == [
        ("Merge", None),
        ("Merge", 1),
        ("Merge", 0),
        ("MergeAsof", None),
    ]
