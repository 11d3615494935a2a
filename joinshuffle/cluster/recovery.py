"""The scheduler runs these functions when a worker is lost, and no client is there to start the query again.

Dask computes a lost result again and keeps the others. That mixes two runs, which is wrong if they can differ.
"""

from collections.abc import Sequence

from dask.typing import Key
from distributed import Scheduler

from joinshuffle.cluster.dask_internals import scheduler_state
from joinshuffle.errors import TableLostError

ALL_OR_NOTHING = "once0"  # This starts the id of a graph whose results must all come from one run.


def discard_stale_results(scheduler: Scheduler, stimulus_id: str) -> None:
    """Discard the results that depend on a task which is to run again, in graphs marked `ALL_OR_NOTHING`."""
    while stale := scheduler_state.results_after_pending(scheduler, f"-{ALL_OR_NOTHING}"):
        scheduler_state.discard_results(scheduler, stale, stimulus_id)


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
