"""Serve the Joins page as a Bokeh document that keeps itself up to date."""

from bokeh.document import Document

from joinshuffle.dashboard.history import History
from joinshuffle.dashboard.page import JoinsPage

_REFRESH_MILLISECONDS = 500


def fill_document(history: History, document: Document) -> None:
    arguments = document.session_context.request.arguments  # type: ignore[union-attr]
    page = JoinsPage(history, {name: values[0].decode(errors="replace") for name, values in arguments.items()})
    document.add_root(page.root)
    document.add_periodic_callback(page.update, _REFRESH_MILLISECONDS)
