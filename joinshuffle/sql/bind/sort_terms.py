"""An ordering is one key of an ORDER BY, before it has a column."""

from dataclasses import dataclass

from sqlglot import exp

from joinshuffle.plan.expressions import Expr
from joinshuffle.sql.decorrelate.projection import require_comparable, sortable
from joinshuffle.sql.parse.syntax import expect_only


@dataclass(frozen=True)
class Ordering:
    value: Expr
    descending: bool
    nulls_first: bool

    @staticmethod
    def of(value: Expr, key: exp.Expr, clause: str, descending: bool = False) -> "Ordering":
        """Returns an ordering by `value` in the direction of `key`. `descending` applies if the key names none."""
        expect_only(key, "this", "desc", "nulls_first")
        require_comparable(sortable(value), clause)
        direction = key.args.get("desc")
        return Ordering(value, descending if direction is None else direction, bool(key.args.get("nulls_first")))
