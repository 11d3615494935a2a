"""Show several ways to run one query side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dask.utils import format_bytes, format_time

from joinshuffle.common.templating import render
from joinshuffle.explain.profile import Profile

if TYPE_CHECKING:
    import pandas as pd

# Times that differ by less than this factor plus these seconds may swap places in another run.
_CLOSE_FACTOR, _CLOSE_SECONDS = 1.1, 0.02
_HEADINGS = ("variant", "time", "moved", "spilled", "skew", "joins")


@dataclass(frozen=True)
class Trial:
    name: str
    profile: Profile
    hint: str  # This makes the query run this way. It is empty if the query has no hint and none pins its plan.

    @property
    def figures(self) -> dict[str, Any]:
        run = self.profile.to_dict()
        return {
            "seconds": run["seconds"],
            "moved_bytes": sum(exchange["bytes"] for exchange in run["exchanges"]),
            "spilled_bytes": sum(operator["spilled_bytes"] for operator in run["operators"]),
            "skew": max((join["skew"] for join in run["joins"]), default=0.0),
            "strategies": ", ".join(join["strategy"] for join in run["joins"]),
            "hint": self.hint,
        }


class Comparison:
    def __init__(self, trials: Sequence[Trial], skipped: Mapping[str, str], same_rows: bool, verdict: str) -> None:
        self.profiles = {trial.name: trial.profile for trial in trials}
        self.skipped = dict(skipped)  # This gives the reason for each skipped variant, by name.
        # This is false if the rows could not be checked. Rows that surely differ are an error.
        self.same_rows = same_rows
        self._verdict = verdict
        self._figures = {trial.name: trial.figures for trial in trials}
        self.winner = min(self._figures, key=lambda name: self._figures[name]["seconds"])
        self.hint: str = self._figures[self.winner]["hint"]

    def to_pandas(self) -> pd.DataFrame:
        """Returns a DataFrame with a row for each variant that ran."""
        import pandas as pd

        return pd.DataFrame.from_dict(self._figures, orient="index").rename_axis("variant")

    def _rows(self) -> list[list[str]]:
        return [
            [
                name,
                format_time(figures["seconds"]),
                format_bytes(figures["moved_bytes"]),
                format_bytes(figures["spilled_bytes"]),
                f"{figures['skew']:.0f}",
                figures["strategies"],
            ]
            for name, figures in self._figures.items()
        ]

    def _remarks(self) -> list[str]:
        limit = _CLOSE_FACTOR * self._figures[self.winner]["seconds"] + _CLOSE_SECONDS
        close = [name for name, figures in self._figures.items() if name != self.winner and figures["seconds"] < limit]
        fastest = f"Fastest: {self.winner}" + (f", too close to call against {', '.join(close)}." if close else ".")
        return [*(f"Skipped {name}: {why}." for name, why in self.skipped.items()), self._verdict, fastest]

    def __str__(self) -> str:
        rows = [list(_HEADINGS), *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:-1]), row[-1]]) for row in rows
        ]
        return "\n".join([*lines, "", *self._remarks(), *([f"Pin it with: {self.hint}"] if self.hint else [])])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return render(
            "joinshuffle.explain",
            "comparison.html",
            headings=_HEADINGS,
            rows=self._rows(),
            figures=self._figures,
            winner=self.winner,
            remarks=self._remarks(),
            hint=self.hint,
        )
