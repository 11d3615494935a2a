"""Compare a worker's own copy of a Parquet file with the one that the query was planned from.

Two files may have one size and one footer, and still differ in a value. Hashing every listed file would slow every
query, so a worker hashes a file only when it finds that it has a copy, and the driver then hashes its own.
"""

from __future__ import annotations

import functools
import os
import socket
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xxhash import xxh3_64

from joinshuffle.errors import Error
from joinshuffle.sources.files.fingerprints import LocalVersion
from joinshuffle.sources.files.location import SHARED_PATHS, File, Location

_CHUNK_BYTES = 1 << 20


class Copy(NamedTuple):
    path: str
    host: str
    digest: int


def copies_among(location: Location, files: Iterable[File]) -> Iterator[Copy]:
    """Describe the files that have another time here than where they were listed. A shared file has the same."""
    for file in files:
        if isinstance(file.version, LocalVersion):
            path = location.path + file.name
            with location.reading(file):
                if os.stat(path).st_mtime_ns != file.version.stamp.modified:
                    location.check_unchanged(file)
                    yield Copy(path, socket.gethostname(), _digest(path))


def check_copies(copies: Iterable[Copy]) -> None:
    """Raise unless this machine's files equal these copies."""
    for path, host, digest in copies:
        with Location.parse(path).reporting(f"cannot read {path}", f"the file is gone. {SHARED_PATHS}"):
            if _digest(path) != digest:
                raise Error(f"{path} has other content on {host} than on {socket.gethostname()}. {SHARED_PATHS}")


def _digest(path: str) -> int:
    status = os.stat(path)
    return _kept_digest(path, status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=1 << 17)
def _kept_digest(path: str, *_version: int) -> int:
    hashed = xxh3_64()
    with open(path, "rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            hashed.update(chunk)
    return hashed.intdigest()
