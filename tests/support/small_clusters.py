"""A cluster that starts quickly, and a way to wait for it."""

import time

from support.harness import local_cluster


def threaded_cluster():
    """Gives a client whose scheduler and one worker are objects in this process."""
    return local_cluster(workers=1, threads=3, memory=0, processes=False, protocol="tcp://")


def until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
