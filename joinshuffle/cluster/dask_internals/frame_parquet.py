"""Learn which files a `dask.dataframe.read_parquet` reads, and what it makes of them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.fs
from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine
from dask.dataframe.io.parquet.core import NONE_LABEL
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem

from joinshuffle.cluster.dask_internals.frame_steps import Step

_PLAIN_OPTIONS = {"dtype_backend", "open_file_options"}


@dataclass(frozen=True)
class ParquetRead:
    filesystem: Any  # of fsspec
    paths: Sequence[str]  # in the order of the rows
    schema: pa.Schema  # as Dask found it
    meta: pd.DataFrame  # with the dtypes that the partitions have if no value is NULL
    index_fields: Sequence[str]  # There are none if the index is not stored.


def parquet_read(step: Step) -> ParquetRead | str:
    """Describe the read, or say why it does more than read whole files."""
    expr = step.expr.operand("_expr") if step.kind.startswith("Fused") else step.expr
    if not (kind := Step(expr).kind).startswith("ReadParquet"):
        return "it is not a Parquet read"
    given = {name for name, value in (expr.operand("kwargs") or {}).items() if value} - _PLAIN_OPTIONS
    given |= {
        name for name in ("filters", "categories", "arrow_to_pandas") if name in Step(expr) and expr.operand(name)
    }
    if given:
        return f"it was given {', '.join(sorted(given))}"
    if expr.operand("_partitions") is not None:
        return "only some of its partitions are read"
    return _through_fsspec(expr) if kind == "ReadParquetFSSpec" else _through_arrow(expr)


def _through_fsspec(expr: Any) -> ParquetRead | str:
    info = expr._dataset_info
    if expr.engine is not ArrowDatasetEngine or info["plan"]["empty"]:
        return "it has an engine of its own, or no files"
    pieces = [piece for part in info["plan"]["parts"] for piece in (part if isinstance(part, list) else [part])]
    paths = [path for path, _ in itertools.groupby(piece["piece"][0] for piece in pieces)]
    if len(set(paths)) < len(paths) or len(paths) != len(info["ds"].files):
        return "it reads a file twice, or leaves one out"
    names = info["index"] or []
    index = [NONE_LABEL if name is None else name for name in ([names] if isinstance(names, str) else names)]
    return ParquetRead(info["fs"], paths, info["schema"], _as_frame(expr._meta), index)


def _through_arrow(expr: Any) -> ParquetRead | str:
    schema = expr._dataset_info["schema"]
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    if expr.operand("index") or any(isinstance(name, str) for name in stored):
        return 'filesystem="arrow" is used with a stored index'
    backend = expr.kwargs.get("dtype_backend")
    meta = expr._table_to_pandas(schema.empty_table(), None, None, backend, expr.pyarrow_strings_enabled)
    paths = [fragment.path for fragment in expr.fragments]
    is_local = isinstance(expr.fs, pyarrow.fs.LocalFileSystem)
    filesystem = LocalFileSystem() if is_local else ArrowFSWrapper(expr.fs)
    paths = [filesystem._strip_protocol(path) for path in paths] if is_local else paths
    return ParquetRead(filesystem, paths, schema, meta[expr.columns], [])


def _as_frame(meta: Any) -> pd.DataFrame:
    return meta if isinstance(meta, pd.DataFrame) else meta.to_frame()
