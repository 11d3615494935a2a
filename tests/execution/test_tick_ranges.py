"""A scan's quick test of a range agrees with the evaluator."""

import itertools
from decimal import Decimal

import pyarrow as pa
import pytest

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.boundary import to_engine
from joinshuffle.columns.encodings import true_rows
from joinshuffle.execution.worker.tick_ranges import TickRange
from joinshuffle.expressions import call, mask
from joinshuffle.plan.expressions import Column, Literal

QUICK = [
    pa.array([-(2**31), -1, 0, 2**31 - 1], pa.int32()),
    pa.array([-(2**63), -1, 2**63 - 2, 2**63 - 1]),
    pa.array([Decimal(text) for text in ("-9.99", "-0.01", "0.00", "0.07")], pa.decimal128(3, 2)),
    pa.array([-700_000, -1, 0, 19_000], pa.date32()),
    *(pa.array([-(10**10), -1, 0, 10**10], kind) for kind in (pa.timestamp("ns"), pa.timestamp("us", "UTC"))),
]
OTHERS = [
    pa.array([0, 1, 2**63, 2**64 - 1], pa.uint64()),
    pa.array([-128, 0, 1, 127], pa.int8()),
    pa.array([-(10**30), 0, 1, 10**30], pa.decimal128(38, 0)),
    pa.array([-0.0, 0.5, 1, float("nan")]),
]


@pytest.mark.parametrize(("ends", "is_quick"), [*((a, True) for a in QUICK), *((a, False) for a in OTHERS)])
def test_the_rows_are_the_evaluators(ends, is_quick):
    column = Column("x", ends.type)
    array = to_engine(pa.concat_arrays([ends, pa.nulls(2, ends.type), ends]), ends.type).slice(1)
    tests = [call(name, column, Literal(end)) for name in ("<", "<=", "=", ">=", ">", "<>") for end in ends]
    tested = 0
    for conditions in itertools.combinations_with_replacement(tests, 2):
        if (quick := TickRange.of(conditions)) and (rows := quick.rows_in(array)) is not None:
            assert rows.tolist() == true_rows(mask(conditions, Batch({column.id: array}, len(array)))).tolist()
            tested += 1
    assert tested > 100 if is_quick else not tested
