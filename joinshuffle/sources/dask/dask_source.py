"""This kind of source opens a Dask DataFrame."""

from distributed import get_client

from joinshuffle.sources.source_kind import OpenRequest, SourceKind
from joinshuffle.sources.table import Table


def _takes(request: OpenRequest) -> bool:
    return hasattr(request.source, "__dask_graph__") and hasattr(request.source, "columns")


def _open(request: OpenRequest) -> Table:
    from joinshuffle.sources.dask.dask_survey import open_dask_frame  # It imports pandas, which takes a while.

    return open_dask_frame(request.source, request.partitions, request.client or get_client())


DASK_FRAME = SourceKind(_takes, _open)
