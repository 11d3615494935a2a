"""Follow a join's key down one of its sides, to the places where rows may be dropped by it.

Removing a row at such a place removes only output rows that have its key, and makes no new ones. So a path never passes
through a limit, nor into a side whose rows decide other rows' matches, such as an ASOF join's right side. Nor does it
enter the side that an outer join pads, since an expression on the way up might fail on the padding.

The key must be computed there `with_safe_widening`, since it meets rows that never reach the join.
"""

from collections.abc import Iterator

from joinshuffle.expressions import can_fail, without_widening
from joinshuffle.optimizer.join_keys import keys_and_residual
from joinshuffle.plan.expressions import Expr, stays_small, substitute
from joinshuffle.plan.join_terms import JoinKey, JoinKind
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Join, Project, Scan, Union

_Places = Iterator[tuple[Node, Expr]]


def scans_with(side: Node, key: Expr) -> dict[Scan, Expr]:
    """Returns each scan on the key's paths, with the expression that computes the key there."""
    return {node: own for node, own in _places(side, key, True) if isinstance(node, Scan)}


def origins_of(side: Node, key: Expr) -> _Places:
    """Yields each node that has all the values of the key but NULL, with the expression that computes it there."""
    return _places(side, key, False)


def strict_keys(join: Join) -> list[JoinKey]:
    """Returns the keys on which NULL matches nothing."""
    return [key for key in _keys(join) if not key.null_safe]


def _keys(join: Join) -> tuple[JoinKey, ...]:
    return join.method.keys if join.method else keys_and_residual(join.conditions, join.left.columns)[0]


def _places(node: Node, key: Expr, in_unions: bool) -> _Places:
    if not key.columns or not key.columns <= node.column_set or can_fail(without_widening(key)):
        return
    yield node, key
    match node:
        case Project() if stays_small(key, dict(node.items)):
            yield from _places(node.child, substitute(key, dict(node.items)), in_unions)
        case Unary() if key.columns.issubset(node.traits.filterable):
            yield from _places(node.child, key, in_unions)
        case Union() if in_unions:
            for branch, sources in zip(node.inputs, node.sources, strict=True):
                yield from _places(branch, substitute(key, dict(zip(node.outputs, sources, strict=True))), in_unions)
        case Join():
            yield from _places_under(node, key, in_unions)


def _places_under(join: Join, key: Expr, in_unions: bool) -> _Places:
    kind, on_left = join.kind, key.columns <= join.left.column_set
    side, other = (join.left, join.right) if on_left else (join.right, join.left)
    is_padded = kind.keeps_unmatched_right if on_left else kind.keeps_unmatched_left
    if (not kind.is_pairwise and not on_left) or is_padded:
        return
    yield from _places(side, key, in_unions)
    if kind in (JoinKind.INNER, JoinKind.LEFT_SEMI, JoinKind.RIGHT_SEMI):
        for pair in _keys(join):
            ours, theirs = (pair.left, pair.right) if on_left else (pair.right, pair.left)
            if ours == key:
                yield from _places(other, theirs, in_unions)
