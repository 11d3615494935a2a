"""Compare what a program gives on joinshuffle with what it gives on plain Dask and on pandas."""

from collections import Counter

import dask
import numpy as np
import pandas as pd

import joinshuffle as js


def check_accelerated(program):
    def compute():
        with js.accelerate():
            return outcome(program, program.tables)

    with program.configured():
        check(program, compute)


def left_to_dask(program):
    with program.configured(), js.accelerate():
        return [step for result in program.run(program.tables) for step in js.explain_frame(result).left_to_dask]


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
        return  # Dask fails too.
    by_pandas = attempted(program, program.frames, "sync", **names)
    for aspect, ours in found.items():
        wanted = [each[aspect] for each in (by_dask, by_pandas) if aspect in each]
        assert ours in wanted or not (by_dask or by_pandas), f"{aspect} differs:\n{program}"
