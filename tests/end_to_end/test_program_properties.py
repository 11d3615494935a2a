"""Random programs give the same rows and dtypes with joinshuffle as with plain Dask, or else as with pandas."""

import contextlib
import os
from collections import Counter

import dask
import numpy as np
import pandas as pd
import pytest
from support.program_cases import merge, random_program

import joinshuffle as js
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.columns.pandas_io import nullable
from joinshuffle.dataframes.lifting.cutting import cut
from joinshuffle.dataframes.lifting.facts import Facts
from joinshuffle.dataframes.lifting.step_table import RULES

# A longer search: JOINSHUFFLE_SEEDS=2000 pytest tests/end_to_end/test_program_properties.py
USUAL_SEEDS = 56
SEEDS = int(os.environ.get("JOINSHUFFLE_SEEDS", USUAL_SEEDS))

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def current(client):
    with client.as_current():
        yield


def merge_with_nullables(left, right, how, **options):
    """Merge as `js.merge` does: the integers and booleans of a side that a row may lack become nullable."""
    shared = np.ravel(options.get("on", []))

    def padded(frame):
        return frame.astype({label: nullable(dtype) for label, dtype in frame.dtypes.items() if label not in shared})

    left = padded(left) if how in ("right", "outer") else left
    right = padded(right) if how in ("left", "outer") else right
    return merge(left, right, how, **options)


def plain(value):
    """Return a value that equals another's if they differ only in the last digits, or in how they are missing."""
    if pd.isna(value) is True:
        return None
    return float(f"{value:.6g}") if isinstance(value, float | np.floating) else value


def described(result, program):
    """Return what the program promises of a result: its form, its rows, and the dtype of each column."""
    if isinstance(result, np.ndarray | pd.api.extensions.ExtensionArray):  # pandas gives these for `unique`.
        result = pd.Series(result, dtype=result.dtype)
    if not isinstance(result, pd.DataFrame | pd.Series | pd.Index):
        kind = "missing" if pd.isna(result) else pd.Series([result]).dtype
        return {"form": "scalar", "rows": plain(result), "dtype": str(kind)}
    is_frame = isinstance(result, pd.DataFrame)
    columns = [result.iloc[:, at] for at in range(result.shape[1])] if is_frame else [result]
    if program.promises_index:
        columns += [result.index.get_level_values(at) for at in range(result.index.nlevels)]
    rows = [tuple(map(plain, row)) for row in zip(*columns, strict=True)]
    return {
        "form": (type(result).__name__, [column.name for column in columns]),
        "rows": rows if program.promises_order else Counter(rows),
        **{f"dtype of {at}, {column.name}": repr(column.dtype) for at, column in enumerate(columns)},
    }


def outcome(program, tables, scheduler=None, **names):
    results = dask.compute(*program.run(tables, **names), scheduler=scheduler)
    return {(at, aspect): found for at, r in enumerate(results) for aspect, found in described(r, program).items()}


def attempted(*arguments, **options):
    try:
        return outcome(*arguments, **options)
    except Exception:
        return {}


def check(program, compute, **names):
    """Each aspect must be as in Dask or as in pandas. The two differ where Dask goes by partitions, or is wrong."""
    by_dask = attempted(program, program.tables, "sync", **names)
    try:
        found = compute()
    except Exception:
        if by_dask:
            raise
        return
    by_pandas = attempted(program, program.frames, "sync", **names)
    for aspect, ours in found.items():
        wanted = [each[aspect] for each in (by_dask, by_pandas) if aspect in each]
        assert ours in wanted or not (by_dask or by_pandas), f"{aspect} differs:\n{program}"


def accelerated(program):
    with js.accelerate():
        return outcome(program, program.tables)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_program(seed, tmp_path):
    program = random_program(seed, tmp_path)
    with program.configured():
        check(program, lambda: accelerated(program))
        if seed % 3 == 0:
            check(program, lambda: outcome(program, program.tables, merge=js.merge), merge=merge_with_nullables)


def lifted_kinds(frame):
    outcomes = cut([Step.of(frame).simplified()], Facts()).lifter.outcomes
    return {step.kind for step, outcome in outcomes.items() if not isinstance(outcome, str)}


def test_the_programs_use_every_kind_of_step_and_many_are_lifted_whole(tmp_path):
    kinds, whole = set(), 0
    for seed in range(USUAL_SEEDS):
        program = random_program(seed, tmp_path / str(seed))
        with program.configured(), js.accelerate(), contextlib.suppress(KeyError):
            results = program.run(program.tables)
            kinds = kinds.union(*map(lifted_kinds, results))
            whole += not any(js.explain_frame(result).left_to_dask for result in results)
            print(seed, [(l.step, l.reason) for result in results for l in js.explain_frame(result).left_to_dask][:1])
    assert (sorted(RULES.keys() - kinds), whole) == ([], 0)
