"""This module defines the exceptions that users see."""

import contextlib
import sys
import traceback
from collections.abc import Iterator

_RECURSION_LIMIT = 10_000


class Error(Exception):
    """Every refusal and failure that joinshuffle raises derives from this class."""

    _was_shown = False

    def _render_traceback_(self) -> list[str]:
        """Returns what IPython shows: the message when the error is raised, and the traceback when `%tb` asks again."""
        if self._was_shown:
            return "".join(traceback.format_exception(self)).splitlines()
        self._was_shown = True
        return [f"{type(self).__name__}: {self}", *getattr(self, "__notes__", ())]


class UnsupportedError(Error):
    """The SQL is valid, but uses something that is not implemented."""


class TableLostError(Error):
    """A worker was lost, and with it part of a table that was kept on the cluster."""


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Raises Python's recursion limit, and turns a RecursionError into an Error.

    Plans and expressions are trees, and the largest that `sql.limits` allows are deeper than Python's default.

    The limit is the process's, so it is not lowered again: another thread may be deep in a plan.
    """
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    try:
        yield
    except RecursionError:
        raise Error("The query is nested too deeply.") from None
