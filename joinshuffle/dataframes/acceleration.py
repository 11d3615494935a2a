"""`js.accelerate` makes Dask's own merges ours, wherever the result is exactly what Dask promises."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from joinshuffle.cluster.dask_internals.frame_expressions import step_of, token_of
from joinshuffle.cluster.dask_internals.frame_merges import merges_replaced
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.merges.early_checks import checked_nearness
from joinshuffle.dataframes.merges.merge_dtypes import dtypes_of
from joinshuffle.dataframes.merges.merge_layout import Layout, asof_layout_of, layout_of
from joinshuffle.dataframes.merges.merge_spec import MergeSpec
from joinshuffle.dataframes.running.lowering import lowered
from joinshuffle.errors import Error

_KEYS = ("left_on", "right_on", "left_index", "right_index", "suffixes")


class Acceleration:
    """This is in force from its creation. As a context manager, it ends on exit."""

    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()
        self._undo.enter_context(merges_replaced(_replaced))
        _in_force.append(self)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        _in_force[:] = [other for other in _in_force if other is not self]

    def __repr__(self) -> str:
        return "Dask's merges run on joinshuffle." if self in _in_force else "<joinshuffle.accelerate, ended>"


_in_force: list[Acceleration] = []  # One that is collected would undo its changes.


def accelerate() -> Acceleration:
    """Run Dask DataFrame's own `merge`, `join` and `merge_asof` on joinshuffle from now on, or within a `with`."""
    return Acceleration()


def _replaced(merge: Step) -> Step:
    spec = spec_for(merge)
    return merge if isinstance(spec, str) else step_of(spec)


def spec_for(merge: Step) -> MergeSpec | str:
    """Return our spec for one of Dask's merges, or say why it is left to Dask."""
    inputs = merge["left"], merge["right"]
    metas, meta = [side.meta for side in inputs], merge.meta  # Dask refuses bad arguments here, in its own words.
    if not all(type(each) is pd.DataFrame for each in metas):
        return "a side is not a plain pandas DataFrame"
    options: dict[str, Any] = {"on": None} | {name: merge[name] for name in _KEYS}
    choices: dict[str, Any]
    try:
        if merge.kind == "Merge":
            layout = layout_of(metas, merge["how"], options, merge["indicator"])
            forced = merge["broadcast"] if isinstance(merge["broadcast"], bool) else None
            choices = {"npartitions": merge["_npartitions"], "broadcast": forced}
        else:
            layout = asof_layout_of(
                metas, options | {"by": None} | {name: merge[name] for name in ("left_by", "right_by")}
            )
            given = (merge[name] for name in ("direction", "tolerance", "allow_exact_matches"))
            choices = {"nearness": checked_nearness(inputs, layout, *given)}
    except Error as problem:
        return str(problem).removesuffix(".")
    if reason := _inexactness(layout, metas, meta):
        return reason
    return MergeSpec(inputs, layout, meta, token_of(merge), lowered, original=merge, **choices)


def _inexactness(layout: Layout, metas: list[pd.DataFrame], meta: pd.DataFrame) -> str | None:
    if not layout.labels.equals(meta.columns) or max(len(layout.index), 1) != meta.index.nlevels:
        return "Dask gives it other columns than pandas does"
    sources = [*(slots for _, slots in layout.index), *layout.columns]
    if not all(sources):
        return "pandas makes up a column for it"
    dtypes = [dtypes_of(each) for each in metas]
    for pair in layout.keys:
        left, right = (dtypes[slot.side][slot.position] for slot in pair)
        are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in (left, right))
        are_both_shown = all([slot] in sources for slot in pair) and not layout.index
        is_same_kind = left.kind == right.kind and left.kind != "O"
        keeps_left = left.kind == "i" and not layout.kind.keeps_unmatched_right and not layout.index
        is_unconverted = is_same_kind and (are_both_shown or keeps_left)
        if not (are_numbers or Carrier.of(left).is_like(Carrier.of(right)) or is_unconverted):
            return f"pandas converts keys of {left} and {right} in a way that depends on their values"
    return None
