"""Draw bar charts of one measure, such as rows or seconds, for each partition of a join."""

from typing import Any

from bokeh.models import BasicTicker, ColumnDataSource, DataRange1d, HoverTool, NumeralTickFormatter
from bokeh.models.annotations.geometry import Span
from bokeh.plotting import figure

_USUAL, _HEAVY = "#4c78a8", "#e4572e"
_HEAVY_OVER_MEAN = 1.5


class PartitionChart:
    def __init__(self, measure: str, title: str, number_format: str, noise: float) -> None:
        """Sets up an empty chart of `measure`. A bar within `noise` of the mean is never marked as heavy."""
        self._measure, self._noise = measure, noise
        self._source = ColumnDataSource({name: [] for name in ("left", "right", "label", "value", "color")})
        self._mean = Span(location=0, dimension="width", line_dash="dashed", line_color="#333333")
        self.root = plot = figure(
            name=measure,
            title=f"{title} (dashed: mean, red: far above it)",
            height=220,
            sizing_mode="stretch_width",
            tools="",
        )
        plot.toolbar_location = None
        plot.y_range = DataRange1d(start=0)
        plot.quad(left="left", right="right", bottom=0, top="value", color="color", source=self._source)
        plot.add_layout(self._mean)
        tooltips = [("partition", "@label"), (measure, f"@value{{{number_format}}}")]
        plot.add_tools(HoverTool(tooltips=tooltips, mode="vline"))
        plot.xaxis.ticker = BasicTicker(min_interval=1, num_minor_ticks=0)
        plot.yaxis.formatter = NumeralTickFormatter(format=number_format)
        plot.yaxis.ticker = BasicTicker(desired_num_ticks=4, num_minor_ticks=0)
        plot.xgrid.visible = False

    def show(self, join: dict[str, Any]) -> None:
        bars, mean = join["bars"], join[f"mean_{self._measure}"]
        spans = list(zip(bars["first"], bars["last"], strict=True))
        heavy = max(_HEAVY_OVER_MEAN * mean, mean + self._noise)
        self._mean.location = mean
        self._source.data = {
            "left": [first - 0.4 for first, _ in spans],
            "right": [last + 0.4 for _, last in spans],
            "label": [str(first) if first == last else f"largest of {first} to {last}" for first, last in spans],
            "value": bars[self._measure],
            "color": [_HEAVY if value > heavy else _USUAL for value in bars[self._measure]],
        }
        self.root.xaxis.axis_label = (
            "partition" if len(spans) == join["partitions"] else "partition (a bar is the largest of its neighbours)"
        )
