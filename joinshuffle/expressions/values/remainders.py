"""Computes the remainder of a division, as SQL's `%` gives it."""

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import from_values
from joinshuffle.columns.views import values
from joinshuffle.expressions.values.vectors import Value, null_where_any
from joinshuffle.kernels.compiler import empty


def remainder(dividend: Value, divisor: Value | int) -> Value:
    """Returns the remainder of integers or floats of one type. It has the sign of the dividend."""
    kind = dividend.type
    operands = [dividend, pa.scalar(divisor, kind) if isinstance(divisor, int) else divisor]
    rows = next((len(operand) for operand in operands if isinstance(operand, pa.Array)), None)
    if rows is None:
        return remainder(pa.repeat(dividend, 1), divisor)[0]
    arrays = [operand if isinstance(operand, pa.Array) else pa.repeat(operand, 1) for operand in operands]
    if any(array.null_count == len(array) for array in arrays):
        return pa.nulls(rows, kind)
    dtype = np.dtype(kind.to_pandas_dtype())
    with np.errstate(all="ignore"):  # A zero may lie under a NULL, and a float's remainder by zero is NaN.
        result = np.fmod(values(arrays[0], dtype), values(arrays[1], dtype), out=empty(rows, dtype))
    return null_where_any(operands, from_values(result, kind))
