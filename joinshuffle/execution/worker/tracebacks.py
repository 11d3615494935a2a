"""Keep tracebacks from holding on to a query's memory.

A traceback holds its frames, and those hold rows, hash tables and files. Dask keeps some for long: a broken shuffle's
error until its sends time out, and a broken transfer's for as long as it is in the worker's log.
"""

import logging

from joinshuffle.cluster.dask_internals.log_records import WORKER_LOG


def drop_frames(failure: BaseException | None) -> None:
    """Drop the traceback of an exception, and of those that led to it."""
    if failure is not None and failure.__traceback__ is not None:
        failure.__traceback__ = None
        drop_frames(failure.__context__)
        drop_frames(failure.__cause__)


def _as_text(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], OSError):
        record.exc_text, record.exc_info = logging.Formatter().formatException(record.exc_info), None
    return True


WORKER_LOG.addFilter(_as_text)
