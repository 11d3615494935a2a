"""Works out which columns a merge has, and where each gets its values.

pandas has many rules for this: suffixes, keys that become one column, keys in the index. Rather than restate them, this
module has pandas merge two *sample* frames. They have the labels of the real frames and two rows each, one with a
partner and one without. Every cell is a number that no other column has, so the result shows where it came from.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from joinshuffle.errors import Error
from joinshuffle.plan.join_terms import JoinKind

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
ASOF = "asof"
# pandas has no semi join, and pandas 2 has no anti join. The samples are merged in these ways instead.
_SUBSTITUTES = {"leftsemi": "inner", "left_anti": "left", "right_anti": "right"}


class Slot(NamedTuple):
    """A slot identifies an index level or a column of one of the two frames."""

    side: int  # 0 is the left frame, and 1 is the right.
    position: int  # Positions count the index levels first, and then the columns.


@dataclass(frozen=True)
class Layout:
    """A layout holds the keys of a merge, and the sources of its result.

    Each index level and column of the result has a list of slots, and takes its value from the first that is not
    missing. The key of an outer merge has two slots, and most other columns have one.
    """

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
        """Return all the slots that the merge reads."""
        return {slot for slots in [*self.keys, *(slots for _, slots in self.index), *self.columns] for slot in slots}


def layout_of(metas: Sequence[pd.DataFrame], how: str, options: dict[str, Any], indicator: bool | str) -> Layout:
    """Lays out a merge of two frames that have the labels of the empty frames `metas`.

    `options` are the arguments of `pandas.merge` that name the keys and the suffixes.
    """
    kind, keys = _join_kind(metas, how, options), _key_slots(metas, how, options)
    sample = _SampleMerge(metas, keys, how, options)  # This also refuses bad options, so a semi join needs it too.
    if how == "leftsemi":
        layout = _left_frame_layout(metas[0], keys, keeps_index=options["left_index"])
    else:
        layout = Layout(kind, keys, sample.index_sources(), sample.result.columns, sample.column_sources())
    if not indicator:
        return layout
    name = indicator if isinstance(indicator, str) else "_merge"
    if name in layout.labels:
        raise Error(f"Cannot name the indicator {name!r}: there is such a column already.")
    return replace(layout, labels=layout.labels.insert(len(layout.labels), name))


def asof_layout_of(metas: Sequence[pd.DataFrame], options: dict[str, Any]) -> Layout:
    """Lays out `pandas.merge_asof` with these arguments. The last of its keys need not be equal, but near."""
    sides = {f"{name}_on": options[f"{name}_by"] for name in SIDES} | {f"{name}_index": False for name in SIDES}
    has_groups = any(options[name] is not None for name in ("by", "left_by", "right_by"))
    if has_groups and options["by"] is None and any(options[f"{name}_by"] is None for name in SIDES):
        raise Error("Cannot merge: give both left_by and right_by, or neither.")
    groups = _key_slots(metas, "left", sides | {"on": options["by"]}) if has_groups else []
    nearest = _key_slots(metas, "left", options)
    sample = _SampleMerge(metas, [*groups, *nearest], ASOF, options)
    keys = [*groups, nearest[-1]]
    return Layout(JoinKind.ASOF_LEFT, keys, sample.index_sources(), sample.result.columns, sample.column_sources())


def _left_frame_layout(left: pd.DataFrame, keys: list[tuple[Slot, Slot]], keeps_index: bool) -> Layout:
    """Lays out a semi join, whose result has just the left frame's columns."""
    index = [(name, [Slot(0, level)]) for level, name in enumerate(left.index.names)] if keeps_index else []
    columns = [[Slot(0, left.index.nlevels + at)] for at in range(left.shape[1])]
    return Layout(JoinKind.LEFT_SEMI, keys, index, left.columns, columns)


def _join_kind(metas: Sequence[pd.DataFrame], how: str, options: dict[str, Any]) -> JoinKind:
    """Returns the join that gives pandas' rows, which is the one that `how` names in all cases but one.

    When a flat index meets a level of a MultiIndex, pandas keeps no row that only the flat index has.
    """
    flat = [name for name, meta in zip(SIDES, metas, strict=True) if not isinstance(meta.index, pd.MultiIndex)]
    if how == "cross" or not flat or not _pairs_levels_by_name(metas, options):
        return KINDS[how]
    flat_side, multi_side = SIDES if flat == ["left"] else reversed(SIDES)
    if how == f"{flat_side}_anti":
        raise Error(f"pandas finds no rows for {how} of a flat index and a MultiIndex. Call reset_index on both first.")
    if how == flat_side:
        return JoinKind.INNER
    return KINDS[multi_side if how == "outer" else how]


def _pairs_levels_by_name(metas: Sequence[pd.DataFrame], options: dict[str, Any]) -> bool:
    """Tells whether two indexes are merged on the levels whose names they share, and not level by level."""
    left, right = (meta.index for meta in metas)
    has_levels = isinstance(left, pd.MultiIndex) or isinstance(right, pd.MultiIndex)
    return bool(options["left_index"] and options["right_index"] and has_levels and left.names != right.names)


