"""The memory that a worker is taken to have."""

from joinshuffle.cluster.dask_internals.system_limits import MEMORY_LIMIT


def worker_limit(declared: int | None) -> int:
    """Returns the declared limit. A worker without one, such as the embedded one, has half of its machine."""
    return declared or MEMORY_LIMIT // 2
