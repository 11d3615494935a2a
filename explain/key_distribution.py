"""Show how a table's rows would spread over partitions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from joinshuffle.common.templating import render
from joinshuffle.explain.bar_chart import BarChart
from joinshuffle.explain.measurements import key_text, skew

_HOT_SHARE_OF_PARTITION = 0.05


class KeyDistribution:
    def __init__(self, columns: Sequence[str], rows: list[int], commonest: list[tuple[tuple[Any, ...], int]]) -> None:
        self.columns = list(columns)
        self.rows = rows  # of each partition
        self.skew = skew(rows)
        least = max(_HOT_SHARE_OF_PARTITION * sum(rows) / len(rows), 2)
        self.hot_keys = [(key, count) for key, count in commonest if count >= least]  # largest first

    def plot(self) -> Any:
        """Returns a Bokeh figure of the rows per partition, for `bokeh.io.show`."""
        from bokeh.models import NumeralTickFormatter
        from bokeh.plotting import figure

        title = f"Hashed on {', '.join(self.columns)}: skew {self.skew:.0f}"
        chart: Any = figure(title=title, height=280, x_axis_label="partition", y_axis_label="rows")
        chart.vbar(x=list(range(len(self.rows))), top=self.rows, width=0.9)
        chart.hspan(y=[sum(self.rows) / len(self.rows)], line_dash="dashed", color="grey")
        chart.yaxis.formatter, chart.y_range.start = NumeralTickFormatter(format="0.[0]a"), 0
        return chart

    def _summary(self) -> str:
        return (
            f"{sum(self.rows):,} rows hashed on {', '.join(self.columns)} into {len(self.rows)} partitions "
            f"of {min(self.rows):,} to {max(self.rows):,} rows: skew {self.skew:.0f}"
        )

    def __repr__(self) -> str:
        hot = [f"  hot key {key_text(key)}: {count:,} rows" for key, count in self.hot_keys]
        return "\n".join([self._summary(), *hot])

    def _repr_html_(self) -> str:
        return render(
            "joinshuffle.explain",
            "key_distribution.html",
            summary=self._summary(),
            chart=BarChart(self.rows, width=600, height=110),
            hot_keys=[(key_text(key), count) for key, count in self.hot_keys],
            total=sum(self.rows),
        )
