"""The exceptions that users see."""

import contextlib
import sys
from collections.abc import Iterator

_RECURSION_LIMIT = 10_000


class Error(Exception):
    """Base of every refusal and failure that joinshuffle raises."""


class UnsupportedError(Error):
    """Valid SQL that is not implemented."""


class TableLostError(Error):
    """A worker took part of a held table with it."""


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Plans and expressions are trees, and the largest that SQL's limits allow are deeper than Python's default.

    The limit is the process's, so it is not lowered again: another thread may be deep in a plan.
    """
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    try:
        yield
    except RecursionError:
        raise Error("The query is nested too deeply.") from None
