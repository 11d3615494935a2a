"""Get values straight from a worker, with no task. A task would have to wait for one of the worker's threads."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from dask.typing import Key
from distributed import Client, Worker
from distributed.protocol.serialize import to_serialize
from distributed.utils_comm import gather_from_workers

from joinshuffle.cluster.interruption import Interrupted

_CHECK_SECONDS = 0.5


def serve(worker: Worker, name: str, function: Callable[..., Any]) -> None:
    """Let `call_worker` call this function by name. It runs on a thread of its own."""

    async def handler(arguments: Any) -> dict[str, Any]:
        return {"value": to_serialize(await asyncio.to_thread(function, *arguments.values))}

    worker.handlers[name] = handler


class _Arguments:
    """Dask takes a tuple apart, and encodes its items one by one."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.values = values


def call_worker(client: Client, address: str, name: str, *arguments: Any, is_worthwhile: dict[str, Any]) -> Any:
    """Call a function that the worker serves. It raises `Interrupted` if the worker does not answer.

    Dask tries a dead worker for a long time. So `is_worthwhile`, a message for the scheduler, is sent now and then,
    and the call is given up if the answer is no.
    """

    async def call() -> Any:
        reply = await getattr(client.rpc(address), name)(arguments=to_serialize(_Arguments(arguments)))
        return reply["value"]

    return client.sync(_watched, client, call, is_worthwhile)


def result_of(client: Client, key: Key, is_worthwhile: dict[str, Any]) -> Any:
    """Return the result of a finished task, which may be another client's. Failures are as for `call_worker`."""

    async def call() -> Any:
        assert client.scheduler
        found = (await gather_from_workers(await client.scheduler.who_has(keys=[key]), client.rpc))[0]
        if key not in found:
            raise Interrupted("a worker left")
        return found[key]

    return client.sync(_watched, client, call, is_worthwhile)


async def _watched(client: Client, call: Callable[[], Awaitable[Any]], is_worthwhile: dict[str, Any]) -> Any:
    arguments = dict(is_worthwhile)
    ask = getattr(client.scheduler, arguments.pop("op"))
    calling = asyncio.ensure_future(call())
    while not (await asyncio.wait([calling], timeout=_CHECK_SECONDS))[0]:
        if not await ask(**arguments):
            calling.cancel()
            raise Interrupted("a worker left")
    try:
        return calling.result()
    except OSError as problem:
        raise Interrupted(f"a worker does not answer: {problem}") from None
