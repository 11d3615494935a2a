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
