"""Lift the reductions of whole columns: of a Series to a scalar, and of a DataFrame to a Series."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.columns.boundary import to_plain
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.reductions import ANY_VALUE, reduced
from joinshuffle.dataframes.lifting.rows import ONE_ROW, Lifted, Rows
from joinshuffle.dataframes.lifting.values import COUNTS, FLOATS, Refused, Value
from joinshuffle.expressions import call, cast, literal
from joinshuffle.plan.expressions import Column, Expr, SortKey
from joinshuffle.plan.nodes import Values
from joinshuffle.plan.types import BIGINT, TEXT


def reduction(lifter: Lifter, step: Step) -> Lifted:
    frame = lifter.of(given := step["frame"])
    function = "size" if step.kind in ("Len", "Size") else step.kind.lower()
    if "skipna" in step and not step["skipna"]:
        raise Refused("it was given skipna=False")

    def measure(name: str, argument: Expr | None, kind: pa.DataType, distinct: bool) -> Expr:
        return lifter.reduction(frame.rows, name, argument, kind)

    def total(value: Value) -> Value:
        return reduced(lifter, step, function, value, measure, is_grouped=False)

    if frame.rows is not ONE_ROW and (step.kind == "Len" or (given.ndim == 1 and function == "size")):
        return Lifted(ONE_ROW, (), (total(ANY_VALUE),))
    if given.ndim == 1 and frame.columns:
        return Lifted(ONE_ROW, (), (total(frame.columns[0]),))
    if given.ndim != 2 or step.ndim != 1 or step["numeric_only"]:
        raise Refused("it reduces neither a Series nor each column")
    if function != "count" and not all(value.carrier.numpy_kind in ("i", "f") for value in frame.columns):
        raise Refused("not all of its columns are NumPy numbers")
    values = frame.columns if function == "count" else [lifter.settled(value) for value in frame.columns]
    return _by_label(given.meta.columns, [total(value) for value in values], frame.rows)


def _by_label(labels: pd.Index, totals: Sequence[Value], reduced_rows: Rows) -> Lifted:
    """Return a Series of the totals, whose index has the labels of their columns."""
    if not totals or labels.inferred_type != "string":
        raise Refused("its labels are not text")
    if not all(total.carrier.is_like(COUNTS) or total.carrier.is_like(FLOATS) for total in totals):
        raise Refused("its columns are narrow numbers")
    carrier = FLOATS if any(total.carrier.is_like(FLOATS) for total in totals) else COUNTS
    position, label = Column("position", BIGINT), Column("label", TEXT)
    arrays = ((position, pa.array(range(len(labels)), BIGINT)), (label, to_plain(pa.array(list(labels)), TEXT)))
    rows = Rows(Values(arrays, len(labels)), (SortKey(position),), inputs=(reduced_rows,), numbers_matter=True)
    choices = [(call("=", position, literal(at)), cast(total.present, carrier.type)) for at, total in enumerate(totals)]
    chosen = call("case", *(part for choice in choices for part in choice))
    value = Value(chosen, carrier, may_lack=any(total.may_lack for total in totals), terms=sum(t.terms for t in totals))
    return Lifted(rows, (Value(label, Carrier.of(labels.dtype), may_lack=False),), (value,))
