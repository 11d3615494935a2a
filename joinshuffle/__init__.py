"""A distributed join engine for Dask."""

from joinshuffle.errors import Error, UnsupportedError

__all__ = ["Error", "UnsupportedError"]
