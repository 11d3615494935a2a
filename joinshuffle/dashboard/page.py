"""This module lays out one browser's view of the query history, with pickers for the query and the join."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from bokeh.models import Column, CustomJS, LayoutDOM, Row
from bokeh.models.ui.ui_element import UIElement
from bokeh.models.widgets.inputs import Select
from bokeh.models.widgets.markups import Div

from joinshuffle.common.templating import render
from joinshuffle.dashboard.charts import PartitionChart
from joinshuffle.dashboard.history import Entry, History

UNREACHABLE_SECONDS = 5.0  # After this long without a message, a browser says that the scheduler does not answer.
_AUTOMATIC = "auto"
_LABEL_CHARACTERS = 120
_NARROWEST_HALF = 400  # pixels
_QUERY_SECTIONS = ("status", "findings", "sql", "plan", "joins", "stages", "workers")
_JOIN_SECTIONS = ("partitions", "legend", "hot_keys", "changes")
_render = partial(render, "joinshuffle.dashboard")


class JoinsPage:
    def __init__(self, history: History, address: Mapping[str, str]) -> None:
        """`address` has the arguments of the page's URL, which may name a query and a join."""
        self._history = history
        self._drawn: object = None
        style = _render("dashboard.css")
        # Bokeh would typeset whatever stands between $$ and $$, escaped or not.
        self._sections = parts = {
            name: Div(disable_math=True, stylesheets=[style], sizing_mode="stretch_width", css_classes=[name])
            for name in ("notice", *_QUERY_SECTIONS, *_JOIN_SECTIONS)
        }
        self._query_picker, self._join_picker = self._picker("query", address), self._picker("join", address)
        self._charts = [
            PartitionChart("rows", "Rows per partition", "0,0", noise=100),
            PartitionChart("seconds", "Seconds per partition", "0,0.[0000]", noise=0.05),
        ]
        self._plots = _column(_row(*(chart.root for chart in self._charts)), parts["legend"])
        self._join_details = _column(
            self._join_picker, parts["partitions"], self._plots, _row(parts["hot_keys"], parts["changes"])
        )
        self._run_details = _column(parts["joins"], self._join_details, _row(parts["stages"], parts["workers"]))
        self._query_details = _column(parts["findings"], _row(parts["sql"], parts["plan"]), self._run_details)
        self.root = _column(self._query_picker, parts["notice"], parts["status"], self._query_details)
        self.root.js_on_change("tags", CustomJS(code=_render("pulse.js", seconds=UNREACHABLE_SECONDS)))
        self.update()

    def _picker(self, name: str, address: Mapping[str, str]) -> Select:
        value = address.get(name) or _AUTOMATIC
        picker = Select(title=name.title(), value=value, sizing_mode="stretch_width", css_classes=[f"pick-{name}"])
        picker.on_change("value", lambda attr, old, new: self.update())
        picker.js_on_change("value", CustomJS(code=_render("address.js", name=name, automatic=_AUTOMATIC)))
        return picker

    def update(self) -> None:
        self.root.tags = [time.monotonic()]  # This tells the browser that the scheduler is still there.
        entries = {entry.snapshot["id"]: entry for entry in self._history.latest_first()}
        chosen, labels = self._query_picker.value, {key: _label(entry) for key, entry in entries.items()}
        # Another query in its place could be mistaken for the one that a link was meant to show.
        is_gone = chosen != _AUTOMATIC and chosen not in entries
        _offer(self._query_picker, "Follow the latest", labels | ({chosen: "No longer kept"} if is_gone else {}))
        self._sections["notice"].text = _render("notice.html", is_gone=is_gone, is_empty=not entries)
        entry = next(iter(entries.values()), None) if chosen == _AUTOMATIC else entries.get(chosen)
        self._sections["status"].visible = self._query_details.visible = entry is not None
        if entry is None:
            return
        # The keys include the query, so that the choice of a join does not carry over to another query.
        joins = {f"{entry.snapshot['id']}.{join['number']}": join for join in entry.snapshot["joins"]}
        labels = {key: f"{join['number']}. {join['title']}" for key, join in joins.items()}
        _offer(self._join_picker, "The running or most skewed", labels)
        self._draw(entry, joins.get(self._join_picker.value) or max(joins.values(), key=_interest, default=None))

    def _draw(self, entry: Entry, join: dict[str, Any] | None) -> None:
        is_live = entry.state in ("running", "waiting")
        values = {"number": entry.number, "state": entry.state, "is_live": is_live, "shown": join and join["number"]}
        if self._drawn == (entry.heard, values):
            return
        self._drawn = (entry.heard, values)
        for name in _QUERY_SECTIONS:
            self._sections[name].text = _render(f"{name}.html", **(entry.snapshot | values))
        self._run_details.visible = self._sections["plan"].visible = bool(entry.snapshot["plan"])
        self._join_details.visible = join is not None
        if join is not None:
            is_heavy = join["most_rows"] > self._charts[0].heavy_above(join)
            for name in _JOIN_SECTIONS:
                self._sections[name].text = _render(f"{name}.html", **join, is_live=is_live, is_heavy=is_heavy)
            self._plots.visible = join["partitions"] > 0
            for chart in self._charts:
                chart.show(join, is_live)


def _interest(join: dict[str, Any]) -> tuple[bool, float]:
    return join["running"] > 0, join["excess_rows"]


def _offer(picker: Select, automatic: str, labels: dict[str, str]) -> None:
    options: list[str | tuple[Any, str]] = [(_AUTOMATIC, automatic), *labels.items()]
    picker.options = options
    if picker.value not in labels:
        picker.value = _AUTOMATIC


def _label(entry: Entry) -> str:
    return f"{entry.number}. {entry.state}: {' '.join(entry.snapshot['sql'].split())[:_LABEL_CHARACTERS]}"


def _row(*children: LayoutDOM) -> Row:
    """Returns a row whose halves go one below the other in a narrow window."""
    for child in children:
        child.min_width = _NARROWEST_HALF
    return Row(children=list(children), sizing_mode="stretch_width", styles={"flex-wrap": "wrap"})


def _column(*children: UIElement) -> Column:
    return Column(children=list(children), sizing_mode="stretch_width")
