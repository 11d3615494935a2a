"""This pytest plugin runs other people's tests under `js.accelerate()`. `make test-dask` uses it for Dask's own."""

import pytest

import joinshuffle as js


@pytest.fixture(autouse=True)
def accelerated():
    with js.accelerate():
        yield


@pytest.fixture(params=["disk", "tasks"])
def shuffle_method(request):
    """Dask's tests take this from a conftest.py that its package does not include."""
    import dask

    with dask.config.set({"dataframe.shuffle.method": request.param}):
        yield request.param
