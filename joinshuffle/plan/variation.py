"""Which operators may give other rows when they run again, or when other columns are asked of them."""

from joinshuffle.plan.nodes import Aggregate, Join, JoinKind, Limit, Node, Sort
from joinshuffle.plan.types import DOUBLE, MOMENTS


def varies(node: Node) -> bool:
    """A limit and an ASOF join choose among ties, and a floating-point sum depends on the order of its terms."""
    match node:
        case Limit() | Sort(limit=int()):
            return bool(node.columns)
        case Join():
            return node.kind in (JoinKind.ASOF, JoinKind.ASOF_LEFT)
        case Aggregate():
            return any(m.function in ("sum", "moments") and m.column.type in (DOUBLE, MOMENTS) for m in node.measures)
    return False
