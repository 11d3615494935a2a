"""A distributed join engine for Dask."""

from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.frame import Frame
from joinshuffle.session import Session, connect

__all__ = ["Error", "Explanation", "Frame", "Profile", "Session", "UnsupportedError", "connect"]
