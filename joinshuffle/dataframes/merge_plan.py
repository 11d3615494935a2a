"""Plan a merge of two operands as a join. A merge is an operand itself, so that a chain of merges is one plan."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.columns.pandas_io import nullable
from joinshuffle.dataframes.canonical_keys import Canonical, Unrounded
from joinshuffle.dataframes.carriers import Carrier, Pickled, Typed
from joinshuffle.dataframes.key_families import NAIVE_TIMES, ZONED_TIMES, CheckedCanonical, family_of_dtype, mismatch
from joinshuffle.dataframes.merge_layout import SIDES, Layout, Slot
from joinshuffle.dataframes.operands import Operand, Planned, Request, dtypes_of, label_of
from joinshuffle.expressions import call
from joinshuffle.expressions.values.literals import null
from joinshuffle.plan.expressions import TRUE, Column, Expr, Literal, conjuncts
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join, Project, Scan
from joinshuffle.plan.types import BOOLEAN, NULL, logical_type
from joinshuffle.sources.dask.dask_table import Encoding

INDICATOR = pd.CategoricalDtype(["left_only", "right_only", "both"])


@dataclass(frozen=True)
class Assembly:
    """Makes a pandas DataFrame of a table that has the columns of `requests`."""

    index_names: Sequence[Any]  # There are none if the rows are just numbered.
    labels: pd.Index
    carriers: Sequence[Carrier]  # of the index levels and the columns

    @property
    def requests(self) -> dict[str, Request]:
        """Return the requests, by the name of their column in the table."""
        first = 0 if self.index_names else 1  # Position 0 is the index, whether or not there is one.
        return {
            f"{part.__name__} {at}": Request(first + at, part(carrier))
            for at, carrier in enumerate(self.carriers)
            for part in (Typed, Pickled)
        }

    def __call__(self, table: pa.Table) -> pd.DataFrame:
        columns = dict(zip(table.column_names, table.columns, strict=True))
        series = [c.restore(columns[f"Typed {at}"], columns.get(f"Pickled {at}")) for at, c in enumerate(self.carriers)]
        return self._frame(series, len(table))

    @property
    def meta(self) -> pd.DataFrame:
        return self._frame([pd.Series([], dtype=carrier.dtype) for carrier in self.carriers], 0)

    def _frame(self, series: Sequence[pd.Series], rows: int) -> pd.DataFrame:
        levels = len(self.index_names)
        frame = pd.DataFrame(dict(enumerate(series[levels:])), index=pd.RangeIndex(rows))
        frame.columns = self.labels
        indexes = [pd.Index(level, dtype=level.dtype, tupleize_cols=False) for level in series[:levels]]
        if levels > 1:
            frame.index = pd.MultiIndex.from_arrays(indexes, names=self.index_names)
        elif levels:
            frame.index = indexes[0].set_names(self.index_names)
        return frame


class Merged:
    def __init__(self, operands: Sequence[Operand], layout: Layout, broadcast: bool | None) -> None:
        self.operands, self._kind, self._broadcast = operands, layout.kind, broadcast
        self._dtypes = [dtypes_of(operand.meta) for operand in operands]
        self.keys = [self._key_requests(pair) for pair in layout.keys]
        # Dask often takes integers for floats. Keys that are integers on both sides must also be equal unrounded.
        self._unrounded_keys = [
            [Request(slot.position, Unrounded()) for slot in pair]
            for pair in layout.keys
            if self._rounds_integers(pair) and not all(operands[slot.side].is_known(slot.position) for slot in pair)
        ]
        sources = [*(slots for _, slots in layout.index), *layout.columns]
        carriers = [self._carrier(slots) for slots in sources]
        if layout.has_indicator:
            carriers.append(Carrier.of(INDICATOR))
        self.assembly = Assembly([name for name, _ in layout.index], layout.labels, carriers)
        self.meta = self.assembly.meta
        first = 0 if layout.index else 1
        self._sources, self._carriers = dict(enumerate(sources, first)), dict(enumerate(carriers, first))

    def can_give(self, position: int) -> bool:
        """Tell whether the column comes from a side. Row numbers and the indicator are made only in the result."""
        return position in self._sources

    def is_known(self, position: int) -> bool:
        return all(self.operands[slot.side].is_known(slot.position) for slot in self._sources[position])

    def carrier(self, position: int) -> Carrier:
        return self._carriers[position]

    def family(self, position: int) -> str | None:
        families = {self.operands[slot.side].family(slot.position) for slot in self._sources[position]}
        return families.pop() if len(families) == 1 else None

    def _carrier(self, slots: Sequence[Slot]) -> Carrier:
        carriers = [self.operands[slot.side].carrier(slot.position) for slot in slots]
        if len(set(carriers)) != 1:
            return Carrier.of(_common_dtype([carrier.dtype for carrier in carriers]), is_shared=True)
        may_lack = (self._kind.keeps_unmatched_right, self._kind.keeps_unmatched_left)
        is_padded = len(slots) == 1 and may_lack[slots[0].side]
        return replace(carriers[0], dtype=nullable(carriers[0].dtype)) if is_padded else carriers[0]

    def _rounds_integers(self, pair: Sequence[Slot]) -> bool:
        return {self._dtypes[slot.side][slot.position].kind for slot in pair} in ({"f", "i"}, {"f", "u"})

    def _key_requests(self, pair: Sequence[Slot]) -> list[Request]:
        """Return a request for each side's key, encoded so that the two are equal in just the rows that match."""
        names = [f"the {SIDES[s.side]} key {label_of(self.operands[s.side].meta, s.position)}" for s in pair]
        dtypes = [self._dtypes[slot.side][slot.position] for slot in pair]
        both = " with ".join(f"{name} ({dtype})" for name, dtype in zip(names, dtypes, strict=True))
        families = [self.operands[slot.side].family(slot.position) for slot in pair]
        known = [self.operands[slot.side].is_known(slot.position) for slot in pair]
        carriers = [self.operands[slot.side].carrier(slot.position) for slot in pair]
        # Two columns of objects may hold anything, so pandas refuses no values in them.
        is_checked = any(map(family_of_dtype, dtypes))
        # Dask often takes zoned times for naive ones, so only the partitions can refuse those.
        is_doubtful = not all(known) and set(families) == {NAIVE_TIMES, ZONED_TIMES}
        if is_checked and families[0] and families[1] and families[0] != families[1] and not is_doubtful:
            raise mismatch(both, families[0], families[1])
        if all(known) and all(families) and all(map(_compares_as_in_sql, carriers)):
            return [Request(slot.position, Typed(carrier)) for slot, carrier in zip(pair, carriers, strict=True)]
        token, requests = uuid.uuid4().hex, []
        has_times = any(dtype.kind == "M" for dtype in dtypes)
        for slot, name, other in zip(pair, names, (1, 0), strict=True):
            canonical = Canonical(name, rounds_integers=self._rounds_integers(pair), dates_are_times=has_times)
            encoding: Encoding = canonical
            if is_checked and not known[slot.side] and (families[other] or not known[other]):
                encoding = CheckedCanonical(canonical, both, families[other] if known[other] else None, token)
            requests.append(Request(slot.position, encoding))
        return requests

    def keys_of(self, side: int) -> list[Request]:
        return [pair[side] for pair in (*self.keys, *self._unrounded_keys)]

    def planned(self, requests: Collection[Request]) -> Planned:
        asked = [dict.fromkeys(self.keys_of(side)) for side in (0, 1)]
        is_emitted = (self._kind.emits_left, self._kind.emits_right)  # An anti join lacks one side in every row.
        sources = {at: [slot for slot in slots if is_emitted[slot.side]] for at, slots in self._sources.items()}
        for request in requests:
            for slot in sources.get(request.position, ()):
                asked[slot.side][Request(slot.position, request.encoding)] = None
        sides = [operand.planned(wanted) for operand, wanted in zip(self.operands, asked, strict=True)]
        indicators = [r for r in requests if not self.can_give(r.position) and isinstance(r.encoding, Typed)]
        marks = [Column(f"in {name}", BOOLEAN) for name in SIDES]
        plans = [
            Project.adding(side.plan, (mark, TRUE)) if indicators else side.plan
            for side, mark in zip(sides, marks, strict=True)
        ]
        equalities = [call("<=>", sides[0].columns[left], sides[1].columns[right]) for left, right in self.keys]
        for left, right in self._unrounded_keys:
            equalities.append(call("coalesce", call("=", sides[0].columns[left], sides[1].columns[right]), TRUE))
        join = self._hinted(Join(self._kind, plans[0], plans[1], tuple(p for e in equalities for p in conjuncts(e))))

        values = {request: self._indication(join, marks) for request in indicators}
        for request in filter(lambda request: self.can_give(request.position), requests):
            slots = sources[request.position]
            found = [sides[slot.side].columns.get(Request(slot.position, request.encoding)) for slot in slots]
            if present := [column for column in found if column]:
                values[request] = present[0] if len(present) == 1 else call("coalesce", *present)
            elif not isinstance(request.encoding, Pickled):
                values[request] = null(logical_type(request.encoding.type))
        columns = {
            request: value
            if isinstance(value, Column)
            else Column(label_of(self.meta, request.position), value.type, declared=request.encoding.type)
            for request, value in values.items()
        }
        return Planned(Project(join, tuple({columns[request]: v for request, v in values.items()}.items())), columns)

    def _indication(self, join: Join, marks: Sequence[Column]) -> Expr:
        """Return an expression for the code of each row's category in `INDICATOR`."""
        left_only, right_only, both = (Literal(pa.scalar(code, pa.int32())) for code in range(3))
        if self._kind is JoinKind.LEFT_SEMI:
            return both
        lacks_left, lacks_right = (call("is_null", mark) if mark in join.columns else TRUE for mark in marks)
        return call("case", lacks_right, left_only, lacks_left, right_only, both)

    def _hinted(self, join: Join) -> Join:
        if not isinstance(self._broadcast, bool):
            return join
        keeps_right = self._kind.keeps_unmatched_right and self._kind is not JoinKind.FULL
        may_swap = self._kind is JoinKind.INNER or not self._broadcast
        if (may_swap and _rows_read(join.left) < _rows_read(join.right)) or (keeps_right and self._broadcast):
            join = join.mirrored()
        strategy = "broadcast" if self._broadcast else "shuffle"
        return replace(join, hints=(Hint(f"[{strategy}]", strategy, builds="right"),))


def _rows_read(plan: Node) -> int:
    return sum(scan.source.rows for scan in plan.walk() if isinstance(scan, Scan))


def _compares_as_in_sql(carrier: Carrier) -> bool:
    """Tell whether the engine's own equality, which is faster, matches the same keys as pandas."""
    if carrier.is_shared or carrier.type == NULL or isinstance(carrier.dtype, pd.ArrowDtype):
        return False
    return isinstance(carrier.dtype, pd.StringDtype) or carrier.dtype.kind in "iufmM"


def _common_dtype(dtypes: Sequence[Any]) -> Any:
    """Return the dtype of a column that takes each row's value from whichever side has the row."""
    if not dtypes:
        return np.dtype(np.float64)
    if all(isinstance(dtype, pd.DatetimeTZDtype) for dtype in dtypes):
        zones = {str(dtype.tz) for dtype in dtypes}
        dtypes = [pd.DatetimeTZDtype(dtype.unit, dtype.tz if len(zones) == 1 else "UTC") for dtype in dtypes]
    return pd.Index([], dtype=dtypes[0]).append([pd.Index([], dtype=dtype) for dtype in dtypes[1:]]).dtype
