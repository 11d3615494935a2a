"""Draw bar charts of one measure, such as rows or seconds, for each partition of a join."""

from typing import Any

from bokeh.models import BasicTicker, ColumnDataSource, DataRange1d, HoverTool, NumeralTickFormatter
from bokeh.models.annotations.geometry import Span
from bokeh.plotting import figure

_USUAL, _HEAVY = "#4c78a8", "#e4572e"
_HEAVY_OVER_MEAN = 1.5
_UNFINISHED_ALPHA = 0.4


class PartitionChart:
    def __init__(self, measure: str, title: str, number_format: str, noise: float) -> None:
        """Sets up an empty chart of `measure`. A bar within `noise` of the mean is never marked as heavy."""
        self._measure, self._noise = measure, noise
        names = ("left", "right", "label", "value", "color", "alpha", "state")
        self._source = ColumnDataSource({name: [] for name in names})
        self._marks = ColumnDataSource({"middle": [], "value": []})
        self._mean = Span(location=0, dimension="width", line_dash="dashed", line_color="#333333")
        self.root = plot = figure(name=measure, title=title, height=220, sizing_mode="stretch_width", tools="")
        plot.toolbar_location = None
        plot.y_range = DataRange1d(start=0, range_padding=0.2)
        bars = plot.quad(
            left="left", right="right", bottom=0, top="value", color="color", fill_alpha="alpha", source=self._source
        )
        # As an overlay, a mark shows whole even on a bar that has no height yet.
        plot.scatter("middle", "value", marker="diamond", size=13, color="#222222", level="overlay", source=self._marks)
        plot.add_layout(self._mean)
        tooltips = [("partition", "@label"), (measure, f"@value{{{number_format}}}"), ("state", "@state")]
        plot.add_tools(HoverTool(tooltips=tooltips, mode="vline", renderers=[bars]))
        plot.xaxis.ticker = BasicTicker(min_interval=1, num_minor_ticks=0)
        plot.xaxis.axis_label = "partition"
        plot.yaxis.formatter = NumeralTickFormatter(format=number_format)
        plot.yaxis.ticker = BasicTicker(desired_num_ticks=4, num_minor_ticks=0)
        plot.xgrid.visible = False

    def heavy_above(self, join: dict[str, Any]) -> float:
        mean: float = join[f"mean_{self._measure}"]
        return max(_HEAVY_OVER_MEAN * mean, mean + self._noise)

    def show(self, join: dict[str, Any], is_live: bool) -> None:
        """Draws a join's partitions. Unless the query `is_live`, none is marked as running."""
        bars, heavy = join["bars"], self.heavy_above(join)
        spans, values = list(zip(bars["first"], bars["last"], strict=True)), bars[self._measure]
        states = [state if is_live or state == "done" else "unfinished" for state in bars["state"]]
        self._mean.location = join[f"mean_{self._measure}"]
        self._source.data = {
            "left": [first - 0.4 for first, _ in spans],
            "right": [last + 0.4 for _, last in spans],
            "label": [str(first) if first == last else f"largest of {first} to {last}" for first, last in spans],
            "value": values,
            "color": [_HEAVY if value > heavy else _USUAL for value in values],
            "alpha": [1 if state == "done" else _UNFINISHED_ALPHA for state in states],
            "state": states,
        }
        running = [at for at, state in enumerate(states) if state == "running"]
        self._marks.data = {"middle": [sum(spans[at]) / 2 for at in running], "value": [values[at] for at in running]}
