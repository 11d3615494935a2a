"""Lists all aggregates, and the measures that they are computed from."""

from joinshuffle.errors import UnsupportedError
from joinshuffle.expressions.aggregates import (
    collecting,
    counting,
    covariance,
    distinct_estimate,
    min_max,
    picking,
    quantiles,
    summing,
    variance,
)
from joinshuffle.expressions.aggregates.definitions import AggregateFunction, MeasureFunction

_FAMILIES = (collecting, counting, covariance, distinct_estimate, min_max, picking, quantiles, summing, variance)

AGGREGATES: dict[str, AggregateFunction] = {name: f for family in _FAMILIES for name, f in family.AGGREGATES.items()}
MEASURES: dict[str, MeasureFunction] = {name: f for family in _FAMILIES for name, f in family.MEASURES.items()}


def measure_function(name: str) -> MeasureFunction:
    if name not in MEASURES:
        raise UnsupportedError(f"There is no aggregate named {name!r}")
    return MEASURES[name]
