"""pandas' periods as text. A period is stored as its ordinal, which only pandas can read."""

import pyarrow as pa

from joinshuffle.plan.types import TEXT, frequency_of


def spell(ordinals: pa.Array, kind: pa.DataType) -> pa.Array:
    import pandas as pd  # here, since workers can do without it

    coded = ordinals.dictionary_encode()
    distinct = pd.PeriodIndex.from_ordinals(coded.dictionary.to_numpy(), freq=frequency_of(kind))
    return pa.array(list(map(str, distinct)), TEXT).take(coded.indices)


def parse(text: str, kind: pa.DataType) -> int | None:
    """The ordinal of the period that is spelled exactly so. pandas alone would take any day for its whole month."""
    import pandas as pd

    try:
        period = pd.Period(text, frequency_of(kind))
    except (ValueError, OverflowError):
        return None
    return int(period.ordinal) if period is not pd.NaT and str(period) == text else None
