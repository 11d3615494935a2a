import os

import psutil

from joinshuffle.cluster.dask_internals.system_limits import CPU_COUNT, MEMORY_LIMIT


def test_the_limits_are_cores_and_bytes_of_this_machine():
    assert 1 <= CPU_COUNT <= os.cpu_count()
    assert psutil.Process().memory_info().rss < MEMORY_LIMIT <= psutil.virtual_memory().total
