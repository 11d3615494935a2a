"""Tell a file's format and compression from its name."""

import zipfile
from collections.abc import Callable
from typing import Any

import fsspec.compression
import pyarrow as pa

CSV, JSON, PARQUET = "CSV", "JSON", "Parquet"

_SUFFIXES = {
    CSV: ("csv", "tsv", "psv", "tab", "txt"),
    PARQUET: ("parquet", "parq", "pq"),
    JSON: ("json", "jsonl", "ndjson", "ldjson", "jsonlines", "geojson"),
    "Arrow IPC": ("arrow", "arrows", "feather", "ipc"),
    "Avro": ("avro",),
    "ORC": ("orc",),
    "a spreadsheet": ("xlsx", "xlsm", "xlsb", "xls", "ods"),
    "XML": ("xml",),
    "HTML": ("html", "htm"),
    "YAML": ("yaml", "yml"),
    "SQL": ("sql",),
    "a database": ("db", "sqlite", "sqlite3", "duckdb"),
    "HDF5": ("h5", "hdf5"),
    "a pickle": ("pkl", "pickle"),
    "an archive": ("tar", "tgz", "7z", "rar"),
}
_FORMATS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}


def _only_member(stream: Any) -> Any:
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"the archive must hold one file, and holds {len(names)}")
    return archive.open(names[0])


_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    **{suffix: fsspec.compression.compr[codec] for suffix, codec in fsspec.utils.compressions.items()},
    "gzip": fsspec.compression.compr["gzip"],
    # fsspec would read the first file of an archive and ignore the others.
    "zip": _only_member,
    # fsspec needs more packages for these, and with zstandard it takes a truncated file for a whole one.
    **dict.fromkeys(("zst", "zstd"), lambda stream: pa.CompressedInputStream(stream, "zstd")),
    "lz4": lambda stream: pa.CompressedInputStream(stream, "lz4"),
}


def decompressor(path: str) -> Callable[[Any], Any] | None:
    """Returns a function that decompresses the file's stream, or None if the file is not compressed."""
    return _DECOMPRESSORS.get(path.rpartition(".")[2].lower())


def format_suffix(path: str) -> str:
    """Returns the last suffix that is not a compression's: "csv" for t.CSV.gz, and "" for t.gz."""
    suffixes = path.rpartition("/")[2].lower().split(".")[1:]
    return next((suffix for suffix in reversed(suffixes) if suffix not in _DECOMPRESSORS), "")


def format_of(path: str) -> str:
    """Returns the format that a file's name implies.

    With no known suffix it is Parquet, or CSV if it is compressed, since Parquet has its compression inside.
    """
    return _FORMATS.get(format_suffix(path), CSV if decompressor(path) else PARQUET)
