"""Hides the differences between supported versions of pyarrow and pandas. No other module asks for their versions."""

import copyreg
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_ARROW = int(pa.__version__.partition(".")[0])

# pyarrow 20 cannot pickle an interval constant, since pickle cannot find the class of its value.
copyreg.pickle(pa.MonthDayNanoIntervalScalar, lambda one: (pa.scalar, (one.value and tuple(one.value), one.type)))


def parquet_reader_options(large_binary: bool) -> dict[str, Any]:
    """Returns the options that make Arrow's Parquet reader give extension types and, if asked, 64-bit offsets.

    pyarrow 20 has neither option. Its arrays get those types from the footer's annotations and from a cast.
    """
    if _ARROW < 21:
        return {}
    return {"arrow_extensions_enabled": True, "binary_type": pa.large_binary() if large_binary else None}


def dask_text_dtype() -> Any:
    """Returns the dtype of text in a Dask DataFrame, or None if pandas' default will do since it is not `object`."""
    import pandas as pd

    return pd.StringDtype("pyarrow") if pd.Index([""]).dtype == "object" else None


def safe_for_ipc(array: pa.Array) -> pa.Array:
    """Returns the same values in buffers that Arrow's IPC writer copies correctly.

    pyarrow 20 writes wrong bytes for text, blobs or lists that are not slices and whose first offset is not 0. Its own
    cast of fixed-size blobs, such as UUIDs, makes such arrays.
    """
    if _ARROW >= 21 or not len(array):
        return array
    kind = array.type
    if pa.types.is_dictionary(kind):
        entries = safe_for_ipc(array.dictionary)
        return pa.DictionaryArray.from_arrays(array.indices, entries, ordered=kind.ordered, safe=False)
    is_at_risk = pa.types.is_nested(kind) or (not array.offset and _starts_late(array))
    return pa.concat_arrays([array]) if is_at_risk else array


def if_else(condition: Any, chosen: Any, other: Any) -> Any:
    """Calls Arrow's `if_else`, avoiding a bug: older versions garble sliced text or blobs beside a NULL constant."""
    branches = [chosen, other]
    if _ARROW < 27 and any(isinstance(branch, pa.Scalar) and not branch.is_valid for branch in branches):
        branches = [pa.concat_arrays([branch]) if _starts_late(branch) else branch for branch in branches]
    return pc.if_else(condition, *branches)  # noqa: TID251


def _starts_late(value: Any) -> bool:
    """Tells whether the value is an array of text or blobs whose first offset is not 0."""
    has_offsets = isinstance(value, pa.LargeStringArray | pa.LargeBinaryArray) and len(value) > 0
    return has_offsets and any(value.buffers()[1].slice(8 * value.offset, 8).to_pybytes())
