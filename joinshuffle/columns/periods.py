"""Converts pandas' periods to and from text. A period is stored as its ordinal, which only pandas can read."""

import pyarrow as pa

from joinshuffle.plan.types import TEXT, frequency_of


def spell(ordinals: pa.Array, kind: pa.DataType) -> pa.Array:
    import pandas as pd  # The import is late, since workers can do without pandas.

    coded = ordinals.dictionary_encode()
    distinct = pd.PeriodIndex.from_ordinals(coded.dictionary.to_numpy(), freq=frequency_of(kind))
    return pa.array(list(map(str, distinct)), TEXT).take(coded.indices)


def parse(text: str, kind: pa.DataType) -> int | None:
    """Returns the ordinal of the period with exactly this spelling, or None. pandas would take a day for its month."""
    import pandas as pd

    try:
        period = pd.Period(text, frequency_of(kind))
    except (ValueError, OverflowError):
        return None
    return int(period.ordinal) if period is not pd.NaT and str(period) == text else None
