"""Load the library of a table format, and report its failures."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from joinshuffle.common.redaction import redacted_message
from joinshuffle.errors import Error
from joinshuffle.sources.files.location import Location

_LIBRARIES = {"delta": "deltalake", "iceberg": "pyiceberg"}  # by the name of the extra


def require_extra(extra: str) -> None:
    try:
        importlib.import_module(library := _LIBRARIES[extra])
    except ImportError:
        raise Error(
            f"{extra.title()} tables need {library} on the client. Install it with: pip install {library} "
            f"(or, in a clone of joinshuffle, pip install '.[{extra}]')"
        ) from None


@contextmanager
def reporting(location: Location, failure: str) -> Iterator[None]:
    """Turns what a library raises into an `Error` without credentials. Their classes have no common base."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as problem:
        raise Error(f"{failure}: {redacted_message(problem, location.secrets)}") from None
