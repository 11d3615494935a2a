"""This pytest plugin runs other people's tests under `js.accelerate()`. `make test-dask` uses it for Dask's own."""

import pytest

import joinshuffle as js


@pytest.fixture(autouse=True)
def accelerated():
    with js.accelerate():
        yield
