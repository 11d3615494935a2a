"""Call the scheduler, and notice if it is lost. Dask itself would wait forever for one that is stopped or cut off."""

import asyncio
import contextlib
import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dask.typing import Key
from distributed import Client, Scheduler

from joinshuffle.errors import Error

# Time is counted in ticks of the client's event loop, so that a pause of this process is not blamed on the scheduler.
_TICK_SECONDS = 0.1
_TICKS_PER_PING = 5


class _TimelyClient(Client):
    """Dask sets no time limit on the handshake, in which a stopped scheduler would keep a client forever."""

    async def _ensure_connected(self, timeout: float | None = None) -> None:
        connecting = super()._ensure_connected(timeout)  # type: ignore[no-untyped-call]
        try:
            await asyncio.wait_for(connecting, timeout and timeout + 1)  # Dask's own error says more, if it comes.
        except TimeoutError:
            raise OSError(f"the scheduler does not answer within {timeout:g} seconds") from None


def new_client(cluster: Any, **options: Any) -> Client:
    """Connect within Dask's time limit, or raise OSError. The client does not become the default."""
    return _TimelyClient(cluster, set_as_default=False, **options)  # type: ignore[no-untyped-call]


def add_handlers(scheduler: Scheduler, **handlers: Callable[..., Any]) -> None:
    """Let clients call these functions by name. They run on the scheduler's event loop."""
    scheduler.handlers.update(handlers)


def call_from_client(client: Client, handler: str, **arguments: Any) -> Any:
    """Call one of the scheduler's handlers. Its arguments and result must suit MessagePack."""
    return answer_of(client, lambda: getattr(client.scheduler, handler)(**arguments))


def knows_all(client: Client, keys: Sequence[Key]) -> bool:
    """Tell whether the scheduler still has all of these tasks."""
    return all(all(call_from_client(client, "get_task_status", keys=[key]).values()) for key in keys)


def answer_of(client: Client, call: Callable[[], Any]) -> Any:
    """Do what `waited_for` does, for a call in which an OSError can only mean that the connection failed."""
    try:
        return waited_for(client, call)
    except OSError as problem:
        raise _lost(client, str(problem)) from None


def waited_for(client: Client, call: Callable[[], Any]) -> Any:
    """Return the result of a method of the client, which may take any time for as long as the scheduler answers.

    `call` runs on the client's event loop, where those methods return awaitables.
    """
    check_synchronous(client)
    check_running(client)
    return client.sync(while_connected, client, call)


async def while_connected(client: Client, call: Callable[[], Awaitable[Any]]) -> Any:
    check_running(client)
    calling, ticks = asyncio.ensure_future(call()), 0
    try:
        while not (await asyncio.wait([calling], timeout=_TICK_SECONDS))[0]:
            check_running(client)
            if (ticks := ticks + 1) % _TICKS_PER_PING == 0:
                _check_pulse(client)
        if calling.cancelled() or calling.exception():
            check_running(client)
        return calling.result()
    finally:
        calling.cancel()


@dataclass
class _Ping:
    """A ping outlasts the call that sent it, so that later calls do not wait as long again."""

    answered: asyncio.Future[None]
    is_overdue: bool = False


_pings: weakref.WeakKeyDictionary[Client, _Ping] = weakref.WeakKeyDictionary()


def _check_pulse(client: Client) -> None:
    if (ping := _pings.get(client)) is None:
        _pings[client] = _Ping(asyncio.ensure_future(_ping(client)))
    elif ping.is_overdue:
        raise _lost(client, f"it has been silent for {client._timeout:g} seconds (distributed.comm.timeouts.connect)")


async def _ping(client: Client) -> None:
    async def echo() -> None:
        while is_running(client):
            with contextlib.suppress(OSError, RuntimeError):  # The client may be closing.
                return await client.scheduler.echo(data=b"")  # type: ignore[union-attr,no-any-return]
            await asyncio.sleep(_TICK_SECONDS)

    echoing, ticks = asyncio.ensure_future(echo()), 0
    try:
        while is_running(client) and not (await asyncio.wait([echoing], timeout=_TICK_SECONDS))[0]:
            ticks += 1
            _pings[client].is_overdue = ticks * _TICK_SECONDS >= client._timeout
    finally:
        echoing.cancel()
        del _pings[client]


def tell(client: Client, handler: str, **arguments: Any) -> None:
    """Call a handler without waiting, which a finalizer may do too, on any thread."""

    async def send() -> None:
        with contextlib.suppress(OSError, RuntimeError):  # The client may be closing.
            if client.scheduler:
                await getattr(client.scheduler, handler)(**arguments)

    if is_running(client) and client.loop:
        client.loop.add_callback(send)


def is_running(client: Client) -> bool:
    stream = client.scheduler_comm
    return client.status == "running" and stream is not None and stream.comm is not None and not stream.comm.closed()


def check_running(client: Client) -> None:
    if is_running(client):
        return
    if client.status in ("running", "connecting"):
        raise _lost(client, "the connection to it was lost")
    raise Error(f"The Dask client is {client.status}, by a call or because it lost its scheduler. Connect again.")


def _lost(client: Client, reason: str) -> Error:
    where = f" at {client.scheduler.address}" if client.scheduler else ""
    return Error(f"The Dask scheduler{where} does not answer: {reason}. Check that it is running, and connect again.")


def check_synchronous(client_or_cluster: object) -> None:
    if getattr(client_or_cluster, "asynchronous", False):
        raise Error(
            "joinshuffle cannot wait for an asynchronous Dask client or cluster on its own event loop. "
            "Use one without asynchronous=True, or make each call on another thread, "
            "as in `await asyncio.to_thread(js.connect, client)`."
        )
