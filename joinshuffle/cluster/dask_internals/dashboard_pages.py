"""Add a page to a dashboard that is already being served."""

from collections.abc import Callable
from typing import Any

from bokeh.document import Document
from distributed import Scheduler
from distributed.dashboard.components.scheduler import BOKEH_THEME, env
from distributed.dashboard.core import BokehApplication
from distributed.dashboard.scheduler import template_variables
from distributed.http.scheduler.info import IndividualPlots
from tornado.ioloop import IOLoop


def add_page(scheduler: Scheduler, prefix: str, name: str, fill: Callable[[Document], None]) -> None:
    """Serve a page at /name, with Dask's navigation bar, and a bare panel for JupyterLab at /individual-name.

    `fill` is called with an empty document for each visitor. `prefix` is what `dashboard_prefix` gives.
    """
    navigation, panel_path = template_variables(scheduler), f"/individual-{name}"

    def panel(_scheduler: Scheduler, _navigation: dict[str, Any], document: Document) -> None:
        document.title, document.theme = f"Dask: {name.title()}", BOKEH_THEME
        fill(document)

    def page(scheduler: Scheduler, navigation: dict[str, Any], document: Document) -> None:
        panel(scheduler, navigation, document)
        document.template = env.get_template("simple.html")
        document.template_variables.update(navigation)

    class PanelList(IndividualPlots):
        """Lists the panels for JupyterLab. Dask's own handler looks at the first Bokeh application only."""

        def write(self, chunk: Any) -> None:
            super().write(chunk | {f"Individual {name.title()}": panel_path} if isinstance(chunk, dict) else chunk)

    documents = {f"/{name}": page, panel_path: panel}
    application = BokehApplication(documents, scheduler, prefix=prefix, template_variables=navigation)
    application.initialize(IOLoop.current())
    application.start()
    scheduler.http_application.add_application(application)
    scheduler.http_application.add_handlers(
        ".*", [(f"{prefix}/individual-plots.json", PanelList, {"dask_server": scheduler})]
    )
    # The list is changed in place, because Dask's own pages hold it too.
    navigation["pages"].insert(-1, name)
