"""Rule out a snapshot's files by their partition values and statistics."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.boundary import to_engine
from joinshuffle.columns.encodings import flags
from joinshuffle.expressions import mask
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.sources.files.hive import rules_out
from joinshuffle.sources.lakes.snapshot import DataFile
from joinshuffle.sources.ranges import Range, ranges_of
from joinshuffle.sources.sampling import unless_unreadable


def files_that_may_pass(
    files: Sequence[DataFile], conditions: Sequence[Expr], fields: Mapping[Column, str]
) -> Sequence[DataFile]:
    for condition in conditions:
        files = _by_partition_values(files, condition, {column: fields[column] for column in condition.columns})
    ranges = ranges_of(conditions, fields)
    return [each for each in files if may_have_rows(each, ranges)]


def may_have_rows(each: DataFile, ranges: Sequence[Range]) -> bool:
    return not rules_out(each.constants, ranges) and all(_may_have(each, wanted) for wanted in ranges)


def _by_partition_values(
    files: Sequence[DataFile], condition: Expr, fields: Mapping[Column, str]
) -> Sequence[DataFile]:
    """A condition on partition columns alone is simply run on their values, whatever its form."""
    names = set(fields.values())
    known = [at for at, each in enumerate(files) if each.constants.keys() >= names]
    if not known or not names:
        return files

    def values_of(column: Column) -> pa.Array:
        scalars = [files[at].constants[fields[column]] for at in known]
        return to_engine(pa.array(scalars, scalars[0].type), column.type)

    def failing() -> set[int]:
        arrays = {column.id: values_of(column) for column in fields}
        passes = flags(mask([condition], Batch(arrays, len(known))))
        return {at for at, is_passing in zip(known, passes, strict=True) if not is_passing}

    ruled_out = unless_unreadable(failing) or set()  # The scan reports a condition that fails, if it gets there.
    return [each for at, each in enumerate(files) if at not in ruled_out]


def _may_have(each: DataFile, wanted: Range) -> bool:
    extremes, nulls = each.summary(wanted.field)
    return (nulls is None or nulls != each.rows) and (extremes is None or wanted.meets(*extremes))
