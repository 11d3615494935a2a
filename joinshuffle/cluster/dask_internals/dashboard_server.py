"""Ask what the scheduler's dashboard serves. This file does not import Bokeh, which a scheduler may lack."""

from typing import Any

from distributed import Scheduler


def dashboard_prefix(scheduler: Scheduler) -> str | None:
    """Return what comes before each page's path: "", or such as "/dask". It is None if there is no dashboard."""
    return next((application.prefix for application in _bokeh_applications(scheduler)), None)


def has_page(scheduler: Scheduler, name: str) -> bool:
    return any(f"/{name}" in application.app_paths for application in _bokeh_applications(scheduler))


def _bokeh_applications(scheduler: Scheduler) -> list[Any]:
    return [each for each in scheduler.http_application.applications if hasattr(each, "app_paths")]
