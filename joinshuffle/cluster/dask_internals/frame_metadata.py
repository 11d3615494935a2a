"""Read what a Dask DataFrame knows without being computed.

The functions import `dask.dataframe` when they are called, because it is slow to import and most programs do without.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def meta_of(frame: Any) -> pd.DataFrame:
    """Return the empty pandas DataFrame that holds the frame's labels and expected dtypes."""
    return frame._meta


def has_unknown_categories(dtype: Any) -> bool:
    """Tell whether a dtype of a meta is categorical, with Dask's marker in place of its categories."""
    from dask.dataframe.utils import UNKNOWN_CATEGORIES

    return bool(dtype == "category" and list(dtype.categories[:1]) == [UNKNOWN_CATEGORIES])


def with_unknown_categories(empty: pd.Series) -> pd.Series:
    """Return a categorical column of a meta, with Dask's marker in place of its categories."""
    from dask.dataframe.utils import clear_known_categories

    return clear_known_categories(empty)
