"""A distributed join engine for Dask."""

from typing import TYPE_CHECKING, Any

from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.frame import Frame
from joinshuffle.session import Session, connect

if TYPE_CHECKING:
    from joinshuffle.merging import merge

__all__ = ["Error", "Explanation", "Frame", "Profile", "Session", "UnsupportedError", "connect", "merge"]


def __getattr__(name: str) -> Any:
    if name != "merge":
        raise AttributeError(f"module 'joinshuffle' has no attribute {name!r}")
    from joinshuffle.merging import merge  # on first use, since it imports dask.dataframe

    return merge
