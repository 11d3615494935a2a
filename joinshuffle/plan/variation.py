"""Some operators may give other rows when they run again, or when other columns are asked of them."""

from joinshuffle.plan.node_base import Node, Unary, unknown_node
from joinshuffle.plan.nodes import Join, Scan, Staged, Union, Values


def varies(node: Node) -> bool:
    """Tells whether a rerun may give other rows.

    Limits and ASOF joins choose among ties, and a sum of floats depends on the order of its rows.
    """
    match node:
        case Unary():
            return node.traits.varies
        case Join():
            return node.kind.is_asof
        case Scan() | Values() | Staged() | Union():
            return False
    raise unknown_node(node, "tell the repeatability of")
