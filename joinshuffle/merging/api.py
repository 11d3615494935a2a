"""`js.merge`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from joinshuffle.columns.pandas_io import nullable
from joinshuffle.engine import Engine, shared_engine
from joinshuffle.errors import Error
from joinshuffle.execution.collect import collect
from joinshuffle.explain.measurements import key_text
from joinshuffle.expressions import call, literal
from joinshuffle.key_queries import commonest_keys
from joinshuffle.merging.layout import Layout, Slot, trace
from joinshuffle.merging.operands import Assembly, Operand, meta_of, operand
from joinshuffle.plan.expressions import TRUE, Column, Expr, conjuncts
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.nodes import Join, JoinKind, Project, Query, Scan
from joinshuffle.plan.types import BOOLEAN

_KINDS = {
    "inner": JoinKind.INNER,
    "cross": JoinKind.INNER,
    "left": JoinKind.LEFT,
    "right": JoinKind.RIGHT,
    "outer": JoinKind.FULL,
    "leftsemi": JoinKind.LEFT_SEMI,
    "left_anti": JoinKind.LEFT_ANTI,
    "right_anti": JoinKind.RIGHT_ANTI,
}
_UNIQUE_SIDES = {"one_to_one": (0, 1), "one_to_many": (0,), "many_to_one": (1,), "many_to_many": ()}
_UNIQUE_SIDES |= {"1:1": (0, 1), "1:m": (0,), "m:1": (1,), "m:m": ()}
_SIDES = ("left", "right")
_INDICATIONS = ["left_only", "right_only", "both"]


def merge(
    left: Any,
    right: Any,
    how: str = "inner",
    on: Any = None,
    left_on: Any = None,
    right_on: Any = None,
    left_index: bool = False,
    right_index: bool = False,
    sort: bool = False,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    *,
    indicator: bool | str = False,
    validate: str | None = None,
    broadcast: bool | None = None,
) -> dd.DataFrame:
    """The rows and columns of `pandas.merge`, in any order, as a lazy Dask DataFrame. Missing keys match each other.

    `validate` is checked at once. `broadcast=True` copies the smaller side to every worker, and False shuffles both.
    """
    if sort:
        raise Error("js.merge gives rows in any order. Sort its result with sort_values instead of sort=True.")
    if how not in list(_KINDS):
        raise Error(f"how must be one of {', '.join(_KINDS)}, not {how!r}.")
    if validate is not None and validate not in list(_UNIQUE_SIDES):
        raise Error(f"validate must be one of {', '.join(_UNIQUE_SIDES)}, not {validate!r}.")
    frames = [side.to_frame() if isinstance(side, pd.Series | dd.Series) else side for side in (left, right)]
    metas = [meta_of(frame, name) for frame, name in zip(frames, _SIDES, strict=True)]
    keys = {"on": on, "left_on": left_on, "right_on": right_on, "left_index": left_index, "right_index": right_index}
    layout = trace(metas, how, keys | {"suffixes": suffixes})
    sources = [*(slots for _, slots in layout.index), *layout.columns]
    used = {slot for slots in [*sources, *layout.keys] for slot in slots}

    engine = shared_engine()
    operands = [
        operand(engine, frame, _SIDES[side], any(Slot(side, level) in used for level in range(meta.index.nlevels)))
        for side, (frame, meta) in enumerate(zip(frames, metas, strict=True))
    ]
    merged = _Merge(operands, _KINDS[how], layout, sources, bool(indicator), broadcast)
    query = merged.bind()
    for side in _UNIQUE_SIDES[validate] if validate and layout.keys else ():
        _check_unique(engine, operands[side], [pair[side] for pair in layout.keys], str(validate))

    labels, dtypes = layout.labels, [merged.dtype(slots) for slots in sources]
    if indicator:
        name = indicator if isinstance(indicator, str) else "_merge"
        if name in labels:
            raise Error(f"Cannot name the indicator {name!r}: there is such a column already.")
        labels = labels.insert(len(labels), name)
        dtypes.append(pd.CategoricalDtype(_INDICATIONS))
    result: dd.DataFrame = engine.to_dask(query, Assembly([name for name, _ in layout.index], labels, dtypes))
    Operand(result._meta, merged.bind, engine, has_index=bool(layout.index)).remember_in(result)
    return result


@dataclass(frozen=True)
class _Merge:
    operands: Sequence[Operand]
    kind: JoinKind
    layout: Layout
    sources: Sequence[list[Slot]]  # of each index level and column
    has_indicator: bool
    broadcast: bool | None

    def bind(self) -> Query:
        sides = [operand.bind() for operand in self.operands]
        columns = {Slot(side, int(at)): c for side, q in enumerate(sides) for at, c in q.outputs}
        marks = [Column(f"in {name}", BOOLEAN) for name in _SIDES]
        plans = [
            Project.adding(q.plan, (mark, TRUE)) if self.has_indicator else q.plan
            for q, mark in zip(sides, marks, strict=True)
        ]
        equalities = [self._equality(pair, columns) for pair in self.layout.keys]
        join = self._hinted(Join(self.kind, plans[0], plans[1], tuple(p for e in equalities for p in conjuncts(e))))

        values = [_first_present([columns[slot] for slot in slots]) for slots in self.sources]
        if self.has_indicator:
            absent = [call("is_null", mark) if mark in join.columns else TRUE for mark in marks]
            if self.kind is JoinKind.LEFT_SEMI:
                absent = [literal(False)] * 2
            names = [literal(name) for name in _INDICATIONS]
            values.append(call("case", absent[1], names[0], absent[0], names[1], names[2]))
        outputs = [value if isinstance(value, Column) else Column("merged", value.type) for value in values]
        first = 0 if self.layout.index else 1  # position 0 is the index, whether or not there is one
        plan = Project(join, tuple(dict(zip(outputs, values, strict=True)).items()))
        return Query(plan, tuple((str(at), column) for at, column in enumerate(outputs, first)), text="-- js.merge")

    def _equality(self, keys: Sequence[Slot], columns: Mapping[Slot, Column]) -> Expr:
        try:
            return call("<=>", *(columns[key] for key in keys))
        except Error as problem:
            ours, theirs = (self.operands[key.side].described(key.position) for key in keys)
            raise type(problem)(
                f"Cannot merge the left key {ours} with the right key {theirs}: their values cannot be compared. "
                "Convert them to one plain dtype first, as with astype."
            ) from None

    def _hinted(self, join: Join) -> Join:
        if not isinstance(self.broadcast, bool):
            return join
        rows = [sum(scan.source.rows for scan in side.walk() if isinstance(scan, Scan)) for side in join.children]
        keeps_right = self.kind.keeps_unmatched_right and self.kind is not JoinKind.FULL
        left_is_smaller = rows[0] < rows[1] and (self.kind is JoinKind.INNER or not self.broadcast)
        join = join.mirrored() if left_is_smaller or (keeps_right and self.broadcast) else join
        strategy = "broadcast" if self.broadcast else "shuffle"
        return replace(join, hints=(Hint(f"[{strategy}]", strategy, builds="right"),))

    def dtype(self, slots: list[Slot]) -> Any:
        """Its source's, made nullable if a row may lack that side."""
        dtypes = [self.operands[slot.side].dtypes[slot.position] for slot in slots]
        if not dtypes or any(dtype != dtypes[0] for dtype in dtypes):
            return None
        pads = (self.kind.keeps_unmatched_right, self.kind.keeps_unmatched_left)
        return nullable(dtypes[0]) if all(pads[slot.side] for slot in slots) and len(slots) == 1 else dtypes[0]


def _first_present(columns: Sequence[Column]) -> Expr:
    if not columns:
        return literal(None, pa.float64())
    return columns[0] if len(columns) == 1 else call("coalesce", *columns)


def _check_unique(engine: Engine, side: Operand, keys: Sequence[Slot], promise: str) -> None:
    query = commonest_keys(side.bind(), [str(slot.position) for slot in keys])
    table, _ = engine.run(query, lambda run: collect(run, query))
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    if repeated := [f"{key_text(key)} ({count:,} rows)" for *key, count in rows if count > 1][:5]:
        raise Error(f"The merge is not {promise}: the {_SIDES[keys[0].side]} side repeats {', '.join(repeated)}.")
