"""This kind of source opens a pyarrow Dataset."""

import sys
from typing import Any

from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.source_kind import OpenRequest, SourceKind
from joinshuffle.sources.table import Table


def _takes(request: OpenRequest) -> bool:
    return (datasets := sys.modules.get("pyarrow.dataset")) is not None and isinstance(request.source, datasets.Dataset)


def _open(request: OpenRequest) -> Table:
    from joinshuffle.sources.datasets.dataset_table import DatasetTable  # It imports pandas.
    from joinshuffle.sources.datasets.fragments import reporting

    dataset = request.source
    with reporting("the Dataset"):
        if _has_only_files(dataset):
            return DatasetTable(dataset, request.partitions)
        return MemoryTable(dataset.to_table(), request.partitions)


def _has_only_files(dataset: Any) -> bool:
    import pyarrow.dataset as ds

    if isinstance(dataset, ds.UnionDataset):
        return all(map(_has_only_files, dataset.children))
    # pyarrow has no public way to the fragments of a filtered Dataset.
    return isinstance(dataset, ds.FileSystemDataset) and all(one.buffer is None for one in dataset._get_fragments(None))


ARROW_DATASET = SourceKind(_takes, _open)
