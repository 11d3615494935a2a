"""This module lays out one browser's view of the query history, with pickers for the query and the join."""

from functools import partial
from typing import Any

from bokeh.models import Column, Row
from bokeh.models.ui.ui_element import UIElement
from bokeh.models.widgets.inputs import Select
from bokeh.models.widgets.markups import Div

from joinshuffle.common.templating import render
from joinshuffle.dashboard.charts import PartitionChart
from joinshuffle.dashboard.history import Entry, History

_AUTOMATIC = "auto"
_LABEL_CHARACTERS = 120
_QUERY_SECTIONS = ("status", "sql", "plan", "joins", "stages", "workers")
_JOIN_SECTIONS = ("hot_keys", "changes")
_render = partial(render, "joinshuffle.dashboard")


class JoinsPage:
    def __init__(self, history: History) -> None:
        self._history = history
        self._drawn: object = None
        style = _render("dashboard.css")
        # Bokeh would typeset whatever stands between $$ and $$, escaped or not.
        self._sections = parts = {
            name: Div(disable_math=True, stylesheets=[style], sizing_mode="stretch_width", css_classes=[name])
            for name in (*_QUERY_SECTIONS, *_JOIN_SECTIONS)
        }
        self._query_picker, self._join_picker = self._picker("Query"), self._picker("Join")
        self._charts = [
            PartitionChart("rows", "Rows per partition", "0,0", noise=100),
            PartitionChart("seconds", "Seconds per partition", "0,0.[0000]", noise=0.05),
        ]
        self._join_details = _column(
            self._join_picker,
            _row(*(chart.root for chart in self._charts)),
            _row(parts["hot_keys"], parts["changes"]),
        )
        self._query_details = _column(
            _row(parts["sql"], parts["plan"]),
            parts["joins"],
            self._join_details,
            _row(parts["stages"], parts["workers"]),
        )
        self.root = _column(self._query_picker, parts["status"], self._query_details)
        self.update()

    def _picker(self, title: str) -> Select:
        picker = Select(
            title=title, value=_AUTOMATIC, sizing_mode="stretch_width", css_classes=[f"pick-{title.lower()}"]
        )
        picker.on_change("value", lambda attr, old, new: self.update())
        return picker

    def update(self) -> None:
        entries = {str(entry.number): entry for entry in self._history.latest_first()}
        _offer(self._query_picker, "Follow the latest", {key: _label(entry) for key, entry in entries.items()})
        self._query_details.visible = bool(entries)
        if not entries:
            self._sections["status"].text = _render("no_queries.html")
            return
        entry = entries.get(self._query_picker.value) or next(iter(entries.values()))
        # The keys include the query, so that the choice of a join does not carry over to another query.
        joins = {f"{entry.number}.{join['number']}": join for join in entry.snapshot["joins"]}
        labels = {key: f"{join['number']}. {join['title']}" for key, join in joins.items()}
        _offer(self._join_picker, "The most skewed", labels)
        join = joins.get(self._join_picker.value) or max(joins.values(), key=lambda j: j["excess_rows"], default=None)
        self._draw(entry, join)

    def _draw(self, entry: Entry, join: dict[str, Any] | None) -> None:
        values = {"number": entry.number, "state": entry.state, "shown": join and join["number"]}
        if self._drawn == (entry.heard, values):
            return
        self._drawn = (entry.heard, values)
        for name in _QUERY_SECTIONS:
            self._sections[name].text = _render(f"{name}.html", **(entry.snapshot | values))
        self._join_details.visible = join is not None
        if join is not None:
            for name in _JOIN_SECTIONS:
                self._sections[name].text = _render(f"{name}.html", **join)
            for chart in self._charts:
                chart.show(join)


def _offer(picker: Select, automatic: str, labels: dict[str, str]) -> None:
    options: list[str | tuple[Any, str]] = [(_AUTOMATIC, automatic), *labels.items()]
    picker.options = options
    if picker.value not in labels:
        picker.value = _AUTOMATIC


def _label(entry: Entry) -> str:
    return f"{entry.number}. {entry.state}: {' '.join(entry.snapshot['sql'].split())[:_LABEL_CHARACTERS]}"


def _row(*children: UIElement) -> Row:
    return Row(children=list(children), sizing_mode="stretch_width", spacing=16)


def _column(*children: UIElement) -> Column:
    return Column(children=list(children), sizing_mode="stretch_width")