def _key_slots(metas: Sequence[pd.DataFrame], how: str, options: dict[str, Any]) -> list[tuple[Slot, Slot]]:
    """Returns the pairs of a left and a right key that must be equal."""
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
    return list(zip(*sides, strict=False))  # pandas refuses unequal lengths when it merges the samples.


def _position(meta: pd.DataFrame, label: Any, side: str) -> int:
    """Finds the column that has the label, or else the index level."""
    if not isinstance(label, Hashable):
        raise Error(f"A key must be a column or an index level, not a {type(label).__name__}. Assign it to a column.")
    if label in meta.columns:
        if (levels := meta.columns.nlevels) > 1:  # "k" is short for ("k", "").
            parts = label if isinstance(label, tuple) else (label,)
            label = (*parts, *[""] * (levels - len(parts)))
        if label in list(meta.columns):
            return int(meta.index.nlevels + list(meta.columns).index(label))
    if label is not None and label in meta.index.names:
        return list(meta.index.names).index(label)
    raise Error(f"The {side} side has no column {label!r}. It has {', '.join(map(repr, meta.columns))}.")


class _SampleMerge:
    """Has pandas merge a sample of each frame, and traces the cells of `result` back to their slots."""

    def __init__(
        self, metas: Sequence[pd.DataFrame], keys: Sequence[tuple[Slot, Slot]], how: str, options: dict[str, Any]
    ) -> None:
        # Keys that must be equal get the same cell in the row that has a partner.
        self._key_cells: dict[Slot, float] = {}
        for pair in keys:
            cell = self._key_cells.get(pair[0]) or self._key_cells.get(pair[1]) or len(self._key_cells) + 0.5
            self._key_cells |= dict.fromkeys(pair, cell)
        # Such a cell stands for the left key. After a left merge it stands for the right one, since a left key would
        # show in the row without a partner too, and that row is read first.
        key_side = 1 if how in ("left", "left_anti", ASOF) else 0
        self._slots = {cell: slot for slot, cell in reversed(self._key_cells.items()) if slot.side == key_side}
        self._cells = itertools.count(2 * len(keys) + 0.5)  # They ascend, and no row number equals one.

        left, right = (self._sample(side, meta) for side, meta in enumerate(metas))
        try:
            self.result, self._has_partner = _merged(left, right, how, options)
        except IndexError:
            raise Error("Cannot merge: the list of keys is empty.") from None
        except (ValueError, TypeError, KeyError) as problem:  # pandas' MergeError is a ValueError.
            raise Error(f"Cannot merge: {problem}") from None
        self._keeps_partners = not how.endswith("_anti")

    def index_sources(self) -> list[tuple[Hashable, list[Slot]]]:
        """Returns the name and the slots of each index level, or nothing if pandas just numbers the rows."""
        index = self.result.index
        levels = [
            (name, self._sources(list(index.get_level_values(at)), self._keeps_partners))
            for at, name in enumerate(index.names)
        ]
        is_numbered = index.dtype.kind in "iu" and not any(slots for _, slots in levels)
        return [] if is_numbered else levels

    def column_sources(self) -> list[list[Slot]]:
        return [self._sources(cells) for cells in self.result.to_numpy().T.tolist()]

    def _sample(self, side: int, meta: pd.DataFrame) -> pd.DataFrame:
        """Makes a frame with the labels of `meta`, and notes the slot that each of its cells stands for."""
        levels, columns = meta.index.nlevels, []
        for position in range(levels + meta.shape[1]):
            slot, matched, unmatched = Slot(side, position), next(self._cells), next(self._cells)
            self._slots |= {matched: slot, unmatched: slot}
            columns.append([self._key_cells.get(slot, matched), unmatched])
        if levels > 1:
            index = pd.MultiIndex.from_arrays(columns[:levels], names=meta.index.names)
        else:
            index = pd.Index(columns[0], name=meta.index.name)
        return pd.DataFrame(np.reshape(columns[levels:], (-1, 2)).T, index, meta.columns)

    def _sources(self, cells: Sequence[Any], reads_partner: bool = True) -> list[Slot]:
        """Returns the slots that fill one column of the result.

        The rows without a partner tell the two keys apart, so they are read first. A column that is missing in all of
        them comes from the other side, which the row with a partner names. In an anti join, that gives only its dtype.
        """
        rows = [(cell, paired) for cell, paired in zip(cells, self._has_partner, strict=True) if cell in self._slots]
        telling = [cell for cell, paired in rows if not paired]
        if not telling and reads_partner:
            telling = [cell for cell, _ in rows[:1]]
        return sorted(self._slots[cell] for cell in telling)


def _merged(
    left: pd.DataFrame, right: pd.DataFrame, how: str, options: dict[str, Any]
) -> tuple[pd.DataFrame, list[bool]]:
    """Returns the merge of the samples, and whether each of its rows is of a left and a right one."""
    if how == ASOF:
        return pd.merge_asof(left, right, **options, tolerance=0.0), [True, False]
    result = left.merge(right, **options, how=_SUBSTITUTES.get(how, how))
    if how in ("inner", "cross", "leftsemi"):
        return result, [True] * len(result)
    with warnings.catch_warnings(action="ignore"):  # The user did not ask for this indicator.
        origins = left.merge(right, **options, how=_SUBSTITUTES.get(how, how), indicator="joinshuffle indicator")
    return result, [origin == "both" for origin in origins.iloc[:, -1]]
