"""Work out the dtypes that a query's result has as a Dask DataFrame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from joinshuffle.cluster.dask_internals.frame_metadata import with_unknown_categories
from joinshuffle.columns.batch import null_batch
from joinshuffle.columns.boundary import to_table
from joinshuffle.columns.pandas_io import to_partition
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import TEXT

if TYPE_CHECKING:
    import pandas as pd


def partition_meta(outputs: Sequence[tuple[str, Column]]) -> pd.DataFrame:
    """Return Dask's meta for the partitions that `to_partition` makes."""
    meta = to_partition(to_table(null_batch([column for _, column in outputs], 0), outputs))
    for position, (dtype, (_, column)) in enumerate(zip(meta.dtypes, outputs, strict=True)):
        # Dask takes unknown categories for text. Those of text are left unknown, as a file may have more of them.
        if dtype == "category" and (column.categories is None or column.type == TEXT):
            meta.isetitem(position, with_unknown_categories(meta.iloc[:, position]))
    return meta
