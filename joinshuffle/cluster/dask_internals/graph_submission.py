"""Submit tasks without Dask hashing them."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key
from distributed import Client, Future


def submit_graph(client: Client, tasks: Mapping[Key, Any], keys: Sequence[Key]) -> list[Future[Any]]:
    """Start the tasks, and return a future for each of `keys`.

    Given a plain dict, Dask 2025.5 hashes every argument, and refuses one that pickles differently each time.
    """
    layer = f"joinshuffle-{uuid.uuid4().hex}"
    return list(client.get(HighLevelGraph({layer: dict(tasks)}, {layer: set()}), list(keys), sync=False))
