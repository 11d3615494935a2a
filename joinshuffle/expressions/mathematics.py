"""Functions of DOUBLEs. Outside its domain a function gives NaN or an infinity, never an error."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.expressions.values import Value
from joinshuffle.plan.expressions import Call


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    return pc.power(*args)
