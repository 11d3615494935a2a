"""Show a plan before it runs."""

from dask.utils import format_bytes

from joinshuffle.common.templating import render
from joinshuffle.explain.advice.hint_cost import costly_hints
from joinshuffle.explain.plan_view import Line
from joinshuffle.explain.shape import RESULT_SINK, Reused, exchange_kind, labelled, shape_lines
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.plan.hints import HintLog
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join, Query


class PlanText(str):
    """This text is displayed as it prints, and not as one quoted line."""

    def __repr__(self) -> str:
        return str(self)


class Explanation:
    """Describes the plan of a query. `str()` gives the shape plan and the hint log."""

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
        """Returns the lines of the shape plan."""
        return shape_lines(self._query.plan)

    def __str__(self) -> str:
        return "\n".join(self.shape + self._hint_lines())

    __repr__ = __str__

    def details(self) -> str:
        """Returns the plan with its estimates and the reasons for its choices, as `EXPLAIN` prints it."""
        lines = [RESULT_SINK]
        for line in self._lines():
            size = line.figures
            figures = f"  [~{size['rows']:,.0f} rows, {format_bytes(size['bytes'])}]" if size else ""
            lines.append("--" * line.depth + line.label + figures)
            if line.note:
                lines.append("  " * line.depth + f"| {line.note}")
        return PlanText("\n".join(lines + self._hint_lines()))

    def _hint_lines(self) -> list[str]:
        return hint_log_lines(self.hint_log) + [f"Warning: {warning}" for warning in self._warnings()]

    def _warnings(self) -> list[str]:
        costs = costly_hints(self._query)
        return [f"The hinted plan is estimated to cost {costs}."] if costs else []

    def _repr_html_(self) -> str:
        return render(
            "joinshuffle.explain",
            "explanation.html",
            warnings=self._warnings(),
            sink=RESULT_SINK,
            lines=self._lines(),
            log=self.hint_log,
        )

    def _lines(self) -> list[Line]:
        lines, estimator = [], Estimator()
        for depth, node, label in labelled(self._query.plan):
            strategy = node.method.reason if isinstance(node, Join) and node.method else ""
            reason = "; ".join(filter(None, (node.why, strategy)))
            badge = exchange_kind(node) if isinstance(node, Exchange) else ""
            lines.append(Line(depth, badge, label, reason, _size(node, estimator), _bytes_handled(node, estimator)))
        return lines


def _size(node: Node, estimator: Estimator) -> dict[str, float]:
    """Returns the estimated rows and bytes. A reused result has none, since they stand where it is computed."""
    if isinstance(node, Reused):
        return {}
    size = estimator.of(node)
    return {"rows": size.rows, "bytes": int(min(size.nbytes, 2**60))}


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
