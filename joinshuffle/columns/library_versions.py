"""What differs between the supported versions of pyarrow and pandas. No other module asks for their versions."""

from typing import Any

import pyarrow as pa

_ARROW = int(pa.__version__.partition(".")[0])


def parquet_reader_options(large_binary: bool) -> dict[str, Any]:
    """The options that make Arrow's Parquet reader give extension types and, if asked, 64-bit offsets.

    pyarrow 20 has neither option. Its arrays get those types from the footer's annotations and from a cast.
    """
    if _ARROW < 21:
        return {}
    return {"arrow_extensions_enabled": True, "binary_type": pa.large_binary() if large_binary else None}


def dask_text_dtype() -> Any:
    """The dtype of text in a Dask DataFrame. It is None where pandas' own default is not `object` and so will do."""
    import pandas as pd

    return pd.StringDtype("pyarrow") if pd.Index([""]).dtype == "object" else None


def safe_for_ipc(array: pa.Array) -> pa.Array:
    """The same values, in buffers that Arrow's IPC writer copies rightly.

    pyarrow 20 writes other bytes for text, blobs or lists that are no slice and whose first offset is not 0. Its own
    cast of fixed-size blobs, such as UUIDs, makes those.
    """
    if _ARROW >= 21 or not len(array):
        return array
    kind = array.type
    if pa.types.is_dictionary(kind):
        entries = safe_for_ipc(array.dictionary)
        return pa.DictionaryArray.from_arrays(array.indices, entries, ordered=kind.ordered, safe=False)
    has_offsets = pa.types.is_large_string(kind) or pa.types.is_large_binary(kind)
    starts_late = has_offsets and not array.offset and any(array.buffers()[1][:8].to_pybytes())
    return pa.concat_arrays([array]) if starts_late or pa.types.is_nested(kind) else array
