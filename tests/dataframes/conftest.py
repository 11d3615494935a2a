import pytest


@pytest.fixture(autouse=True)
def current(client):
    with client.as_current():
        yield
