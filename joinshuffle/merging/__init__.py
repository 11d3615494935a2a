"""`js.merge`: pandas' merge, planned and run as a join."""

from joinshuffle.merging.api import merge

__all__ = ["merge"]
