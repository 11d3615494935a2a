"""Find the deletes that apply to each data file of an Iceberg snapshot."""

from collections import defaultdict
from collections.abc import Iterable

from joinshuffle.errors import UnsupportedError
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.lakes.deletions import DeletionVector, PositionDeletes
from joinshuffle.sources.lakes.iceberg_metadata import EQUALITY_DELETES, Entry
from joinshuffle.sources.lakes.snapshot import file_at
from joinshuffle.sources.parquet.parquet_split import Deletions

_PATH_ID = 2147483546  # of the column file_path in position deletes


def checked_file(store: Location, entry: Entry, formats: tuple[str, ...] = ("PARQUET",)) -> File:
    file = file_at(store, entry.path, entry.size)
    if entry.format.upper() not in formats:
        raise UnsupportedError(f"Iceberg files in the {entry.format} format are not supported: {store.shown(file)}")
    if entry.key is not None:
        raise UnsupportedError(f"encrypted Iceberg files are not supported: {store.shown(file)}")
    return file


class DeleteIndex:
    def __init__(self, store: Location, entries: Iterable[tuple[int, Entry]], unpartitioned: set[int]) -> None:
        """Each entry comes with the id of its partition spec. `unpartitioned` has the ids of those without fields."""
        self._store = store
        self._by_path: defaultdict[str, list[Entry]] = defaultdict(list)
        self._by_partition: defaultdict[object, list[Entry]] = defaultdict(list)  # None stands for all partitions.
        for spec_id, entry in entries:
            low, high = _path_bounds(entry)
            if entry.content == EQUALITY_DELETES:
                self._by_partition[None if spec_id in unpartitioned else partition_key(spec_id, entry)].append(entry)
            elif path := entry.data_file or (low.decode() if low and low == high else None):
                self._by_path[file_at(store, path, 0).name].append(entry)
            else:
                self._by_partition[partition_key(spec_id, entry)].append(entry)

    def of(self, data: Entry, file: File, partition: object) -> tuple[tuple[Deletions, ...], int]:
        """Return a data file's deletions, and how many of its rows they are known to delete."""
        own = [entry for entry in self._by_path.get(file.name, ()) if entry.sequence >= data.sequence]
        shared = []
        for entry in (*self._by_partition.get(partition, ()), *self._by_partition.get(None, ())):
            low, high = _path_bounds(entry)
            if entry.content == EQUALITY_DELETES and entry.sequence > data.sequence:
                raise UnsupportedError(
                    f"Iceberg's equality deletes are not supported, and some apply to {self._store.shown(file)}. "
                    "Compact the table first, as Spark's rewrite_data_files does"
                )
            is_within = not (low and high) or low <= data.path.encode() <= high
            if entry.content != EQUALITY_DELETES and entry.sequence >= data.sequence and is_within:
                shared.append(entry)
        # A vector has all that earlier files of positions had.
        if vectors := [entry for entry in own if entry.format.upper() == "PUFFIN"]:
            return tuple(self._vector(entry, file) for entry in vectors), sum(entry.rows for entry in vectors)
        positions = (PositionDeletes(checked_file(self._store, entry)) for entry in (*own, *shared))
        return tuple(positions), sum(entry.rows for entry in own)

    def _vector(self, entry: Entry, data_file: File) -> DeletionVector:
        start, file = entry.offset or 0, checked_file(self._store, entry, ("PUFFIN",))
        return DeletionVector(data_file, (file, start, start + (entry.length or 0)), entry.rows)


def partition_key(spec_id: int, entry: Entry) -> object:
    return spec_id, repr(entry.partition)  # As text, NaN equals NaN.


def _path_bounds(entry: Entry) -> tuple[bytes | None, bytes | None]:
    return (entry.lows or {}).get(_PATH_ID), (entry.highs or {}).get(_PATH_ID)
