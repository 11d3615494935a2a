"""Tell whether a file is still the one that was listed, which its size and time alone cannot prove."""

from __future__ import annotations

import functools
import os
import socket
import time
from dataclasses import dataclass
from typing import IO, NamedTuple

from xxhash import xxh3_64, xxh64_hexdigest

_PARQUET_MAGIC = b"PAR1"
_TRAILER_BYTES = 8  # the footer's length, and PAR1
_CHUNK_BYTES = 1 << 20
_SPOTS, _SPOT_BYTES = 32, 1 << 15
_FINE_CLOCK_NS = 2 * 10**7  # Linux and Windows advance the time of files at least this often.
_COARSEST_CLOCK_NS = 2 * 10**9  # FAT keeps times in steps of two seconds


def footer_fingerprint(stream: IO[bytes], size: int) -> str:
    """Hashes a Parquet file's size and footer. Bucketed folders store the result, so the formula must not change."""
    stream.seek(size - _TRAILER_BYTES)
    length = min(int.from_bytes(stream.read(4), "little"), size - _TRAILER_BYTES)
    stream.seek(size - _TRAILER_BYTES - length)
    return xxh64_hexdigest(stream.read(length), seed=size)


def fingerprint(stream: IO[bytes], size: int) -> str:
    """Hashes what the client plans from: the footer of a Parquet file, and all of any other file."""
    start = stream.read(len(_PARQUET_MAGIC))
    if start == _PARQUET_MAGIC and size > _TRAILER_BYTES:
        return footer_fingerprint(stream, size)
    hashed = xxh3_64(start)
    while chunk := stream.read(_CHUNK_BYTES):
        hashed.update(chunk)
    return hashed.hexdigest()


class _Stamp(NamedTuple):
    size: int
    modified: int
    changed: int  # No program can set this time back.
    inode: int
    # This is the host and the device, since a device's number means something only on its own machine.
    disk: tuple[str, int]

    @classmethod
    def of(cls, path: str) -> _Stamp:
        status = os.stat(path)
        disk = socket.gethostname(), status.st_dev
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, disk)


@dataclass(frozen=True)
class LocalVersion:
    """Identifies a local file's content. Two from one machine are equal only if the file was untouched in between."""

    stamp: _Stamp
    fingerprint: str

    @classmethod
    def of(cls, path: str) -> LocalVersion:
        stamp = _Stamp.of(path)
        # A file that has just changed can change again within the same tick of the disk's clock.
        is_recent = abs(time.time_ns() - stamp.changed) < _COARSEST_CLOCK_NS
        return cls(stamp, (_read_fingerprint if is_recent else _kept_fingerprint)(path, stamp))

    def describes(self, path: str) -> bool:
        """Tells whether the file has this content. Another machine may see a copy, with its own inode and times."""
        listed, now = self.stamp, _Stamp.of(path)
        if now._replace(disk=listed.disk) == listed:
            return True
        if now.size != listed.size or (now.disk == listed.disk and now.modified != listed.modified):
            return False
        return LocalVersion.of(path).fingerprint == self.fingerprint


def _read_fingerprint(path: str, stamp: _Stamp) -> str:
    """Hashes a local file. Of a large text file it reads only some spots, and leaves the rest to the stamp.

    Where stamps cannot be compared, as between machines, a scan still checks each block against the survey's hash.
    """
    with open(path, "rb") as stream:
        is_parquet = stream.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
        if is_parquet or stamp.size <= _SPOTS * _SPOT_BYTES:
            stream.seek(0)
            return fingerprint(stream, stamp.size)
        _await_next_tick(stamp)
        hashed = xxh3_64()
        for spot in range(_SPOTS):
            stream.seek((stamp.size - _SPOT_BYTES) * spot // (_SPOTS - 1))
            hashed.update(stream.read(_SPOT_BYTES))
        return hashed.hexdigest()


def _await_next_tick(stamp: _Stamp) -> None:
    """Waits until any further change to the file would give it another stamp."""
    tick = _FINE_CLOCK_NS if stamp.changed % 10**7 else _COARSEST_CLOCK_NS  # A coarse clock gives round times.
    if abs(age := time.time_ns() - stamp.changed) < tick:
        time.sleep((tick - age) / 10**9)


_kept_fingerprint = functools.lru_cache(maxsize=1 << 17)(_read_fingerprint)
