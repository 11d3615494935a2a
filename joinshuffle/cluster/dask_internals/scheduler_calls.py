"""Call functions of our own on the scheduler. Their arguments and results must suit MessagePack."""

import contextlib
from collections.abc import Callable
from typing import Any

from distributed import Client, Scheduler

from joinshuffle.errors import Error


def add_handlers(scheduler: Scheduler, **handlers: Callable[..., Any]) -> None:
    """Let clients call these functions by name. They run on the scheduler's event loop."""
    scheduler.handlers.update(handlers)


def call_from_client(client: Client, handler: str, **arguments: Any) -> Any:
    check_running(client)
    return client.sync(getattr(client.scheduler, handler), **arguments)


def tell(client: Client, handler: str, **arguments: Any) -> None:
    """Call a handler without waiting, which a finalizer may do too, on any thread."""

    async def send() -> None:
        with contextlib.suppress(OSError, RuntimeError):  # The client may be closing.
            if client.scheduler:
                await getattr(client.scheduler, handler)(**arguments)

    if client.status == "running" and client.loop:
        client.loop.add_callback(send)


def is_running(client: Client) -> bool:
    return client.status == "running"


def check_running(client: Client) -> None:
    if not is_running(client):
        raise Error(f"The Dask client is {client.status}. Connect again.")
