"""Which columns a merge has, and where each gets its values.

pandas has many rules for this: suffixes, keys that become one column, keys in the index. Rather than restate them, this
merges two tiny frames with the same labels, whose cells say where they come from, and reads the answer.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from joinshuffle.errors import Error
from joinshuffle.plan.nodes import JoinKind

SIDES = ("left", "right")
KINDS = {
    "inner": JoinKind.INNER,
    "cross": JoinKind.INNER,
    "left": JoinKind.LEFT,
    "right": JoinKind.RIGHT,
    "outer": JoinKind.FULL,
    "leftsemi": JoinKind.LEFT_SEMI,
    "left_anti": JoinKind.LEFT_ANTI,
    "right_anti": JoinKind.RIGHT_ANTI,
}
_INDICATOR = "joinshuffle indicator"


class Slot(NamedTuple):
    """A column of a side. Positions count its index levels first, and then its columns."""

    side: int  # 0 is left
    position: int


@dataclass(frozen=True)
class Layout:
    """The keys of a merge, and its result. Each level and column takes the first of its slots that a row has."""

    kind: JoinKind
    keys: list[tuple[Slot, Slot]]
    index: list[tuple[Hashable, list[Slot]]]  # It is empty if the result's rows are just numbered.
    labels: pd.Index
    columns: list[list[Slot]]  # The indicator, which has no slots, is not among them.

    @property
    def has_indicator(self) -> bool:
        return len(self.labels) > len(self.columns)

    @property
    def slots(self) -> set[Slot]:
        """All the columns of the sides that the merge reads."""
        return {slot for slots in [*self.keys, *(slots for _, slots in self.index), *self.columns] for slot in slots}


def layout_of(metas: Sequence[pd.DataFrame], how: str, options: dict[str, Any], indicator: bool | str) -> Layout:
    """`options` are the arguments of `pandas.merge` that name the keys and the suffixes."""
    layout = _traced(metas, how, options)
    if not indicator:
        return layout
    name = indicator if isinstance(indicator, str) else "_merge"
    if name in layout.labels:
        raise Error(f"Cannot name the indicator {name!r}: there is such a column already.")
    return replace(layout, labels=layout.labels.insert(len(layout.labels), name))


def _pairs_levels_by_name(metas: Sequence[pd.DataFrame], options: dict[str, Any]) -> bool:
    left, right = (meta.index for meta in metas)
    has_levels = isinstance(left, pd.MultiIndex) or isinstance(right, pd.MultiIndex)
    return bool(options["left_index"] and options["right_index"] and has_levels and left.names != right.names)


def _key_slots(metas: Sequence[pd.DataFrame], how: str, options: dict[str, Any]) -> list[tuple[Slot, Slot]]:
    if how == "cross":
        return []
    if _pairs_levels_by_name(metas, options):
        left, right = (list(meta.index.names) for meta in metas)
        if any(left.count(name) + right.count(name) > 2 for name in left if name in right):
            raise Error("Cannot pair index levels that have no name, or the same name. Name each with rename_axis.")
        return [(Slot(0, at), Slot(1, right.index(name))) for at, name in enumerate(left) if name in right]
    on, has_keys = options["on"], any(options[name] is not None for name in ("on", "left_on", "right_on"))
    if not has_keys and not (options["left_index"] or options["right_index"]):
        on = [label for label in metas[0].columns if label in metas[1].columns]
    sides = []
    for side, (name, meta) in enumerate(zip(SIDES, metas, strict=True)):
        labels = on if on is not None else options[f"{name}_on"]
        if options[f"{name}_index"] or labels is None:
            sides.append([Slot(side, level) for level in range(meta.index.nlevels)])
        else:
            is_many = isinstance(labels, list | pd.Index) or (isinstance(labels, tuple) and labels not in meta.columns)
            sides.append([Slot(side, _position(meta, label, name)) for label in (labels if is_many else [labels])])
    return list(zip(*sides, strict=False))  # pandas refuses unequal lengths, in `_traced`.


def _kind(metas: Sequence[pd.DataFrame], how: str, options: dict[str, Any]) -> JoinKind:
    """When a flat index meets a level of a MultiIndex, pandas keeps no row that only the flat index has."""
    flat = [name for name, meta in zip(SIDES, metas, strict=True) if not isinstance(meta.index, pd.MultiIndex)]
    if how == "cross" or not flat or not _pairs_levels_by_name(metas, options):
        return KINDS[how]
    if how == f"{flat[0]}_anti":
        raise Error(f"pandas finds no rows for {how} of a flat index and a MultiIndex. Call reset_index on both first.")
    other = SIDES[flat[0] == "left"]
    return KINDS[{flat[0]: "inner", "outer": other}.get(how, how)]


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


def _traced(metas: Sequence[pd.DataFrame], how: str, options: dict[str, Any]) -> Layout:
    kind, keys = _kind(metas, how, options), _key_slots(metas, how, options)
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
        return Layout(kind, keys, index, metas[0].columns, [[Slot(0, levels + at)] for at in range(metas[0].shape[1])])
    is_matched = [origin == "both" for origin in kinds.iloc[:, -1]]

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
    return Layout(kind, keys, index if has_index else [], merged.columns, columns)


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
