"""Estimate the rows that UNNEST makes. A list's length is guessed from its width."""

import pyarrow as pa

from joinshuffle.optimizer.estimates.selectivity import describe
from joinshuffle.plan.estimate import ColumnEstimate, Estimate
from joinshuffle.plan.expressions import Call, Literal
from joinshuffle.plan.types import is_bytes
from joinshuffle.plan.unnest import Expansion, Unnest

_TERMS_OF_A_SERIES = 30.0


def of_unnest(node: Unnest, child: Estimate) -> Estimate:
    rows = child.rows * max(1.0, *(_length(expansion, child) for expansion in node.expansions))
    added = {c: ColumnEstimate(_width(c.type), lambda: rows**0.75, rows, node.id) for c in node.columns}
    return Estimate(rows, added | dict(child.columns))


def _length(expansion: Expansion, child: Estimate) -> float:
    lists = expansion.arguments[0]
    if expansion.series:
        return _TERMS_OF_A_SERIES
    if isinstance(lists, Literal):
        return len(lists.scalar) if lists.scalar.is_valid else 0
    if isinstance(lists, Call) and lists.name == "list_value":
        return len(lists.args)
    return describe(lists, child.columns).width / _width(expansion.column.type)


def _width(kind: pa.DataType) -> float:
    return 16.0 if is_bytes(kind) or pa.types.is_nested(kind) else 8.0
