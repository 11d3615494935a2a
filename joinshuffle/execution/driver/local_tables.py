"""Tables that live in the client's memory are sent to the cluster once, and again only if the cluster loses them."""

from __future__ import annotations

import contextlib
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dask.task_spec import DataNode, TaskRef
from distributed import Client, Future

from joinshuffle.cluster.dask_internals.graph_submission import submit_graph
from joinshuffle.cluster.dask_internals.scheduler_calls import while_connected
from joinshuffle.cluster.dask_internals.stalled_tasks import SENT_TABLE
from joinshuffle.cluster.dask_internals.worker_calls import Line
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.execution.exchange.fetching import wait_for
from joinshuffle.sources.table import Table

_MESSAGE_BYTES = 32 << 20
_PATIENCE_SECONDS = 1


class LocalTables:
    def __init__(self, client: Client) -> None:
        self._client = client
        # A second copy of a table would release the first, whose keys another thread's query is about to use.
        self._lock = threading.Lock()
        self._sent: weakref.WeakKeyDictionary[Table, list[Future[Any]]] = weakref.WeakKeyDictionary()
        self._lasting: weakref.WeakKeyDictionary[Table, list[Future[Any]]] = weakref.WeakKeyDictionary()

    def scatter(
        self, table: Table, splits: Sequence[Any], workers: Sequence[str], watch: Callable[[], None]
    ) -> list[TaskRef]:
        """Send the splits unless the cluster has them, and return their keys. The `workers` take them in turn.

        Tasks refer to them by key, because a future in a task would live on in the scheduler's log.
        `watch` is called now and then, since a large table or a paused worker can make this slow.
        """
        with self._lock:
            sent = self._sent.get(table, [])
            if len(sent) != len(splits) or any(future.status != "finished" for future in sent):
                sent = self._sent[table] = self._send(splits, workers, watch)
        return [TaskRef(future.key) for future in sent]

    def lasting(self, table: Table, splits: Sequence[Any]) -> list[Future[Any]]:
        """Send the splits for a query that runs later, and elsewhere. They stay for as long as the futures do.

        The scheduler keeps a copy of each split, as it does for `from_pandas`, to replace one that is lost.
        """
        sent = self._lasting.get(table, [])
        if len(sent) != len(splits) or any(future.status in ("cancelled", "error") for future in sent):
            sent = self._lasting[table] = [self._submit(split) for split in splits]
        return sent

    def _submit(self, split: Any) -> Future[Any]:
        key = f"{SENT_TABLE}{uuid.uuid4().hex}"
        return submit_graph(self._client, {key: DataNode(key, split)}, [key])[0]

    def _send(self, splits: Sequence[Any], workers: Sequence[str], watch: Callable[[], None]) -> list[Future[Any]]:
        """Send each split to the worker that its task will be placed on."""
        keys = [f"{SENT_TABLE}{uuid.uuid4().hex}" for _ in splits]
        futures = {}
        for first, worker in enumerate(workers[: len(splits)]):
            share = list(zip(keys[first :: len(workers)], splits[first :: len(workers)], strict=True))
            # Splits go a few at a time, so that the worker can spill between messages.
            count = max(_MESSAGE_BYTES // (sys.getsizeof(splits[first]) + 1), 1)
            for start in range(0, len(share), count):
                send = partial(
                    self._scatter, dict(share[start : start + count]), [worker] if len(splits) > 1 else workers
                )
                futures.update(wait_for(Line(self._client).start(while_connected(self._client, send)), watch))
                watch()
        return [futures[key] for key in keys]

    async def _scatter(self, splits: dict[str, Any], workers: Sequence[str]) -> Any:
        """Dask sends nothing to a worker that has paused or left, so any other then takes the splits."""
        for to in list(workers), None:
            with contextlib.suppress(TimeoutError):
                return await self._client.scatter(splits, workers=to, timeout=_PATIENCE_SECONDS, asynchronous=True)
        raise Interrupted("no worker could take a table")

    def clear(self) -> None:
        self._sent.clear()
        self._lasting.clear()
