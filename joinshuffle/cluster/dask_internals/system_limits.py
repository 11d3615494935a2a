"""These are the cores and the memory that this process may use. Dask takes a container's limits into account."""

from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

__all__ = ["CPU_COUNT", "MEMORY_LIMIT"]
