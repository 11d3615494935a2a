"""A plan before it runs."""

from dask.utils import format_bytes

from joinshuffle.explain.shape import RESULT_SINK, Reused, labelled, shape_lines
from joinshuffle.optimizer.estimator import Estimator
from joinshuffle.plan.hints import HintLog
from joinshuffle.plan.nodes import Join, Query


class Explanation:
    """`str()` is the shape plan and the hint log."""

    def __init__(self, query: Query) -> None:
        self._query = query

    @property
    def hint_log(self) -> HintLog:
        return self._query.hint_log

    def __str__(self) -> str:
        return "\n".join(shape_lines(self._query.plan) + hint_log_lines(self.hint_log))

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
        return "\n".join(lines + hint_log_lines(self.hint_log))


def hint_log_lines(log: HintLog) -> list[str]:
    if not log:
        return []
    lists = {"Used:": log.used, "UnUsed:": log.unused, "SyntaxError:": log.syntax_error}
    lines = ["", "Hint log:", *(" ".join([title, *entries]) for title, entries in lists.items())]
    if log.reasons:
        lines += ["Why:", *(f"  {entry}: {why}" for entry, why in log.reasons.items())]
    return lines
