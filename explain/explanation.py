"""A plan before it runs."""

from dask.utils import format_bytes

from joinshuffle.explain import markup, plan_view
from joinshuffle.explain.advice.hint_cost import costly_hints
from joinshuffle.explain.shape import RESULT_SINK, Reused, labelled, shape_lines
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.plan.hints import HintLog
from joinshuffle.plan.nodes import Exchange, Join, Node, Query


class Explanation:
    """`str()` is the shape plan and the hint log."""

    def __init__(self, query: Query) -> None:
        self._query = query

    @property
    def hint_log(self) -> HintLog:
        return self._query.hint_log

    @property
    def plan(self) -> Node:
        return self._query.plan

    @property
    def shape(self) -> list[str]:
        """The lines of the shape plan."""
        return shape_lines(self._query.plan)

    def __str__(self) -> str:
        return "\n".join(self.shape + self._hint_lines())

    __repr__ = __str__

    def details(self) -> str:
        """The plan with its estimates and the reason for each join's strategy, as `EXPLAIN` prints it."""
        lines, estimator = [RESULT_SINK], Estimator()
        for depth, node, label in labelled(self._query.plan):
            size = None if isinstance(node, Reused) else estimator.of(node)
            figures = f"  [~{size.rows:,.0f} rows, {format_bytes(int(min(size.nbytes, 2**60)))}]" if size else ""
            lines.append("--" * depth + label + figures)
            if isinstance(node, Join) and node.method:
                lines.append("  " * depth + f"| {node.method.reason}")
        return "\n".join(lines + self._hint_lines())

    def _hint_lines(self) -> list[str]:
        return hint_log_lines(self.hint_log) + [f"Warning: {warning}" for warning in self._warnings()]

    def _warnings(self) -> list[str]:
        costs = costly_hints(self._query)
        return [f"The hinted plan is estimated to cost {costs}."] if costs else []

    def _repr_html_(self) -> str:
        estimator = Estimator()
        lines = []
        for depth, node, label in labelled(self._query.plan):
            notes = [node.method.reason] if isinstance(node, Join) and node.method else []
            if isinstance(node, Reused):
                lines.append(plan_view.Line(depth, node, label, notes, ["", ""], 0))
                continue
            size = estimator.of(node)
            cells = [f"~{size.rows:,.0f}", format_bytes(int(min(size.nbytes, 2**60)))]
            lines.append(plan_view.Line(depth, node, label, notes, cells, _bytes_handled(node, estimator)))
        return markup.view(
            *(plan_view.callout("costly_hint", warning) for warning in self._warnings()),
            plan_view.tree(["rows", "bytes"], lines, "share of bytes moved or held"),
            plan_view.hint_log(self.hint_log),
        )


def _bytes_handled(node: Node, estimator: Estimator) -> float:
    if isinstance(node, Join):
        return estimator.of(node.right).nbytes
    return estimator.of(node).nbytes if isinstance(node, Exchange) else 0


def hint_log_lines(log: HintLog) -> list[str]:
    if not log:
        return []
    lists = {"Used:": log.used, "UnUsed:": log.unused, "SyntaxError:": log.syntax_error}
    lines = ["", "Hint log:", *(" ".join([title, *entries]) for title, entries in lists.items())]
    if log.reasons:
        lines += ["Why:", *(f"  {entry}: {why}" for entry, why in log.reasons.items())]
    return lines
