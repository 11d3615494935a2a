"""Print the shape plan: a physical plan with one node to a line, in Apache Doris's terms."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from joinshuffle.expressions import render
from joinshuffle.optimizer.join_keys import equated
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node, unknown_node
from joinshuffle.plan.nodes import (
    Aggregate,
    Exchange,
    Filter,
    GroupLimit,
    Join,
    Limit,
    OneRow,
    Phase,
    Project,
    Scan,
    Shared,
    Sort,
    Staged,
    Union,
    Values,
)
from joinshuffle.plan.recursion import Recursion, RecursionPart, Role, StoredRounds, work_table_of
from joinshuffle.plan.unnest import Unnest
from joinshuffle.plan.windows import Window

RESULT_SINK = "PhysicalResultSink"
_SPECS = {
    "Hashed": "Hash",
    "Replicated": "Replicated",
    "Gathered": "Gather",
    "Ranged": "Range",
    "TimeRanged": "Range",
    "Scattered": "ExecutionAny",
}
_KINDS = {
    "Hashed": "hash",
    "Replicated": "replicated",
    "Gathered": "gather",
    "Ranged": "range",
    "TimeRanged": "range",
    "Scattered": "materialized",
}
_PARTS = {
    Role.ANCHOR: "PhysicalRecursiveUnionAnchor",
    Role.TERM: "PhysicalRecursiveUnionProducer",
    Role.INVARIANT: "PhysicalMaterialize",
}


@dataclass(frozen=True, eq=False)
class Reused(Node):
    """Stands for a use of a CTE that reads what another use computed."""

    name: str


@dataclass(frozen=True, eq=False)
class FoundRows(Reused):
    """Stands for what a recursion reads of its own rows: those of the last round, or of all rounds so far."""

    is_cumulative: bool


def outline(plan: Node) -> Iterator[tuple[int, Node]]:
    """Yields each node with its depth, parent first. A stage that has run appears as the nodes that ran."""
    pending, shown = [(1, plan)], set()
    while pending:
        depth, node = pending.pop()
        while isinstance(node, Staged) and not node.is_reuse:
            node = node.origin
        if isinstance(node, StoredRounds):
            node = node.replaces
            if isinstance(node, Recursion) and not node.round_rows:
                node = Reused(node.name, id=node.id)
        if isinstance(node, Scan) and (table := work_table_of(node)):
            node = FoundRows(node.table, table.is_cumulative, id=node.id)
        elif isinstance(node, Staged) and isinstance(node.origin, Shared):
            node = Reused(node.origin.name, id=node.id)
        elif isinstance(node, Shared | Recursion):
            key, node = node.key, Reused(node.name, id=node.id) if node.key in shown else node
            shown.add(key)
        yield depth, node
        children = node.union.inputs if isinstance(node, Recursion) else node.children
        pending.extend((depth + 1, child) for child in reversed(children))


def labelled(plan: Node) -> list[tuple[int, Node, str]]:
    """Returns the depth, the node and the label of each line of the plan, parent first."""
    nodes = list(outline(plan))
    filters = [wanted for _, node in nodes if isinstance(node, Scan) for wanted in node.filters]
    depths = {node.id: position for position, (_, node) in enumerate(nodes)}
    names = sorted({wanted.name for wanted in filters}, key=lambda name: (-depths[name[0]], name[1]))
    numbers = {name: f"RF{number}" for number, name in enumerate(names)}

    def built(name: tuple[int, int]) -> str:
        same = [wanted for wanted in filters if wanted.name == name]
        return f"{numbers[name]} {_short(same[0].build_key)}->[{','.join(_short(one.probe_key) for one in same)}]"

    def label(node: Node) -> str:
        text = _label(node) + (" isMarkJoin=true" if isinstance(node, Join) and node.mark else "")
        if isinstance(node, Scan) and node.filters:
            applied = {wanted.name for wanted in node.filters}
            text += " apply RFs: " + " ".join(number for name, number in numbers.items() if name in applied)
        elif own := [name for name in names if name[0] == node.id]:
            text += " build RFs:" + ";".join(map(built, own))
        return " ".join(text.splitlines())  # A literal may hold a line break.

    return [(depth, node, label(node)) for depth, node in nodes]


def shape_lines(plan: Node) -> list[str]:
    return [RESULT_SINK, *("--" * depth + label for depth, _, label in labelled(plan))]


def _short(key: Expr) -> str:
    return key.name if isinstance(key, Column) else render(key)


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
        case GroupLimit():
            return f"PhysicalPartitionTopN[{_phase(node.phase)}]"
        case Window():
            return "PhysicalWindow[SPREAD]" if node.is_spread else "PhysicalWindow"
        case Unnest():
            return "PhysicalGenerate"
        case Union():
            return "PhysicalUnion"
        case OneRow():
            return "PhysicalAssertNumRows"
        case Shared():
            return f"PhysicalCTEProducer[{node.name}]"
        case Recursion():
            return f"PhysicalRecursiveUnion[{node.name}]"
        case RecursionPart():
            return _PARTS[node.role]
        case FoundRows():
            return f"PhysicalWorkTableReference[{node.name}]" + " allRounds=true" * node.is_cumulative
        case Reused():
            return f"PhysicalCTEConsumer[{node.name}]"
        case Exchange():
            return f"PhysicalDistribute[DistributionSpec{_SPECS[type(node.target).__name__]}]"
    raise unknown_node(node, "label")


def exchange_kind(exchange: Exchange) -> str:
    return _KINDS[type(exchange.target).__name__]


def join_type(join: Join) -> str:
    """Returns Doris's name for the type of join. As in Doris, a mark join is shown as a semi join."""
    if join.kind is JoinKind.INNER and not join.conditions:
        return "CROSS_JOIN"
    return join.kind.value.replace("MARK", "SEMI").replace("ASOF_", "")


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
