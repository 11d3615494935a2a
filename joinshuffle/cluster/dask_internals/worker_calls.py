"""Call workers and the scheduler over Dask's own connections, with no task. A task would have to wait for a thread."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any

from dask.typing import Key
from distributed import Client, Scheduler, Status, Worker
from distributed.protocol.serialize import ToPickle
from distributed.utils_comm import gather_from_workers
from tornado.ioloop import PeriodicCallback

from joinshuffle.cluster.dask_internals.scheduler_calls import while_connected
from joinshuffle.cluster.interruption import Interrupted

_FIRST_CHECK_SECONDS, _CHECK_SECONDS = 0.1, 0.5

Answer = concurrent.futures.Future[Any]


def serve(worker: Worker, name: str, function: Callable[..., Awaitable[Any]]) -> None:
    """Let others call this function by name. Its arguments must suit MessagePack, and its result is pickled."""

    async def handler(arguments: list[Any]) -> dict[str, Any]:
        return {"value": ToPickle(await function(*arguments))}

    worker.handlers[name] = handler


def listen(worker: Worker, name: str, function: Callable[..., None]) -> None:
    """Let `notify` call this function by name, on the worker's event loop."""
    worker.stream_handlers[name] = lambda arguments, **_: function(*arguments)


def notify(scheduler: Scheduler, address: str, name: str, *arguments: Any) -> None:
    scheduler.worker_send(address, {"op": name, "arguments": arguments})


def repeat(server: Scheduler | Worker, name: str, seconds: float, function: Callable[[], Awaitable[None]]) -> None:
    """Call the function on the server's event loop, for as long as the server runs."""

    def start() -> None:
        server.periodic_callbacks[name] = PeriodicCallback(function, seconds * 1000)
        server.periodic_callbacks[name].start()

    server.loop.add_callback(start)


@contextlib.contextmanager
def _interrupted_by_closing(caller: Client | Scheduler | Worker) -> Iterator[None]:
    """A worker that closes still serves calls for a moment after Dask has stopped it from making any."""
    try:
        yield
    except RuntimeError:
        if caller.rpc.status == Status.running:
            raise
        raise Interrupted("a worker left" if isinstance(caller, Worker) else "a connection was closed") from None


async def call_worker(caller: Client | Scheduler | Worker, address: str, name: str, *arguments: Any) -> Any:
    with _interrupted_by_closing(caller):
        reply = await getattr(caller.rpc(address), name)(arguments=arguments)
    if reply is None:  # Dask answers so for a name that it does not know.
        raise Interrupted("a worker left, and another has its address")
    return reply["value"]


async def run_on(scheduler: Scheduler, address: str, pickled_function: bytes) -> None:
    """Do what `Client.run` does. It raises OSError if the worker cannot run the function."""
    if (await scheduler.rpc(address).run(function=pickled_function))["status"] != "OK":
        raise OSError(f"{address} cannot run joinshuffle")


async def while_worthwhile(call: Awaitable[Any], is_worthwhile: Callable[[], Awaitable[bool]]) -> Any:
    """Return the call's result, or raise `Interrupted`. Dask would wait long for a worker that is dead or stopped."""
    calling, seconds = asyncio.ensure_future(call), _FIRST_CHECK_SECONDS
    try:
        while not (await asyncio.wait([calling], timeout=seconds))[0]:
            if not await is_worthwhile():
                raise Interrupted("a worker left")
            seconds = _CHECK_SECONDS
        return calling.result()
    except OSError as problem:
        raise Interrupted(f"a worker does not answer: {problem}") from None
    finally:
        calling.cancel()


@dataclass(frozen=True)
class Line:
    """A line makes calls from any thread, through a worker's or a client's connections."""

    owner: Client | Worker

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> Answer:
        return asyncio.run_coroutine_threadsafe(coroutine, self.owner.loop.asyncio_loop)  # type: ignore[union-attr]

    async def ask(self, handler: str, **arguments: Any) -> Any:
        """Call one of the scheduler's handlers."""

        def call() -> Any:
            return getattr(self.owner.scheduler, handler)(**arguments)

        try:
            with _interrupted_by_closing(self.owner):
                return await (while_connected(self.owner, call) if isinstance(self.owner, Client) else call())
        except OSError as problem:
            raise Interrupted(f"the scheduler does not answer: {problem}") from None

    async def call(self, address: str, name: str, *arguments: Any) -> Any:
        """Call a function that a worker serves, for as long as the scheduler hears from that worker."""
        return await self.while_answering(address, call_worker(self.owner, address, name, *arguments))

    async def while_answering(self, address: str, call: Awaitable[Any]) -> Any:
        return await while_worthwhile(call, lambda: self.ask("joinshuffle_answers", address=address))


def result_of(client: Client, key: Key) -> Any:
    """Return the kept result of a finished task, which may be another client's, or raise `Interrupted`."""
    line = Line(client)

    async def gather() -> Any:
        found = (await gather_from_workers(await line.ask("who_has", keys=[key]), client.rpc))[0]
        if key not in found:
            raise Interrupted("a worker left")
        return found[key]

    return line.start(while_worthwhile(gather(), lambda: line.ask("joinshuffle_has_result", key=key))).result()
