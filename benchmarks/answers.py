"""How one engine's answer is compared with another's."""

import math
from numbers import Number

import pandas as pd
import pyarrow as pa


def rows(answer):
    """The rows of an Arrow table or a pandas DataFrame. A Series of totals is one row, and so is a scalar."""
    if isinstance(answer, pa.Table):
        answer = answer.to_pandas()
    if isinstance(answer, pd.DataFrame):
        return list(answer.itertuples(index=False, name=None))
    return [tuple(answer) if isinstance(answer, pd.Series) else (answer,)]


def agree(ours, theirs):
    """Whether two lists hold the same rows, in any order, apart from the last digits of numbers."""

    def rank(row):
        return [f"{float(value):.6e}" if isinstance(value, Number) else str(value) for value in row]

    def same(a, b):
        are_numbers = isinstance(a, Number) and isinstance(b, Number)
        return math.isclose(a, b, rel_tol=1e-6) if are_numbers else str(a) == str(b)

    pairs = zip(sorted(ours, key=rank), sorted(theirs, key=rank), strict=False)
    return len(ours) == len(theirs) and all(len(a) == len(b) and all(map(same, a, b)) for a, b in pairs)
