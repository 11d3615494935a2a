"""The shape plan: a physical plan, one node to a line, in Apache Doris's words."""

from collections.abc import Iterable, Iterator

from joinshuffle.expressions import render
from joinshuffle.optimizer.join_keys import equated
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.nodes import (
    Aggregate,
    Exchange,
    Filter,
    Join,
    JoinKind,
    Limit,
    Node,
    Phase,
    Project,
    Scan,
    Sort,
    Staged,
    Values,
)

RESULT_SINK = "PhysicalResultSink"
_SPECS = {"Hashed": "Hash", "Replicated": "Replicated", "Gathered": "Gather", "Ranged": "Range"}


def outline(plan: Node) -> Iterator[tuple[int, Node]]:
    """Each node with its depth, parent first. A stage that has run appears as the nodes that ran."""
    pending = [(1, plan)]
    while pending:
        depth, node = pending.pop()
        while isinstance(node, Staged):
            node = node.origin
        yield depth, node
        pending.extend((depth + 1, child) for child in reversed(node.children))


def shape_lines(plan: Node) -> list[str]:
    return [RESULT_SINK, *("--" * depth + label(node) for depth, node in outline(plan))]


def label(node: Node) -> str:
    return " ".join(_label(node).splitlines())  # a literal may hold a line break


def _label(node: Node) -> str:
    match node:
        case Scan():
            return f"PhysicalOlapScan[{node.table}]"
        case Values():
            return (
                "PhysicalOneRowRelation"
                if node.rows == 1
                else "PhysicalUnion"
                if node.rows
                else "PhysicalEmptyRelation"
            )
        case Filter():
            return f"filter({_all_of(node.conditions)})"
        case Project():
            return "PhysicalProject"
        case Join():
            return _join_label(node)
        case Aggregate():
            return f"{'streamAgg' if node.by_sorting else 'hashAgg'}[{_phase(node.phase)}]"
        case Sort():
            name = "PhysicalQuickSort" if node.limit is None else "PhysicalTopN"
            return f"{name}[{'LOCAL_SORT' if node.phase is Phase.LOCAL else 'MERGE_SORT'}]"
        case Limit():
            return f"PhysicalLimit[{_phase(node.phase)}]"
        case Exchange():
            return f"PhysicalDistribute[DistributionSpec{_SPECS[type(node.target).__name__]}]"
    raise TypeError(f"{type(node).__name__} has no label")


def join_type(join: Join) -> str:
    return "CROSS_JOIN" if join.kind is JoinKind.INNER and not join.conditions else join.kind.value


def _join_label(join: Join) -> str:
    assert join.method is not None
    residual = join.method.residual
    if join.method.algorithm == "nested_loop":
        return f"NestedLoopJoin[{join_type(join)}]" + (f"({_all_of(join.conditions)})" if join.conditions else "")
    keys = [condition for condition in join.conditions if equated(condition) and condition not in residual]
    name = f"{join.method.algorithm}Join[{join_type(join)}]"
    return f"{name} hashCondition=({_all_of(keys)}) otherCondition=({_all_of(residual)})"


def _phase(phase: Phase) -> str:
    return "LOCAL" if phase is Phase.LOCAL else "GLOBAL"


def _all_of(conditions: Iterable[Expr]) -> str:
    return " and ".join(map(render, conditions))
