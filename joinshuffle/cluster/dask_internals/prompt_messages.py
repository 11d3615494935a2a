"""Dask holds each message for up to 10 ms, to send it with others. A stage would wait for that four times over."""

from dask.typing import Key
from distributed import Client, Scheduler
from distributed.batched import BatchedSend


def _hurry(stream: BatchedSend | None) -> None:
    """Have the stream send what it holds, once its event loop has finished what it is doing now."""
    if stream is not None:
        stream.next_deadline = None
        stream.waker.set()


def hurry_to_scheduler(client: Client) -> None:
    if client.loop:
        client.loop.add_callback(_hurry, client.scheduler_comm)


def hurry_news(scheduler: Scheduler, key: Key) -> None:
    """Tell a task's worker at once that it has the task, or its clients that it has finished."""
    task = scheduler.tasks[key]
    if task.processing_on:
        _hurry(scheduler.stream_comms.get(task.processing_on.address))
    elif task.state == "memory" and not task.waiters:
        for client in task.who_wants or ():
            _hurry(scheduler.client_comms.get(client.client_key))
