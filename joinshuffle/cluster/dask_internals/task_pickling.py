"""Pickle a value as Dask pickles a task's arguments."""

from distributed.protocol.pickle import dumps


def pickled(value: object) -> bytes:
    """Return bytes for `pickle.loads`. A class that a worker cannot import, such as a notebook's, is included whole."""
    return bytes(dumps(value))
