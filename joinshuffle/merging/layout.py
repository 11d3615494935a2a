"""Which columns a merge has, and where each gets its values.

pandas has many rules for this: suffixes, keys that become one column, keys in the index. Rather than restate them, this
merges two tiny frames with the same labels, whose cells say where they come from, and reads the answer.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from joinshuffle.errors import Error

_INDICATOR = "joinshuffle indicator"


class Slot(NamedTuple):
    """A column of a side. Positions count its index levels first, and then its columns."""

    side: int  # 0 is left
    position: int


@dataclass(frozen=True)
class Layout:
    keys: list[tuple[Slot, Slot]]
    index: list[tuple[Hashable, list[Slot]]]  # none if the result's rows are just numbered
    labels: pd.Index
    columns: list[list[Slot]]  # each takes the first of its slots that is not missing


def key_slots(metas: Sequence[pd.DataFrame], how: str, options: dict[str, Any]) -> list[tuple[Slot, Slot]]:
    if how == "cross":
        return []
    on, has_keys = options["on"], any(options[name] is not None for name in ("on", "left_on", "right_on"))
    if not has_keys and not (options["left_index"] or options["right_index"]):
        on = [label for label in metas[0].columns if label in metas[1].columns]
    sides = []
    for side, (name, meta) in enumerate(zip(("left", "right"), metas, strict=True)):
        labels = on if on is not None else options[f"{name}_on"]
        if options[f"{name}_index"] or labels is None:
            sides.append([Slot(side, level) for level in range(meta.index.nlevels)])
        else:
            is_many = isinstance(labels, list | pd.Index) or (isinstance(labels, tuple) and labels not in meta.columns)
            sides.append([Slot(side, _position(meta, label, name)) for label in (labels if is_many else [labels])])
    pairs = list(zip(*sides, strict=False))  # pandas refuses unequal lengths, in `trace`
    for pair in pairs:
        _check_periods([dtypes_of(metas[slot.side])[slot.position] for slot in pair])
    return pairs


def dtypes_of(meta: pd.DataFrame) -> list[Any]:
    """By `Slot.position`."""
    return [*(meta.index.get_level_values(level).dtype for level in range(meta.index.nlevels)), *meta.dtypes]


def _check_periods(dtypes: Sequence[Any]) -> None:
    """The engine compares their ordinals, which mean the same at one frequency only."""
    ours, theirs = (dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype for dtype in dtypes)
    if ours != theirs and any(isinstance(dtype, pd.PeriodDtype) for dtype in (ours, theirs)):
        raise Error(f"Cannot merge {ours} with {theirs}. Make both keys periods of one frequency.")


def _position(meta: pd.DataFrame, label: Any, side: str) -> int:
    if not isinstance(label, Hashable):
        raise Error(f"A key must be a column or an index level, not a {type(label).__name__}. Assign it to a column.")
    if label in meta.columns:
        if (levels := meta.columns.nlevels) > 1:  # "k" is short for ("k", "")
            parts = label if isinstance(label, tuple) else (label,)
            label = (*parts, *[""] * (levels - len(parts)))
        if label in list(meta.columns):
            return int(meta.index.nlevels + list(meta.columns).index(label))
    if label is not None and label in meta.index.names:
        return list(meta.index.names).index(label)
    raise Error(f"The {side} side has no column {label!r}. It has {', '.join(map(repr, meta.columns))}.")


def trace(metas: Sequence[pd.DataFrame], how: str, options: dict[str, Any]) -> Layout:
    keys = key_slots(metas, how, options)
    shared: dict[Slot, str] = {}
    for left, right in keys:
        cell = shared.get(left) or shared.get(right) or f"key {len(shared)}"
        shared[left] = shared[right] = cell
    frames = [_tracer(side, meta, shared) for side, meta in enumerate(metas)]
    options = options | {"how": "inner" if how == "leftsemi" else how}
    try:
        merged = frames[0].merge(frames[1], **options)
        with warnings.catch_warnings(action="ignore"):  # of an indicator that the user did not ask for
            kinds = frames[0].merge(frames[1], **options, indicator=_INDICATOR)
    except IndexError:
        raise Error("Cannot merge: the list of keys is empty.") from None
    except (ValueError, TypeError, KeyError) as problem:  # pandas' MergeError is a ValueError
        raise Error(f"Cannot merge: {problem}") from None
    if how == "leftsemi":
        levels = metas[0].index.nlevels
        index = [(name, [Slot(0, at)]) for at, name in enumerate(metas[0].index.names)] if options["left_index"] else []
        return Layout(keys, index, metas[0].columns, [[Slot(0, levels + at)] for at in range(metas[0].shape[1])])
    is_matched = [kind == "both" for kind in kinds.iloc[:, -1]]

    def slots(cells: Sequence[Any]) -> list[Slot]:
        """Rows without a partner tell. A column that is missing in all of them is from the other side."""
        alone = [cell for cell, matched in zip(cells, is_matched, strict=True) if not matched and isinstance(cell, str)]
        cells = alone or [cell for cell in cells if isinstance(cell, str)][:1]
        optional = int(how == "left")
        own = {cell: slot for slot, cell in reversed(shared.items()) if slot.side == optional}
        return sorted(own.get(cell) or Slot(*map(int, cell.split()[:2])) for cell in cells)

    index = [(name, slots(list(merged.index.get_level_values(at)))) for at, name in enumerate(merged.index.names)]
    columns = [slots(list(merged.iloc[:, at])) for at in range(merged.shape[1])]
    has_index = any(sources for _, sources in index) or merged.index.dtype.kind not in "iu"
    return Layout(keys, index if has_index else [], merged.columns, columns)


def _tracer(side: int, meta: pd.DataFrame, shared: dict[Slot, str]) -> pd.DataFrame:
    """A row that has a partner, and a row that has none."""
    levels = meta.index.nlevels
    cells = [
        [shared.get(Slot(side, at), f"{side} {at} matched"), f"{side} {at} alone"]
        for at in range(levels + meta.shape[1])
    ]
    index = pd.MultiIndex.from_arrays(cells[:levels], names=meta.index.names)
    frame = pd.DataFrame(dict(enumerate(cells[levels:])), index=index if levels > 1 else index.get_level_values(0))
    frame.columns = meta.columns
    return frame
