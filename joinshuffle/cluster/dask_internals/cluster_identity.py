"""Tell clusters apart, and connect to one from another."""

from __future__ import annotations

from distributed import Client, Future, Worker

from joinshuffle.cluster.dask_internals.scheduler_calls import new_client


def identity_of(client: Client) -> str | None:
    """Return the id of the client's scheduler, which may have several addresses. It is None once the client closes."""
    return client._scheduler_identity.get("id")


def address_of(client: Client) -> str:
    return str(client.scheduler.address) if client.scheduler else ""


def is_foreign(value: object, client: Client) -> bool:
    """Tell whether the value is a future of another cluster than the client's."""
    return isinstance(value, Future) and bool(value.client) and identity_of(value.client) != identity_of(client)


def visiting_client(address: str, worker: Worker | None, seconds: float) -> Client:
    """Connect to another cluster than the worker's own, with the worker's certificates."""
    security = worker.security if worker else None
    return new_client(address, security=security, timeout=seconds, name="joinshuffle")
