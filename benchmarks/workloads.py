"""The tables and queries that the engines are compared on."""

import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import MILLION, cached, generated, sparse

TPCH_TABLES = ["region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem"]

# name -> the build table, the keys of facts and of that table, and the kind of join
SHAPES = {
    "small": ("medium", ["few"], ["id"], "inner"),
    "large": ("large", ["many"], ["id"], "inner"),
    "text": ("medium", ["label"], ["label"], "inner"),
    "composite": ("medium", ["x", "y"], ["x", "y"], "inner"),
    "skewed": ("large", ["hot"], ["id"], "inner"),
    "outer": ("large", ["many"], ["id"], "outer"),
}


def shape_tables():
    """20M facts, and dimensions of 500,000 and 5M rows."""

    def keys(ids):
        return {"label": pa.array(sparse(ids)).cast(pa.string()), "x": ids % 700, "y": ids // 700}

    def facts(_, rng):
        many, some = rng.integers(0, 5 * MILLION, 2 * MILLION), rng.integers(0, MILLION // 2, 2 * MILLION)
        hot = np.where(rng.random(len(many)) < 0.5, 3, many)
        return keys(some) | {
            "few": sparse(some % 5000),
            "many": sparse(many),
            "hot": sparse(hot),
            "v": rng.random(len(many)),
        }

    def dimension(number, rng):
        ids = rng.permutation(MILLION // 2) + number * MILLION // 2
        return keys(ids) | {"id": sparse(ids), "w": rng.random(len(ids))}

    sizes = {"facts": (10, facts), "medium": (1, dimension), "large": (10, dimension)}
    return {name: generated(f"shapes-{name}", *size) for name, size in sizes.items()}


def shape_queries():
    def sql(table, ours, theirs, how):
        on = " AND ".join(f"facts.{a} = d.{b}" for a, b in zip(ours, theirs, strict=True))
        return f"SELECT COUNT(*) AS n, SUM(v * w) AS s FROM facts {'FULL' * (how == 'outer')} JOIN {table} d ON {on}"

    return {name: sql(*shape) for name, shape in SHAPES.items()}


def tpch_tables(scale, floats):
    """With `floats`, decimals are doubles and dates are timestamps, as pandas users store them."""

    def generate(folder):
        tool, parts = Path(sys.executable).with_name("tpchgen-cli"), str(max(round(2 * scale), 4))
        subprocess.run([tool, "parquet", "-s", str(scale), "--parts", parts, "--output-dir", folder], check=True)

    def convert(folder):
        loose = {pa.date32(): pa.timestamp("us"), pa.string_view(): pa.string(), pa.decimal128(15, 2): pa.float64()}
        for file in Path(exact).glob("*/*.parquet"):
            table = pq.read_table(file)
            (folder / file.parent.name).mkdir(exist_ok=True)
            schema = pa.schema([(field.name, loose.get(field.type, field.type)) for field in table.schema])
            pq.write_table(table.cast(schema), folder / file.parent.name / file.name)

    exact = cached(f"tpch-{scale:g}", generate)
    root = cached(f"tpch-{scale:g}-floats", convert) if floats else exact
    return {name: f"{root}/{name}" for name in TPCH_TABLES}


def tpch_queries(folder):
    """From q01.sql to q22.sql in `folder`, or else from DuckDB's extension, which it downloads."""
    if folder:
        return {f"q{number}": Path(folder, f"q{number:02}.sql").read_text() for number in range(1, 23)}
    connection = duckdb.connect()
    connection.sql("INSTALL tpch; LOAD tpch")
    return {f"q{number}": text for number, text in connection.sql("FROM tpch_queries()").fetchall()}


def tpcds_tables(scale):
    def generate(folder):
        tool = Path(sys.executable).with_name("tpcgen-cli")
        subprocess.run([tool, "tpcds", "parquet", "--scale-factor", str(scale), "--output-dir", folder], check=True)
        for file in list(folder.glob("*.parquet")):
            (folder / file.stem).mkdir()
            file.rename(folder / file.stem / file.name)

    return {folder.name: str(folder) for folder in Path(cached(f"tpcds-{scale:g}", generate)).iterdir()}


def tpcds_queries(folder):
    if not (files := sorted(Path(folder).glob("*.sql"))):
        raise SystemExit(f"{folder} has no .sql files.")
    return {f"ds {file.stem}": file.read_text() for file in files}
