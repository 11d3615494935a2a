"""Check that a cluster's machines run the client's joinshuffle, before sending them anything that needs it."""

import asyncio
import contextlib
import pkgutil
from collections.abc import Sequence

from distributed import Client

from joinshuffle.cluster.dask_internals.scheduler_calls import answer_of
from joinshuffle.cluster.dask_internals.worker_calls import Line
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.errors import Error
from joinshuffle.version import __version__

# The standard library looks this up, since a function of ours could not be unpickled where we are missing.
_VERSION = "joinshuffle:__version__"


def check_scheduler(client: Client) -> None:
    try:
        answer = answer_of(client, lambda: client.run_on_scheduler(pkgutil.resolve_name, _VERSION))
    except Error:
        raise
    except Exception as problem:
        answer = problem
    if answer != __version__:
        raise _refusal("The Dask scheduler", answer)


def check_workers(client: Client, addresses: Sequence[str]) -> list[str]:
    """Check the workers' version, and return the addresses of those that answered.

    A worker that did not answer has probably left or stopped, which is no fault of its installation.
    """
    answers: dict[str, object] = {}

    async def ask(address: str) -> None:
        call = client.run(pkgutil.resolve_name, _VERSION, workers=[address], on_error="return")
        with contextlib.suppress(Interrupted):
            replies = await Line(client).while_answering(address, call)
            answers.update({at: reply for at, reply in replies.items() if not isinstance(reply, OSError)})

    answer_of(client, lambda: asyncio.gather(*map(ask, addresses)))
    if unfit := sorted(address for address, answer in answers.items() if answer != __version__):
        others = f" (one of {len(unfit)} that cannot run queries)" if len(unfit) > 1 else ""
        raise _refusal(f"The Dask worker {unfit[0]}{others}", answers[unfit[0]])
    return list(answers)


def _refusal(who: str, answer: object) -> Error:
    if isinstance(answer, ModuleNotFoundError) and answer.name == "joinshuffle":
        fault = "does not have joinshuffle"
    elif isinstance(answer, Exception):
        fault = f"cannot load joinshuffle ({type(answer).__name__}: {answer})"
    else:
        fault = f"has joinshuffle {answer}"
    return Error(
        f"{who} {fault}. Install joinshuffle {__version__}, which this client has, "
        "on the scheduler and on every worker, and restart them."
    )
