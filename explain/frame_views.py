"""Show the queries behind a Dask DataFrame, and the steps that are left to Dask."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from joinshuffle.common.caching import cached_property
from joinshuffle.common.templating import render
from joinshuffle.explain.advice.findings import Finding
from joinshuffle.explain.explanation import Explanation, PlanText
from joinshuffle.explain.profile import Profile
from joinshuffle.explain.profile_file import write_profile
from joinshuffle.plan.nodes import Query, Values

_NO_QUERY = "No step runs on joinshuffle."


class LeftToDask(NamedTuple):
    step: str
    reason: str


def _text(views: Sequence[Any], show: Callable[[Any], str], left: Sequence[LeftToDask]) -> str:
    titles = [f"Query {number} of {len(views)}:\n" * (len(views) > 1) for number in range(1, len(views) + 1)]
    parts = [title + show(view) for title, view in zip(titles, views, strict=True)] or [_NO_QUERY]
    if left:
        parts.append("\n".join(["Left to Dask:", *(f"  {step}: {reason}" for step, reason in left)]))
    return "\n\n".join(parts)


def _html(views: Sequence[Any], left: Sequence[LeftToDask]) -> str:
    rest = render("joinshuffle.explain", "left_to_dask.html", left=left, note="" if views else _NO_QUERY)
    return "".join(view._repr_html_() for view in views) + rest


class FrameExplanation(Explanation):
    """Describes the plans of a Dask DataFrame. `plan` and `hint_log` are those of the query that ends last."""

    def __init__(self, queries: Sequence[Explanation], left_to_dask: Sequence[LeftToDask]) -> None:
        super().__init__(queries[0]._query if queries else Query(Values((), 0), ()))
        self.queries, self.left_to_dask = list(queries), list(left_to_dask)

    @property
    def shape(self) -> list[str]:
        return [line for query in self.queries for line in query.shape]

    def __str__(self) -> str:
        return _text(self.queries, str, self.left_to_dask)

    __repr__ = __str__

    def details(self) -> str:
        return PlanText(_text(self.queries, Explanation.details, self.left_to_dask))

    def _repr_html_(self) -> str:
        return _html(self.queries, self.left_to_dask)


class FrameProfile(Profile):
    """Describes the runs of a Dask DataFrame's queries. Its figures are their sums, and its lists are theirs joined."""

    def __init__(self, queries: Sequence[Profile], left_to_dask: Sequence[LeftToDask]) -> None:
        self.queries, self.left_to_dask = list(queries), list(left_to_dask)

    @property
    def seconds(self) -> float:
        return sum(query.seconds for query in self.queries)

    @property
    def compile_seconds(self) -> float:
        return sum(query.compile_seconds for query in self.queries)

    @property
    def result_rows(self) -> int:
        return self.queries[0].result_rows if self.queries else 0

    @cached_property
    def findings(self) -> list[Finding]:
        return [finding for query in self.queries for finding in query.findings]

    def to_dict(self) -> dict[str, Any]:
        each = [query.to_dict() for query in self.queries]
        lists = ("operators", "scans", "exchanges", "joins", "findings")
        return {
            **{name: sum(figures[name] for figures in each) for name in ("seconds", "compile_seconds", "tasks")},
            **{name: [item for figures in each for item in figures[name]] for name in lists},
            "left_to_dask": [entry._asdict() for entry in self.left_to_dask],
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        write_profile(path, [query._record for query in self.queries], [step._asdict() for step in self.left_to_dask])

    def recovery_lines(self) -> list[str]:
        return [line for query in self.queries for line in query.recovery_lines()]

    def __str__(self) -> str:
        return _text(self.queries, str, self.left_to_dask)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return _html(self.queries, self.left_to_dask)
