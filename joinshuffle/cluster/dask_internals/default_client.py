"""Set Dask's default client, on which a collection's `compute()` runs."""

from distributed import Client, get_client
from distributed.client import _set_global_client


def make_default(client: Client) -> None:
    """Make this client the default, unless there is one. With none, `compute()` would run a query in local threads."""
    try:
        get_client()
    except ValueError:
        _set_global_client(client)
