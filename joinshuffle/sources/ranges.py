"""A range is what a scan tells its table of a condition, so that files and row groups can be skipped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.expressions import Call, Column, Expr, Literal
from joinshuffle.plan.types import is_scalar_key
from joinshuffle.sources.bounds import Bound, bound_of

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "="}


@dataclass(frozen=True)
class Range:
    """A range asks for the rows whose `field` lies between two inclusive bounds, and so for no NULLs.

    A bound of None leaves that end open.
    """

    field: str
    low: pa.Scalar | None  # of the field's engine type
    high: pa.Scalar | None

    @cached_property
    def bounds(self) -> tuple[Bound | None, Bound | None]:
        low, high = (bound_of(end) if end is not None and end.is_valid else None for end in (self.low, self.high))
        return low, high

    def meets(self, least: Bound, greatest: Bound) -> bool:
        """Tell whether any value between these two may be in the range."""
        low, high = self.bounds
        return not ((low is not None and greatest < low) or (high is not None and least > high))


def ranges_of(conditions: Iterable[Expr], fields: Mapping[Column, str]) -> list[Range]:
    return [found for condition in conditions for found in _ranges(condition, fields)]


def _ranges(condition: Expr, fields: Mapping[Column, str]) -> Iterator[Range]:
    if not isinstance(condition, Call) or (condition.name not in _MIRRORED and condition.name != "in"):
        return
    name, (subject, *others) = condition.name, condition.args
    if isinstance(subject, Literal) and name != "in":
        name, subject, others = _MIRRORED[name], others[0], [subject]
    if isinstance(subject, Column) and (bounds := _bounds(others)):
        low, high = bounds
        yield Range(fields[subject], None if "<" in name else low, None if ">" in name else high)


def _bounds(items: Sequence[Expr]) -> tuple[pa.Scalar, pa.Scalar] | None:
    """Returns the least and the greatest of the items, or None unless all are comparable literals and not NULL."""
    scalars = [item.scalar for item in items if isinstance(item, Literal) and item.scalar.is_valid]
    if len(scalars) < len(items) or not is_scalar_key(scalars[0].type):
        return None
    order = pc.sort_indices(pa.array(scalars, scalars[0].type))  # NaN sorts last, as in SQL
    return scalars[order[0].as_py()], scalars[order[-1].as_py()]
