"""This module names Dask's loggers, and recognizes the messages of theirs that we filter."""

import logging

CLUSTER_LOG = logging.getLogger("distributed")
WORKER_LOG = logging.getLogger("distributed.worker")


def is_failed_heartbeat(record: logging.LogRecord) -> bool:
    """Tell whether a worker failed to reach its scheduler, as happens when a cluster closes during a heartbeat."""
    return "scheduler during heartbeat" in str(record.msg)


def is_stray_timeout(record: logging.LogRecord) -> bool:
    """Tell whether asyncio reports the timer of one of Dask's message batches, which ran out as its loop stopped."""
    return str(record.msg).startswith("Future exception was never") and "TimeoutError('Timeout')" in str(record.msg)
