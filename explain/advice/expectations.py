"""Work out what the planner expected of a run, and which measurements can fairly be compared with that."""

from weakref import WeakKeyDictionary

from joinshuffle.explain.measurements import Measurements, unstaged
from joinshuffle.explain.shape import outline
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Exchange, Join, Limit, OneRow, Query, Scan, Sort

_THINNED = 0.9  # A scan that passed less than this share of its table has lost rows to its runtime filters.

_planned_rows: WeakKeyDictionary[Query, dict[int, float]] = WeakKeyDictionary()


class Estimates:
    def __init__(self, measured: Measurements) -> None:
        self._measured = measured
        # Estimating may read a sample of the very file that a run has just failed on.
        self._rows = _rows_by_node(measured.run.planned) if measured.is_complete else {}
        self._cut_short = _cut_short(measured)
        scans = [node for _, node in measured.outline if isinstance(node, Scan) and node.filters]
        shares = {scan: self._unfiltered_share(scan) for scan in scans}
        self._thinned = {scan: share for scan, share in shares.items() if share < _THINNED}

    def rows(self, node: Node) -> float | None:
        """Returns the rows that were estimated for the node before any stage ran.

        It returns None for a node that was added later, and while the query runs.
        """
        node = unstaged(node)
        return self.rows(node.child) if isinstance(node, Exchange) else self._rows.get(node.id)

    def was_cut_short(self, node: Node) -> bool:
        """Tells whether a LIMIT or an empty build side may have stopped the node before it gave all its rows."""
        return unstaged(node).id in self._cut_short

    def passing_share(self, node: Node) -> float:
        """Returns the least share of the node's rows that the runtime filters of the joins above it let through."""
        if not self._thinned:
            return 1.0
        inside = {inner.id for _, inner in outline(node)}
        share = 1.0
        for scan, passed in self._thinned.items():
            if scan.id in inside and any(wanted.join_id not in inside for wanted in scan.filters):
                share *= passed
        return share

    def is_whole(self, node: Node) -> bool:
        """Tells whether the node gave all the rows that its estimate is for."""
        return not self.was_cut_short(node) and self.passing_share(node) == 1

    def _unfiltered_share(self, scan: Scan) -> float:
        """Returns the share of a table's rows that passed the scan's runtime filters.

        Row groups that were skipped count as filtered, and a selective condition may run before the filters.
        """
        removed, out = self._measured.removed_rows(scan), self._measured.rows_out(scan)
        read = min(self._measured.rows(scan) / max(scan.source.rows, 1), 1.0)
        return read * (out / (out + removed) if removed else 1.0)


def _rows_by_node(planned: Query) -> dict[int, float]:
    if planned not in _planned_rows:
        estimator = Estimator()
        _planned_rows[planned] = {node.id: estimator.of(node).rows for node in reversed(list(planned.plan.walk()))}
    return _planned_rows[planned]


def _cut_short(measured: Measurements) -> set[int]:
    """Returns the ids of the nodes that may have been stopped before they gave all their rows.

    An exchange is filled whoever reads it, so nothing at or below one is stopped by what is above it.
    """
    spared: set[int] = set()
    for _, node in measured.outline:
        children = map(unstaged, _unread_children(node, node.id in spared, measured))
        spared.update(child.id for child in children if not isinstance(child, Exchange))
    return spared


def _unread_children(node: Node, is_spared: bool, measured: Measurements) -> tuple[Node, ...]:
    """Returns the children that the node may not have read to their end."""
    if isinstance(node, Join):
        if is_spared and not measured.build_rows(node):
            return node.children
        # A task whose build side is empty does not read its probe side, nor does NOT IN once it has met a NULL.
        is_futile = not node.kind.keeps_unmatched_left and not all(task.build_rows for task in measured.of(node))
        return (node.left,) if is_spared or is_futile or node.kind is JoinKind.LEFT_NULL_AWARE_ANTI else ()
    has_read_all = isinstance(node, Aggregate | Sort) and measured.rows(node) > 0
    return node.children if isinstance(node, Limit | OneRow) or (is_spared and not has_read_all) else ()
