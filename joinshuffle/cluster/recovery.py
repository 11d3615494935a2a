"""The scheduler forgets how a held table was computed.

Dask would compute a lost partition again and keep the others. That mixes two runs, which is wrong if they differ.
"""

from collections.abc import Sequence

from dask.typing import Key
from distributed import Scheduler

from joinshuffle.cluster.dask_internals import scheduler_state
from joinshuffle.errors import TableLostError


def cut_lineage(scheduler: Scheduler, keys: Sequence[Key]) -> bool:
    """Make the loss of any of these results an error. It returns False if one is lost already."""
    if not scheduler_state.has_results(scheduler, keys):
        return False
    scheduler_state.replace_lineage(scheduler, keys, _lost)
    return True


def _lost() -> None:
    raise TableLostError(
        "Part of a persisted or bucketed table was lost with a worker. "
        "Call to_dask() on the Frame again, which computes the table anew."
    )
