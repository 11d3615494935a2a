"""Work out the dtypes of a merge's result from those of its sides."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from joinshuffle.columns.pandas_io import nullable
from joinshuffle.dataframes.conversion.assembly import frame_of, index_of
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.merges.merge_layout import SIDES, Layout, Slot
from joinshuffle.plan.join_terms import JoinKind

INDICATOR = pd.CategoricalDtype(["left_only", "right_only", "both"])


def dtypes_of(meta: pd.DataFrame) -> list[Any]:
    """Return the dtypes of the index levels, and then of the columns."""
    return [*(meta.index.get_level_values(level).dtype for level in range(meta.index.nlevels)), *meta.dtypes]


def label_of(meta: pd.DataFrame, position: int) -> str:
    """Return the name of an index level or a column, for messages."""
    levels = meta.index.nlevels
    return f"index level {position}" if position < levels else repr(_plain(meta.columns[position - levels]))


def _plain(label: Hashable) -> Hashable:
    return label.item() if hasattr(label, "item") else label


def key_name(metas: Sequence[pd.DataFrame], slot: Slot) -> str:
    return f"the {SIDES[slot.side]} key {label_of(metas[slot.side], slot.position)}"


def is_padded(kind: JoinKind, side: int) -> bool:
    """Tell whether a row of the result may lack this side."""
    return kind.keeps_unmatched_left if side else kind.keeps_unmatched_right


def merged_meta(metas: Sequence[pd.DataFrame], layout: Layout) -> pd.DataFrame:
    """Return the empty result of `js.merge`, in which integers and booleans that a row may lack are nullable."""
    dtypes = [dtypes_of(meta) for meta in metas]

    def empty(slots: Sequence[Slot]) -> pd.Series:
        found = [dtypes[slot.side][slot.position] for slot in slots]
        if len(slots) == 1:
            return _empty(nullable(found[0]) if is_padded(layout.kind, slots[0].side) else found[0])
        return _empty(common_dtype(found))

    columns = [*map(empty, layout.columns), *[_empty(INDICATOR)] * layout.has_indicator]
    names = [name for name, _ in layout.index] or [None]
    return frame_of(columns, layout.labels, index_of([empty(slots) for _, slots in layout.index], names, 0))


def _empty(dtype: Any) -> pd.Series:
    return pd.Series([], dtype=dtype)


def common_dtype(dtypes: Sequence[Any]) -> Any:
    """Return the dtype of a column that takes each row's value from whichever side has the row."""
    if not dtypes:
        return np.dtype(np.float64)
    if all(Carrier.of(dtype).is_like(Carrier.of(dtypes[0])) for dtype in dtypes):
        return dtypes[0]
    if all(isinstance(dtype, pd.DatetimeTZDtype) for dtype in dtypes):
        zones = {str(dtype.tz) for dtype in dtypes}
        dtypes = [pd.DatetimeTZDtype(dtype.unit, dtype.tz if len(zones) == 1 else "UTC") for dtype in dtypes]
    return pd.Index([], dtype=dtypes[0]).append([pd.Index([], dtype=dtype) for dtype in dtypes[1:]]).dtype
