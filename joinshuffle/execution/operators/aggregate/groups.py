"""Keep groups and their running aggregates, in memory."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.encodings import decoded, nulls, row_numbers
from joinshuffle.expressions.aggregates.accumulator import Accumulator
from joinshuffle.expressions.aggregates.aggregate_table import measure_function
from joinshuffle.expressions.aggregates.counting import Count
from joinshuffle.kernels.compiler import Array, frozen, full
from joinshuffle.keys.group_keys import GroupNumbers
from joinshuffle.plan.nodes import Aggregate, Measure
from joinshuffle.plan.types import stored

_FEW_GROUPS = 4096


class Totals:
    """This class accumulates measures for groups that the caller numbers.

    When `merging`, its input is partial results.
    """

    def __init__(self, measures: Sequence[Measure], merging: bool) -> None:
        self._accumulators = [
            (measure.column, (measure.column,) if merging else measure.arguments, _accumulator(measure, merging))
            for measure in measures
        ]
        self._groups = 0

    @property
    def nbytes(self) -> int:
        return sum(running.nbytes for _, _, running in self._accumulators)

    def add(self, batch: Batch, ids: Array, groups: int) -> None:
        self._groups = groups
        ids, sizes = frozen(ids), None
        for _, arguments, running in self._accumulators:
            array = _as_one_array([batch[argument] for argument in arguments])
            if isinstance(running, Count) and 1 < groups <= _FEW_GROUPS and (array is None or not array.null_count):
                sizes = running.sizes_of(ids, groups) if sizes is None else sizes  # Every AVG has a count.
                running.add_sizes(sizes)
            else:
                running.add(ids, groups, array)

    def result(self) -> Batch:
        return Batch({column.id: running.result() for column, _, running in self._accumulators}, self._groups)


def _accumulator(measure: Measure, merging: bool) -> Accumulator:
    name = measure_function(measure.function).merged_by if merging else measure.function
    return measure_function(name).accumulator(stored(measure.column.type))


def _as_one_array(arguments: Sequence[pa.Array]) -> pa.Array | None:
    """Returns the arguments as one array, or None if there are none.

    Several become a struct, which is NULL where any of them is.
    """
    if len(arguments) < 2:
        return arguments[0] if arguments else None
    fields = [decoded(argument) for argument in arguments]
    is_null = reduce(pc.or_, (field.is_null() for field in fields))
    return pa.StructArray.from_arrays(fields, [str(position) for position in range(len(fields))], mask=is_null)


class Groups:
    """This hash table numbers the groups by their keys, and accumulates the measures of each."""

    def __init__(self, node: Aggregate, merging: bool, slots: int) -> None:
        self._keys = node.keys
        self._numbers = GroupNumbers([key.type for key in node.keys], slots if node.keys else 0)
        self._totals = Totals(node.measures, merging)
        self._first_rows: list[Batch] = []
        self._key_bytes = 0
        self.count = 0

    @property
    def nbytes(self) -> int:
        return self._numbers.nbytes + self._totals.nbytes + self._key_bytes

    def add(self, batch: Batch) -> None:
        if self._keys:
            ids, firsts = self._numbers.add([batch[key] for key in self._keys])
            self.count = self._numbers.count
            if len(firsts):
                self._first_rows.append(batch.select(self._keys).take(row_numbers(firsts)))
                self._key_bytes += self._first_rows[-1].nbytes
        else:
            ids, self.count = full(batch.rows, 0, np.int32), 1
        self._totals.add(batch, ids, self.count)

    def result(self) -> Batch:
        """Returns one row for each group. There must be at least one group."""
        totals = self._totals.result()
        return concat(self._first_rows).beside(totals) if self._keys else totals


def of_no_rows(measures: Sequence[Measure]) -> Batch:
    """Returns the one row that aggregates without GROUP BY give for an empty input."""
    arrays = {
        m.column.id: pa.array([0]) if measure_function(m.function).is_count else nulls(1, m.column.type)
        for m in measures
    }
    return Batch(arrays, 1)
