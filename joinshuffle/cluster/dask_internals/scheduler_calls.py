"""Call functions of our own on the scheduler. Their arguments and results must suit MessagePack."""

from collections.abc import Callable
from typing import Any

from distributed import Client, Scheduler, Worker
from distributed.utils import sync

from joinshuffle.errors import Error


def add_handlers(scheduler: Scheduler, **handlers: Callable[..., Any]) -> None:
    """Let clients and workers call these functions by name. They run on the scheduler's event loop."""
    scheduler.handlers.update(handlers)


def call_from_client(client: Client, handler: str, **arguments: Any) -> Any:
    check_running(client)
    return client.sync(getattr(client.scheduler, handler), **arguments)


def call_from_task(worker: Worker, handler: str, **arguments: Any) -> Any:
    return sync(worker.loop, getattr(worker.scheduler, handler), **arguments)


def check_running(client: Client) -> None:
    if client.status != "running":
        raise Error(f"The Dask client is {client.status}. Connect again.")
