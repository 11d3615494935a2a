"""Find the stages that may run beside the next one, since nothing that is measured meanwhile would change them.

Each stage that runs alone costs a round trip through the scheduler, in which the workers wait.
"""

from collections.abc import Iterator

from joinshuffle.execution.driver.transport import Transport
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join, Scan, Shared, Staged
from joinshuffle.plan.recursion import Recursion


def companions(first: Node, plan: Node, transport: Transport) -> list[Node]:
    """Return the exchanges that are ready, and are neither inside `first` nor around it."""
    if any(isinstance(node, Recursion) for node in plan.walk()):
        return []
    builds = {node.id: node.right for node in plan.walk() if isinstance(node, Join)}

    def is_ready(exchange: Exchange) -> bool:
        inside = list(exchange.walk())
        # Whether a join's side is shuffled depends on the size of its other side.
        if first in inside or (exchange.watch and transport.uses_shuffle(exchange)):
            return False
        awaited = {one.join_id for node in inside if isinstance(node, Scan) for one in node.filters}
        return all(_has_run(builds[join]) for join in awaited - {node.id for node in inside})

    def found(node: Node) -> Iterator[Node]:
        if node is first or isinstance(node, Shared):  # Another copy of a shared CTE may be the one that runs.
            return
        if isinstance(node, Exchange) and transport.next_stage(node) is node:
            yield from filter(is_ready, [node])
            return
        for child in node.children:
            yield from found(child)

    return list(found(plan))


def _has_run(build: Node) -> bool:
    return isinstance(build.child if isinstance(build, Exchange) else build, Staged)
