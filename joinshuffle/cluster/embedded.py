"""A process has at most one embedded cluster. Its first user starts it, and the last one to leave stops it."""

import contextlib
import logging
import os
import threading

from distributed import Client, LocalCluster, Status

from joinshuffle.cluster.dask_internals.log_records import CLUSTER_LOG, is_failed_heartbeat, is_stray_timeout
from joinshuffle.cluster.dask_internals.system_limits import CPU_COUNT


class _Embedded:
    def __init__(self) -> None:
        with contextlib.ExitStack() as started:
            _log_only_errors(started)
            self.cluster: LocalCluster = started.enter_context(_local_cluster())
            self._started = started.pop_all()
        self._process = os.getpid()
        self.users = 0

    @property
    def is_usable(self) -> bool:
        """A user may have shut the cluster down through Dask, and a forked process has none of its threads."""
        return self.cluster.status == Status.running and self._process == os.getpid()

    def leave(self) -> None:
        with _lock:
            self.users -= 1
            if not self.users:
                self._started.close()


_lock = threading.Lock()
_latest: _Embedded | None = None


def embedded_cluster(until_closed: contextlib.ExitStack) -> LocalCluster:
    """Return the process's cluster, which runs at least until `until_closed` is closed."""
    global _latest
    with _lock:
        if _latest is None or not _latest.is_usable:
            _latest = _Embedded()
        _latest.users += 1
        until_closed.callback(_latest.leave)
        return _latest.cluster


def is_on_embedded_cluster(client: Client) -> bool:
    return _latest is not None and client.cluster is _latest.cluster


def _log_only_errors(until_closed: contextlib.ExitStack) -> None:
    """Hide Dask's warnings. Its own `silence_logs` restores the wrong level if two clusters close out of order."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR and not is_failed_heartbeat(record)

    for handler in CLUSTER_LOG.handlers:
        handler.addFilter(is_error)
        until_closed.callback(handler.removeFilter, is_error)
    logging.getLogger("asyncio").addFilter(_is_no_stray_timeout)  # It stays, since that is logged after the close.


def _is_no_stray_timeout(record: logging.LogRecord) -> bool:
    return not is_stray_timeout(record)


def _local_cluster() -> LocalCluster:
    """One worker in this process, since starting another would run a script without a `__main__` guard again.

    The kernels release the GIL, so its threads use every core. Dask is given no memory limit, because it would count
    the user's own data against it.
    """
    return LocalCluster(
        n_workers=1,
        threads_per_worker=CPU_COUNT,
        processes=False,
        memory_limit=0,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=False,
    )
