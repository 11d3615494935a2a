"""What the rig runs on its workers. It is apart so that they need not import an S3 server."""

from joinshuffle.execution.exchange.fetching import Fetcher
from support.small_clusters import until

_parcels = Fetcher.parcels


def hold_readers(gate):
    """Have each reader of a shuffle make the file `reached` in the folder `gate`, and then wait for the file `open`."""

    def parcels(self, receipts, first, end, skipped=0):
        is_copying = end is None
        if not is_copying and any(receipt.holder and receipt.label.is_routed for receipt in receipts):
            (gate / "reached").touch()
            until((gate / "open").exists)
        return _parcels(self, receipts, first, end, skipped)

    Fetcher.parcels = parcels


def shuffled_shipments(dask_worker):
    depot = dask_worker.extensions.get("joinshuffle_depot")  # To open one early would hide it from the scheduler.
    shelves = depot._shelves.copy() if depot else {}
    return [number for label, shelf in shelves.items() if label.is_routed for number in list(shelf.shipments)]
