"""The query of a `to_dask()` runs on its session's cluster, its *home*, whichever cluster computes the DataFrame.

On another cluster, or in local threads, its tasks act as clients of the home.
"""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass, replace

from dask.typing import Key
from distributed import Client

from joinshuffle.cluster.dask_internals.cluster_identity import (
    address_of,
    identity_of,
    visiting_client,
)
from joinshuffle.cluster.dask_internals.scheduler_calls import is_running, knows_all
from joinshuffle.cluster.dask_internals.task_clients import client_of, running_worker
from joinshuffle.errors import Error

_CONNECT_SECONDS = 30

_of_sessions: weakref.WeakValueDictionary[str, Client] = weakref.WeakValueDictionary()  # by their ids
_ids_of_sessions: set[str] = set()
_visitors: dict[str | None, Client] = {}  # by the identity of their cluster
_connecting = threading.Lock()


@dataclass(frozen=True)
class Home:
    identity: str | None
    address: str
    client_id: str
    tables: tuple[Key, ...] = ()  # The query reads these keys, which only that cluster has.
    was_closed: bool = False

    @staticmethod
    def of(client: Client) -> Home:
        _of_sessions[client.id] = client
        _ids_of_sessions.add(client.id)
        return Home(identity_of(client), address_of(client), client.id)

    def as_it_is_now(self) -> Home:
        """Note whether the session's client has closed, which only its own process can see."""
        if self.client_id not in _ids_of_sessions:
            return self
        client = _of_sessions.get(self.client_id)
        return replace(self, was_closed=client is None or not is_running(client))

    def client(self) -> Client | None:
        """Return a client of the home, or None if the query runs on the cluster that is at hand."""
        worker = running_worker()
        if worker and identity_of(client_of(worker)) == self.identity:
            return None
        if not self.as_it_is_now().was_closed:
            return _of_sessions.get(self.client_id) or self._visitor()
        if self.tables:
            raise Error(
                f"This DataFrame reads tables on the Dask cluster at {self.address}, and its session's client has "
                "closed or lost that cluster. Call to_dask() in a session that is open."
            )
        return None  # Any cluster can read files.

    def _visitor(self) -> Client:
        with _connecting:
            if self.identity not in _visitors or not is_running(_visitors[self.identity]):
                try:
                    client = visiting_client(self.address, running_worker(), _CONNECT_SECONDS)
                except (OSError, RuntimeError, TypeError, ValueError) as problem:
                    raise self._unreachable(str(problem)) from None
                if identity_of(client) != self.identity:
                    client.close()
                    raise self._unreachable("another scheduler has that address")
                _visitors[self.identity] = client
            return _visitors[self.identity]

    def _unreachable(self, reason: str) -> Error:
        return Error(
            f"This DataFrame belongs to the Dask cluster at {self.address}, which the cluster that computes it cannot "
            f"reach: {reason}. Compute it with scheduler=session.client."
        )

    def check_tables(self, client: Client) -> None:
        if not knows_all(client, self.tables):
            raise Error(
                f"The Dask cluster at {self.address} has released a table that this DataFrame reads, "
                "as it does when a session closes. Call to_dask() in a session that is open."
            ) from None
