"""Make one query of lifted steps that have the same rows, and find what must be learned before it can run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.assembly import Assembly, Part
from joinshuffle.dataframes.lifting.facts import Found, Input
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.order_steps import divisions_of
from joinshuffle.dataframes.lifting.partition_survey import as_frame
from joinshuffle.dataframes.lifting.rows import Lifted, Rows
from joinshuffle.dataframes.lifting.values import Value
from joinshuffle.execution.worker.tallying import MOST_WITNESSES, Tallying
from joinshuffle.explain.advice.calls import DataFrameQuery
from joinshuffle.optimizer.rules.prune_columns import narrow_shared_ctes, prune_columns
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Limit, Query, Scan
from joinshuffle.plan.types import BLOB, is_scalar_key

TEXT = "-- A Dask DataFrame"


@dataclass(frozen=True)
class Result:
    steps: Sequence[Step]
    divisions: Sequence[Sequence[object]]  # of each step
    query: Query  # Its outputs include the columns of the order.
    tallying: Tallying
    outputs: Sequence[tuple[str, Column]]  # These are the columns that the assemblies read.
    assemblies: Sequence[Assembly]  # There is one for each step.

    @property
    def partitions(self) -> int:
        return len(self.divisions[0]) - 1


def result_of(lifter: Lifter, steps: Sequence[Step], lifted: Sequence[Lifted]) -> Result:
    rows = lifted[0].rows
    divisions = [divisions_of(lifter, step) for step in steps]
    partitions = len(divisions[0]) - 1
    values = {value: _as_shown(lifter, value, rows) for each in lifted for value in each.values}
    labels = {
        value: str(label)
        for step, each in zip(steps, lifted, strict=True)
        for value, label in zip(each.columns, getattr(step.meta, "columns", ()), strict=False)
    }
    node, made = lifter.materialized(rows.node, list(values.values()), [labels.get(v, "value") for v in values])
    outputs: dict[str, Column] = {}

    def output(column: object, declared: pa.DataType) -> str:
        assert isinstance(column, Column)
        outputs[name := f"{column.id} {declared}"] = replace(column, declared=declared)
        return name

    parts = {
        given: Part(
            value.carrier,
            output(value.typed, value.carrier.type),
            output(value.pickled, BLOB) if value.pickled else None,
            bool(value.gaps),
        )
        for given, value in zip(values, made, strict=True)
    }
    assemblies = [
        Assembly(
            step.meta,
            [parts[value] for value in each.index],
            [parts[value] for value in each.columns],
            rows.sorts_index,
            _is_length(step) and each.columns[0].dtype.kind == "i",
        )
        for step, each in zip(steps, lifted, strict=True)
    ]
    # With no values, there is only the number of rows to tell.
    order = rows.order if outputs or rows.place else ()
    place = rows.place.column if rows.place and rows.place.partitions == partitions > 1 else None
    steady = [v.typed for v in made if not v.pickled and is_scalar_key(v.typed.type) and v.dtype.kind != "f"]
    keys = [key.column for key in order if not pa.types.is_floating(key.column.type)]
    witnesses = [*keys[:MOST_WITNESSES], *steady[:MOST_WITNESSES]] if partitions > 1 else []
    columns = tuple(column for column in witnesses if isinstance(column, Column))
    tallying = Tallying(order, place, columns, place_gives_way=bool(rows.place and rows.place.gives_way))
    query = replace(_pruned(node, [*outputs.values(), *(key.column for key in order)]), labels=_labels(lifter))
    return Result(steps, divisions, query, tallying, list(outputs.items()), assemblies)


def _is_length(step: Step) -> bool:
    """Tell whether the step is a length, or a scalar that is computed from lengths alone."""
    return step.kind in ("Len", "Size") or (step.ndim == 0 and all(map(_is_length, step.inputs)))


def _as_shown(lifter: Lifter, value: Value, rows: Rows) -> Value:
    """Settle a value's dtype, unless the result itself will show whether it has missing values."""
    is_shown = value.dtype.kind != "b" and all(gap.name in rows.shown_gaps for gap in value.gaps)
    return value if is_shown else lifter.settled(value)


def _labels(lifter: Lifter) -> dict[tuple[str | None, str], str | int]:
    labels = [(source.name, label) for source, _ in lifter.scanned.values() for label in as_frame(source.step.meta)]
    return {(table, str(label)): label for table, label in labels if isinstance(label, str | int)}


def _pruned(node: Node, columns: Sequence[Column]) -> DataFrameQuery:
    query = DataFrameQuery(node, tuple((str(column.id), column) for column in dict.fromkeys(columns)), text=TEXT)
    return replace(query, plan=prune_columns(replace(query, plan=narrow_shared_ctes(query))))


def gap_queries(lifter: Lifter) -> dict[Hashable, Query]:
    """Return a query for each gap that lifting had to guess. It has a row if the gap causes a missing value."""
    return {
        name: _pruned(Limit(gap.missing_rows(), 1), []) for name, gap in lifter.open_gaps.items() if gap.missing_rows
    }


def unknowns_in(lifter: Lifter, query: Query) -> dict[str, str]:
    """Return the names of the steps that must be left to Dask if the query is to have its columns, each with why."""
    read = {column for node in query.plan.walk() for column in node.reads}
    return {step.name: reason for column, (step, reason) in lifter.unknowns.items() if column in read}


def positions_read(lifter: Lifter, queries: Sequence[Query]) -> list[tuple[Input, set[int]]]:
    """Return each input that the queries scan, with the positions that they read."""
    fields: defaultdict[int, set[str]] = defaultdict(set)
    for scan in (node for query in queries for node in query.plan.walk() if isinstance(node, Scan)):
        fields[id(scan.source)].update(field for _, field in scan.fields)
    found = []
    for table, names in fields.items():
        source, survey = lifter.scanned[table]
        read = {
            at for at, each in survey.found.items() if isinstance(each, Found) and {each.field, each.pickles} & names
        }
        found.append((source, read))
    return found
