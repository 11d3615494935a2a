"""Turn a join on an OR into a join for each branch, so that each has a key to hash on, or a range to search.

    l JOIN r ON a = b OR c = d    ->    (l JOIN r ON a = b) UNION ALL (l JOIN r ON c = d AND (a = b) IS NOT TRUE)

A pair of rows comes from the first branch that it passes, so it comes once. A row has no match if it survives an anti
join on each branch, which gives an outer join its padded rows. A semi or mark join asks each branch for a mark.
Every new join has the hints of the old one, which it can obey since it keeps no more of either side.
"""

from collections.abc import Sequence
from dataclasses import replace

from joinshuffle.expressions import call, literal, needs_guard
from joinshuffle.optimizer.estimates.crowding import most_rows, rows_per_key
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.join_keys import keys_and_residual
from joinshuffle.optimizer.or_branches import Branches, searchable_or
from joinshuffle.optimizer.rules.prune_columns import prune_columns
from joinshuffle.optimizer.rules.push_filters import filtered
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column, Expr, columns_of, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join, Limit, Project, Query, Scan, Shared, Union, Values, new_shared_key
from joinshuffle.plan.types import BOOLEAN

_FEW_ROWS = 16  # Comparing each row with so many is faster than several joins.
_CROWDED_ROWS = 32  # The same goes for the rows that share the keys outside the OR.
_MOST_NODES = 4_000  # Each join on an OR multiplies the plan below it, so a long chain of them has to stop somewhere.

_Copy = tuple[Node, dict[Column, Column]]


def split_or_joins(query: Query) -> Node:
    if not any(isinstance(node, Join) and _branches_of(node) for node in query.plan.walk()):
        return query.plan
    splitter = _Splitter()

    def rewrite(node: Node) -> Node:
        node = node.map_children(rewrite)
        return splitter.split(node, _MOST_NODES) if isinstance(node, Join) else node

    return rewrite(prune_columns(query))


def _branches_of(join: Join) -> Branches | None:
    if not join.kind.is_pairwise or any(hint.algorithm == "nested_loop" for hint in join.hints):
        return None
    return searchable_or(join.conditions, join.left.column_set, join.kind.emits_left and join.kind.emits_right)


class _Splitter:
    def __init__(self) -> None:
        self._estimator = Estimator()

    def split(self, join: Join, room: int) -> Node:
        """Returns a plan of at most about `room` nodes that gives the join's rows, or else the join itself."""
        if not join.kind.emits_left:
            return join if (split := self.split(mirrored := join.mirrored(), room)) is mirrored else split
        found = _branches_of(join)
        if found is None or not self._compares_many(join):
            return join
        count, (left, right) = len(found.branches), (sum(1 for _ in side.walk()) for side in join.children)
        if not join.kind.emits_right:
            return self._tested(join, found, left + room // count) if count * right <= room else join
        copies = count + (count + 1) * (join.kind.keeps_unmatched_left + join.kind.keeps_unmatched_right) // 2
        return self._united(join, found, room // copies) if copies * (left + right) <= room else join

    def _compares_many(self, join: Join) -> bool:
        """Tells whether the join as it stands would compare each row with many others."""
        if min(map(most_rows, join.children)) <= _FEW_ROWS:
            return False
        keys = keys_and_residual(join.conditions, join.left.columns)[0]
        sides = (join.left, [key.left for key in keys]), (join.right, [key.right for key in keys])
        return not keys or all(rows_per_key(side, values, self._estimator) > _CROWDED_ROWS for side, values in sides)

    def _united(self, join: Join, found: Branches, room: int) -> Node:
        """Returns the pairs of each branch, and the padded rows of each side that the join keeps."""
        join = join.with_children([_repeatable(side) for side in join.children])
        parts: list[_Copy] = []
        for number in range(len(found.branches)):
            (left, ours), (right, theirs) = map(fresh_copy, join.children)
            conditions = [substitute(part, ours | theirs) for part in found.conditions(number, is_first=True)]
            parts.append((self.split(_joined(join, JoinKind.INNER, left, right, conditions), room), ours | theirs))
        for kept in (join, join.mirrored()):
            if kept.kind.keeps_unmatched_left:
                parts.append(self._padded(kept, found, room))
        sources = tuple(tuple(renamed[column] for column in join.columns) for _, renamed in parts)
        return Union(tuple(plan for plan, _ in parts), join.columns, sources)

    def _padded(self, join: Join, found: Branches, room: int) -> _Copy:
        left, renamed = fresh_copy(join.left)
        ours = Branches(*(tuple(substitute(part, renamed) for part in parts) for parts in found))
        unmatched = self._tested(replace(join, kind=JoinKind.LEFT_ANTI, left=left), ours, room)
        padding = {column: column.twin() for column in join.right.columns}
        nulls = [(column, literal(None, column.type)) for column in padding.values()]
        return Project.adding(unmatched, *nulls), renamed | padding

    def _tested(self, join: Join, found: Branches, room: int) -> Node:
        """Returns the rows of a semi, anti or mark join. The left side passes through a join for each branch."""
        plan, searched, marks = join.left, _repeatable(join.right), list[Column]()
        for number, branch in enumerate(found.branches):
            right, renamed = fresh_copy(searched)
            # A pair may pass several branches, but one that can fail is kept from the pairs of the earlier ones.
            conditions = [substitute(part, renamed) for part in found.conditions(number, needs_guard([branch]))]
            kind = JoinKind.LEFT_ANTI if join.kind is JoinKind.LEFT_ANTI else JoinKind.LEFT_MARK
            step = _joined(join, kind, plan, right, conditions)
            if kind is JoinKind.LEFT_MARK:
                marks.append(Column(f"matches branch {len(marks) + 1}", BOOLEAN))
                step = replace(step, mark=marks[-1])
            if columns_of(step.conditions).isdisjoint(right.columns):  # Any one row is as good as all.
                step = replace(step, right=Limit(Project(step.right, ()), 1))
            plan = self.split(step, room)
        if join.mark:
            return Project.adding(plan, (join.mark, call("or", *marks)))
        return filtered(plan, [call("or", *marks)]) if marks else plan


def _joined(origin: Join, kind: JoinKind, left: Node, right: Node, conditions: Sequence[Expr]) -> Join:
    """Returns a new join with the hints of `origin`. A condition on a side that is not kept becomes its filter."""
    safe = [part for part in conditions if not needs_guard([part])]
    ours = [part for part in safe if part.columns <= left.column_set and kind is JoinKind.INNER]
    theirs = [part for part in safe if part.columns <= right.column_set and part not in ours]
    rest = tuple(part for part in conditions if part not in ours and part not in theirs)
    return Join(kind, filtered(left, ours), filtered(right, theirs), rest, origin.hints)


def _repeatable(side: Node) -> Node:
    """Returns the side, marked to run once for all its copies unless it only reads tables."""
    return side if _only_reads(side) else Shared(side, new_shared_key(), "side of an OR join", side.columns)


def _only_reads(node: Node) -> bool:
    if isinstance(node, Filter | Project | Union):
        return all(map(_only_reads, node.children))
    return isinstance(node, Scan | Values | Shared)
