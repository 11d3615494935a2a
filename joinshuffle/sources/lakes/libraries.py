"""Load the library of a table format, and report its failures."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager

from joinshuffle.common.redaction import redacted_message
from joinshuffle.errors import Error
from joinshuffle.sources.files.location import Location

_BACKTRACE = re.compile(r"\n +0: .*", re.DOTALL)  # deltalake adds one if RUST_BACKTRACE is set.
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
        message = _BACKTRACE.sub("", redacted_message(problem, location.secrets))
        raise Error(f"{failure}: {message}") from None
