"""Lift the steps that read data, and make an input of any step that is left to Dask."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from joinshuffle.cluster.dask_internals.frame_parquet import parquet_read
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.facts import Found, Input
from joinshuffle.dataframes.lifting.frame_input import PARTITION, FrameInput
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.parquet_input import ParquetInput
from joinshuffle.dataframes.lifting.partition_survey import as_frame
from joinshuffle.dataframes.lifting.rows import Lifted, Place, Rows
from joinshuffle.dataframes.lifting.values import Gap, Refused, Value
from joinshuffle.dataframes.merges.merge_dtypes import dtypes_of
from joinshuffle.expressions import call
from joinshuffle.plan.expressions import Column, SortKey
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Scan
from joinshuffle.plan.types import BIGINT, BLOB, logical_type
from joinshuffle.sources.table import ROW_NUMBER


def read_parquet(lifter: Lifter, step: Step) -> Lifted:
    if isinstance(read := parquet_read(step), str):
        raise Refused(read)
    return _scanned(lifter, ParquetInput(step, read))


def partitions_in_memory(lifter: Lifter, step: Step) -> Lifted:
    if step.ndim == 0 or not hasattr(step.meta, "index"):
        raise Refused("it is neither a DataFrame nor a Series")
    return computed_by_dask(lifter, step)


def computed_by_dask(lifter: Lifter, step: Step) -> Lifted:
    lifted: Lifted = lifter.once(("input", step), lambda: _scanned(lifter, FrameInput(step)))
    return lifted


def _scanned(lifter: Lifter, source: Input) -> Lifted:
    step, name, meta = source.step, source.name, as_frame(source.step.meta)
    guess = source.guess()
    survey = lifter.facts.surveys.get((type(source), step), guess)
    described = {**guess.found, **survey.found}
    labels = [*(level or "index" for level in meta.index.names), *meta.columns]
    number = Column("row", BIGINT, name)
    fields = {number: ROW_NUMBER}
    columns: dict[int, tuple[Column, Column | None]] = {}
    for at, found in described.items():
        if isinstance(found, Found):
            typed = Column(str(labels[at]), logical_type(found.carrier.type), name)
            pickled = Column(f"pickled {labels[at]}", BLOB, name) if found.pickles else None
            columns[at] = typed, pickled
            fields |= {typed: found.field} | ({pickled: found.pickles} if pickled and found.pickles else {})
    place = Place(Column("partition", BIGINT, name), survey.partitions) if survey.partitions else None
    scan = Scan(name, name, survey.table, tuple((fields | ({place.column: PARTITION} if place else {})).items()))
    lifter.scanned[id(survey.table)] = source, replace(survey, found=described)

    def value(at: int, found: Found | str) -> Value:
        if isinstance(found, str):
            return lifter.unknown(step, found, Carrier.of(dtypes_of(meta)[at]))
        typed, pickled = columns[at]
        gap = Gap((step.name, at), None if found.has_gap else partial(_missing_rows, scan, typed))
        gaps = frozenset([] if found.has_gap is False else [gap])
        return Value(typed, found.carrier, pickled, found.may_lack, found.has_nan, gaps, None, found.families)

    values, levels = [value(at, found) for at, found in described.items()], meta.index.nlevels
    return Lifted(Rows(scan, (SortKey(number),), place), tuple(values[:levels]), tuple(values[levels:]))


def _missing_rows(scan: Scan, column: Column) -> Node:
    return Filter(scan, (call("is_null", column),))
