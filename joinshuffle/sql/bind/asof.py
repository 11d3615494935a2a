"""Check and arrange the conditions of an ASOF join."""

from collections.abc import Sequence

from joinshuffle.errors import Error
from joinshuffle.expressions import render
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.node_base import Node
from joinshuffle.sql.parse.syntax import unsupported

_MIRRORED = {"=": "=", "<=>": "<=>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def asof_conditions(conditions: Sequence[Expr], left: Node, right: Node) -> tuple[Expr, ...]:
    """Returns the equalities and then the one inequality, each with the left side's value first."""
    comparisons = [_left_first(condition, left, right) for condition in conditions]
    equalities = [comparison for comparison in comparisons if comparison.name in ("=", "<=>")]
    inequalities = [comparison for comparison in comparisons if comparison not in equalities]
    if len(inequalities) != 1:
        raise Error(f"an ASOF JOIN needs one inequality between its sides, not {len(inequalities)}")
    return (*equalities, *inequalities)


def _left_first(condition: Expr, left: Node, right: Node) -> Call:
    def reads_only(value: Expr, side: Node) -> bool:
        return bool(value.columns) and value.columns <= set(side.columns)

    if isinstance(condition, Call) and condition.name in _MIRRORED:
        first, second = condition.args
        if reads_only(first, left) and reads_only(second, right):
            return condition
        if reads_only(first, right) and reads_only(second, left):
            return Call(_MIRRORED[condition.name], (second, first), condition.type)
    raise unsupported(f"an ASOF JOIN on {render(condition)}, which is no equality or inequality between its sides,")
