"""Submit tasks without Dask hashing them."""

from __future__ import annotations

import sys
import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import dask
from dask.base import annotate
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key
from distributed import Client, Future

from joinshuffle.cluster.dask_internals.prompt_messages import hurry_to_scheduler
from joinshuffle.cluster.dask_internals.stalled_tasks import OURS
from joinshuffle.cluster.dask_internals.task_clients import leave_thread_pool

# Dask's configuration is the process's, so threads that change it for a while must take turns.
_configuration_lock = threading.Lock()


def submit_graph(client: Client, tasks: Mapping[Key, Any], keys: Sequence[Key]) -> list[Future[Any]]:
    """Start the tasks, and return a future for each of `keys`.

    Given a plain dict, Dask 2025.5 hashes every argument, and refuses one that pickles differently each time.
    """
    leave_thread_pool()  # A task that waited for these would keep a thread from them.
    layer = f"joinshuffle-{uuid.uuid4().hex}"
    # Users can do nothing about the size of these graphs, so Dask's warning of it is turned off.
    quiet = {"distributed.admin.large-graph-warning-threshold": sys.maxsize}
    with _configuration_lock, dask.config.set(quiet), annotate(**{OURS: True}):
        futures = list(client.get(HighLevelGraph({layer: dict(tasks)}, {layer: set()}), list(keys), sync=False))
    hurry_to_scheduler(client)
    return futures
