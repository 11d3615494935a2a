"""Decide from the options where a result goes, and in which format."""

from __future__ import annotations

import argparse
import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import PurePath

import pyarrow as pa

from joinshuffle.api.frame import Frame
from joinshuffle.cli.export import Writer, export, write_csv, write_parquet, write_without_repeats
from joinshuffle.cli.json_lines import write_json_lines
from joinshuffle.common.redaction import without_credentials
from joinshuffle.errors import Error
from joinshuffle.sources.writers.file_layout import CODECS

CSV, JSON_LINES, PARQUET, FOLDER, DELTA = FORMATS = ("csv", "jsonl", "parquet", "folder", "delta")
TEXT_WRITERS: dict[str, Writer] = {
    CSV: write_csv,
    JSON_LINES: functools.partial(write_without_repeats, write_json_lines),
}

_BY_SUFFIX = {"": FOLDER, ".csv": CSV, ".parquet": PARQUET} | dict.fromkeys((".jsonl", ".ndjson", ".json"), JSON_LINES)
_FORMATS_OF_OPTION = {
    "partition_by": (FOLDER, DELTA),
    "compression": (PARQUET, FOLDER, DELTA),
    "append": (DELTA,),
    "overwrite_partitions": (FOLDER,),
}
# Messages name the arguments of Python's methods.
_OPTIONS = {
    'mode="append"': "--append",
    'mode="overwrite"': "--overwrite",
    'overwrite="partitions"': "--overwrite-partitions",
    "overwrite=True": "--overwrite",
    "partition_by": "--partition-by",
    "call to_delta on": "pass --format delta with",
}


def add_output_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="PATH", help="write a .csv, .jsonl or .parquet file, or a folder; a path or a URL")
    add("--format", choices=FORMATS, help="what to write, if the name does not say; a folder holds Parquet files")
    add(
        "--partition-by", action="append", metavar="COLUMNS", help="partition a folder or Delta table, as in year,month"
    )
    add("--compression", choices=CODECS, type=str.lower, help=f"of Parquet files; {CODECS[0]} by default")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--overwrite", action="store_true", help="let --output replace a file, a folder or a Delta table's rows")
    mode("--overwrite-partitions", action="store_true", help="replace only the partitions that the result has")
    mode("--append", action="store_true", help="add the rows to a Delta table")


def output_format(options: argparse.Namespace) -> str:
    """Returns the format, and refuses options that do not apply to it."""
    chosen: str | None = options.format
    if options.output is None:
        if (chosen := chosen or CSV) not in TEXT_WRITERS:
            raise Error(f"--format {chosen} needs --output.")
    elif chosen is None:
        is_folder = options.output.endswith(("/", os.sep))
        if (chosen := FOLDER if is_folder else _BY_SUFFIX.get(PurePath(options.output).suffix.lower())) is None:
            raise Error(
                f"Cannot tell the format of {without_credentials(options.output)}: its name must end in .jsonl, "
                ".csv or .parquet, or in / for a folder. Or pass --format."
            )
    for option, formats in _FORMATS_OF_OPTION.items():
        if getattr(options, option) and chosen not in formats:
            needed = " or ".join(f"--format {name}" for name in formats)
            raise Error(f"--{option.replace('_', '-')} needs --output with {needed}, and the format here is {chosen}.")
    return chosen


def save(query: Callable[[], AbstractContextManager[Frame]], chosen: str, options: argparse.Namespace) -> None:
    """Writes to `--output`. Workers write a folder or a Delta table, while one file's rows pass through here."""
    path, codec = options.output, options.compression or CODECS[0]
    if chosen not in (FOLDER, DELTA):
        parquet = functools.partial(write_without_repeats, functools.partial(write_parquet, codec))
        export(functools.partial(rows_of, query), path, options.overwrite, TEXT_WRITERS.get(chosen, parquet))
        return
    with query() as frame:
        names = options.partition_by and [name for given in options.partition_by for name in _names(given, frame)]
        try:
            if chosen == DELTA:
                mode = "append" if options.append else "overwrite" if options.overwrite else "error"
                frame.to_delta(path, mode=mode, partition_by=names, compression=codec)
            else:
                overwrite = "partitions" if options.overwrite_partitions else options.overwrite
                frame.to_parquet(path, partition_by=names, compression=codec, overwrite=overwrite)
        except Error as refusal:
            raise Error(
                functools.reduce(lambda text, pair: text.replace(*pair), _OPTIONS.items(), str(refusal))
            ) from None


def rows_of(query: Callable[[], AbstractContextManager[Frame]]) -> pa.Table:
    with query() as frame:
        return frame.to_arrow()


def _names(given: str, frame: Frame) -> list[str]:
    return [given] if given in frame.columns else [name.strip() for name in given.split(",")]
