"""Set Dask's default client, on which a collection's `compute()` runs."""

import contextlib
from collections.abc import Iterator

from distributed import Client, get_client
from distributed.client import _current_client, _set_global_client


def make_default(client: Client) -> None:
    """Make this client the default, unless there is one. With none, `compute()` would run a query in local threads."""
    try:
        get_client()
    except ValueError:
        _set_global_client(client)


@contextlib.contextmanager
def current_on_this_thread(client: Client) -> Iterator[None]:
    """`Client.as_current` also changes the process's configuration, which two threads would restore out of turn."""
    token = _current_client.set(client)
    try:
        yield
    finally:
        _current_client.reset(token)
