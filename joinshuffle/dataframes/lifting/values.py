"""A value is a pandas column as expressions of the plan. NULL stands for whatever its dtype calls missing."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.conversion.key_families import family_of_dtype
from joinshuffle.expressions import call
from joinshuffle.plan.expressions import FALSE, Expr
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.types import BOOLEAN, NULL, is_scalar_key, logical_type

FLOATS, TRUTHS, COUNTS = (Carrier.of(np.dtype(name)) for name in ("float64", "bool", "int64"))


class Refused(Exception):
    """A step cannot be lifted. The message says why, as a clause."""


@dataclass(frozen=True)
class Gap:
    """A gap is a possible cause of missing values among NumPy integers or booleans, such as a left merge.

    If it does cause any, pandas makes the whole column floats or objects, and that outlasts the rows themselves.
    """

    name: Hashable
    missing_rows: Callable[[], Node] | None = field(compare=False)  # It is None if there are known to be some.
    # Dask moves a filter on just these columns below the merge, so the rows that it drops cause no gap.
    early_columns: frozenset[Expr] = field(default=frozenset(), compare=False)


@dataclass(frozen=True, eq=False)
class Value:
    typed: Expr
    carrier: Carrier
    pickled: Expr | None = None  # Nothing can be computed from a value that has pickles, though it can be a key.
    may_lack: bool = True
    has_nan: bool = False  # `typed` may have NaN in the place of NULL.
    gaps: frozenset[Gap] = frozenset()
    test: Expr | None = None  # of NumPy booleans: a simpler expression, in which NULL stands for False
    found_families: frozenset[str | None] | None = None  # of the keys that it holds, if the dtype does not tell
    terms: int = 1  # the size of `typed`

    @staticmethod
    def of_test(test: Expr, may_be_null: bool, terms: int) -> Value:
        """Return NumPy booleans that are True where `test` is."""
        typed = call("coalesce", test, FALSE) if may_be_null else test
        return Value(typed, TRUTHS, may_lack=False, test=test if may_be_null else None, terms=terms)

    @property
    def dtype(self) -> Any:
        return self.carrier.dtype

    @property
    def present(self) -> Expr:
        """Return the values, with NULL wherever one is missing."""
        return call("nan_to_null", self.typed) if self.has_nan else self.typed

    @property
    def condition(self) -> Expr:
        """Return an expression that is true in the rows that this mask selects."""
        if self.pickled or self.gaps or self.typed.type != BOOLEAN or self.carrier.is_object:
            raise Refused(f"its condition is {self.dtype}, or may have missing values that are not NA")
        return self.test or self.typed

    @property
    def families(self) -> frozenset[str | None]:
        """Return the families of its keys. None stands for any, and there is none if no value is present."""
        return frozenset([family_of_dtype(self.dtype)]) if self.found_families is None else self.found_families

    @property
    def sorts_as_in_pandas(self) -> bool:
        """Tell whether the engine orders and groups the values as pandas does."""
        kind = self.carrier.type
        return not self.pickled and kind != NULL and is_scalar_key(logical_type(kind))

    @property
    def description(self) -> str:
        return "a column of mixed values" if self.pickled else f"a column of {self.dtype}"

    @property
    def expressions(self) -> list[Expr]:
        return [self.typed, *([self.pickled] if self.pickled else [])]

    def mapped(self, change: Callable[[Expr], Expr]) -> Value:
        """Return the value with each of its expressions changed to one that gives the same."""
        typed = change(self.typed)  # It comes first, as in `expressions`.
        return replace(self, typed=typed, pickled=change(self.pickled) if self.pickled else None, test=None)


def is_plain_number(carrier: Carrier) -> bool:
    """Tell whether the dtype is one of integers or floats, as opposed to categories or objects that hold them."""
    is_number = pa.types.is_integer(carrier.type) or pa.types.is_floating(carrier.type)
    return bool(is_number and carrier.dtype.kind in "iuf")
