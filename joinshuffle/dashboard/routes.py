"""Add the page to a dashboard that is already being served."""

import functools
from typing import Any

from bokeh.document import Document
from distributed import Scheduler
from distributed.dashboard.components.scheduler import BOKEH_THEME, env
from distributed.dashboard.core import BokehApplication
from distributed.dashboard.scheduler import template_variables
from distributed.http.scheduler.info import IndividualPlots
from tornado.ioloop import IOLoop

from joinshuffle.dashboard.history import History
from joinshuffle.dashboard.page import JoinsPage

_REFRESH_MILLISECONDS = 500
_PANEL = "/individual-joins"


class _PlotsWithJoins(IndividualPlots):
    """What JupyterLab's extension lists. Dask's own handler looks at the first Bokeh application only."""

    def write(self, chunk: Any) -> None:
        super().write(chunk | {"Individual Joins": _PANEL} if isinstance(chunk, dict) else chunk)


def add_page(scheduler: Scheduler, prefix: str, history: History) -> None:
    """`prefix` is empty, or has a slash before it and none after."""
    navigation = template_variables(scheduler)
    documents = {"/joins": functools.partial(_page, history), _PANEL: functools.partial(_panel, history)}
    application = BokehApplication(documents, scheduler, prefix=prefix, template_variables=navigation)
    application.initialize(IOLoop.current())
    application.start()
    scheduler.http_application.add_application(application)
    scheduler.http_application.add_handlers(
        ".*", [(f"{prefix}/individual-plots.json", _PlotsWithJoins, {"dask_server": scheduler})]
    )
    # In place: Dask's own pages hold this very list.
    navigation["pages"].insert(-1, "joins")


def _panel(history: History, scheduler: Scheduler, navigation: dict[str, Any], document: Document) -> None:
    page = JoinsPage(history)
    document.title = "Dask: Joins"
    document.theme = BOKEH_THEME
    document.add_root(page.root)
    document.add_periodic_callback(page.update, _REFRESH_MILLISECONDS)


def _page(history: History, scheduler: Scheduler, navigation: dict[str, Any], document: Document) -> None:
    _panel(history, scheduler, navigation, document)
    document.template = env.get_template("simple.html")
    document.template_variables.update(navigation)
