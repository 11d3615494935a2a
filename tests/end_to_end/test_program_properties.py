"""Random programs give the same rows and dtypes with joinshuffle as with plain Dask, or else as with pandas."""

import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support.program_cases import merge, random_program, written_program
from support.program_oracle import check, check_accelerated, left_to_dask, outcome

import joinshuffle as js
from joinshuffle.columns.pandas_io import nullable
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.step_table import RULES

# A longer search: JOINSHUFFLE_SEEDS=2000 pytest tests/end_to_end/test_program_properties.py
SEEDS = int(os.environ.get("JOINSHUFFLE_SEEDS", "36"))

# Between them, these use every kind of step that can be lifted, which a few random programs could not be sure to.
EVERY_KIND = [
    "f.assign(p=f.x == 1, q=f.x != 1, r=f.x < 1, s=f.x <= 1, t=f.x > 1, u=f.x >= 1, v=f.x.between(0, f.n))",
    "f.assign(p=f.x.eq(f.n), q=f.x.ne(f.n), r=f.x.lt(f.n), s=f.x.le(f.n), t=f.x.gt(f.n), u=f.x.ge(f.n))",
    "f.assign(p=(f.n + 1 - f.k) * 2 / f.x, q=f.n // 2 % 3, r=f.n ** 2, s=f.x.add(f.n), t=-(+f.x).abs())",
    "f.assign(p=(f.x.isna() | f.w.notnull()) & ~f.n.isin([1]) ^ (f.k > 1), q=np.floor(f.x), r=f.w.str.upper())",
    "f.assign(p=f.x.where(f.k > 1).mask(f.k > 3).fillna(2).replace(2, 3).clip(0, 4).round().astype('float32'))",
    "f.assign(p=to_datetime(f.n, unit='D').dt.day, q=f.x.sum(), r=f.x.mean(), s=f.x.min(), t=f.x.max())",
    "with_columns(f[['k', 'x']], ['p', 'q']).rename(columns={'p': 'r'}).add_prefix('a').add_suffix('z').copy()",
    "f.x.dropna().rename('p').rename_axis('at').to_frame(), f.dropna().drop(columns='x'), f.w.unique()",
    "f.loc[f.x > 0, ['k', 'n']], f.query('n > 0 & (x != 1 | w in [\"a\", \"b\"]) and 0 < k + 1 < 5')",
    "f[['x', 'n']].sum(), f[['k', 'n']].max(), f.count(), f[['x']].mean() / 7, f[['x', 'k']].min().to_frame('m')",
    "f.x.count(), f.x.size, f.shape[0], f.groupby('w').x.sum().index, f.n.value_counts()",
    "tuple(getattr(f.groupby('w').x, name)() for name in ('mean', 'min', 'max', 'count', 'size', 'nunique'))",
    "concat([f, f[f.x > 0]]).groupby('w').agg({'x': 'sum'}).reset_index(), f[['w']].drop_duplicates()",
    "f.n.nlargest(2), f.n.nsmallest(2), head(f[['n']].sort_values('n'), 2), f[['n']].sort_values('n')",
    "head(f, 100), repartition(f[['n']], 1), merge_asof(a, b, left_index=True, right_index=True)",
    "tuple(merge(each, b, on='k', how='inner') for each in (stored, by_arrow, fused, fused_by_arrow, persisted))",
]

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


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_program(seed, tmp_path):
    program = random_program(seed, tmp_path)
    check_accelerated(program)
    if seed % 3 == 0:
        with program.configured():
            check(program, lambda: outcome(program, program.tables, merge=js.merge), merge=merge_with_nullables)


def test_many_random_programs_are_lifted_whole(tmp_path):
    programs = [random_program(seed, tmp_path / str(seed)) for seed in range(16)]
    assert sum(not left_to_dask(program) for program in programs) >= 5


def tables_of_every_source(folder):
    first = pd.DataFrame({"k": range(6), "x": [1.0, None, -0.0, 2.5, np.inf, 1.0], "w": list("aabbcd")})
    second = pd.DataFrame({"k": [0, 1, 1, 2, 4, 9], "n": [3, 1, -4, 0, 5, 2]})
    tables = {"a": dd.from_pandas(first, 2), "b": dd.from_pandas(second, 2)}
    tables["a"].to_parquet(folder, write_index=False)
    tables |= {"stored": dd.read_parquet(folder), "by_arrow": dd.read_parquet(folder, filesystem="arrow")}
    return tables | {
        "fused": tables["stored"][["k"]].abs().optimize(fuse=False),
        "fused_by_arrow": tables["by_arrow"][["k"]].abs().optimize(fuse=False),
        "persisted": tables["a"].persist(scheduler="sync"),
    }


def test_every_kind_of_step_is_lifted(tmp_path, monkeypatch):
    kinds, attempt = set(), Lifter.attempt

    def noting(lifter, step):
        if not isinstance(found := attempt(lifter, step), str):
            kinds.add(step.kind)
        return found

    monkeypatch.setattr(Lifter, "attempt", noting)
    tables = tables_of_every_source(tmp_path)
    for text in EVERY_KIND:
        check_accelerated(written_program(tables, text))
    # Dask's optimizer rewrites these steps, but it does not see the inputs of `js.merge`.
    unsimplified = tables["a"].drop(columns="w").assign(size=tables["a"].x.size)
    lowered = js.merge(tables["a"], tables["b"], on="k", validate="one_to_many").optimize(fuse=False)
    assert js.merge(lowered, unsimplified, on="k")["size"].compute().tolist() == [6] * 5
    assert RULES.keys() - kinds == set()
