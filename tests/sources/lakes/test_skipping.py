"""No filter loses a row to a skipped file. Tables and filters are random, and JOINSHUFFLE_SEEDS tries more."""

import os
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyiceberg import transforms
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile
from pyiceberg.typedef import Record
from support.harness import duck, rows
from support.lake_tables import catalog_in, commit_files

TRANSFORMS = {
    "whole": ["identity", "bucket[3]", "truncate[7]"],
    "word": ["identity", "bucket[3]", "truncate[1]"],
    "day": ["identity", "month", "year", "bucket[2]"],
    "moment": ["day", "hour", "year"],
}


def random_table(seed, size=60):
    rng = np.random.default_rng(seed)
    drift = np.arange(size) - size // 2 + rng.integers(-3, 3, size)
    columns = {
        "whole": pa.array(drift // 4, pa.int32()),
        "word": ["abcé\U0001f600"[number // 15] * (1 + 70 * (number % 2)) + "z" for number in drift - drift.min()],
        "day": pa.array((drift // 5 * 40).astype("datetime64[D]")),
        "moment": pa.array((drift // 3 * 40_000_000_000 + rng.integers(0, 999, size)).astype("datetime64[us]")),
        "money": pa.array([Decimal(int(number)) / 10 for number in drift], pa.decimal128(9, 2)),
        "real": np.where(rng.random(size) < 0.1, np.nan, drift / 10),
    }
    with_holes = {
        name: pa.array(own).take(pa.array(np.arange(size), mask=rng.random(size) < 0.1))
        for name, own in columns.items()
    }
    return pa.table({"id": range(size), **with_holes})


def delta(folder, parts, rng):
    partition_by = rng.sample(["whole", "word", "day"], 1)
    for part in parts:
        write_deltalake(folder, part, mode="append", partition_by=partition_by * (partition_by != ["word"]))
    return folder


def iceberg(folder, parts, rng):
    """Each part has a spec of its own. Every other one has no statistics, so that its partitions alone decide."""
    table = catalog_in(folder).create_table("shop.t", parts[0].schema)
    for number, part in enumerate(parts):
        name = rng.choice(list(TRANSFORMS)) if number % 2 else "whole"
        transform = transforms.parse_transform(rng.choice(TRANSFORMS[name]) if number % 2 else "identity")
        with table.update_spec() as update:
            for field in table.spec().fields:
                update.remove_field(field.name)
        with table.update_spec() as update:
            update.add_field(name, transform)
        if number % 2 == 0:
            table.append(part)
            continue
        column = part[name].cast({"day": pa.int32(), "moment": pa.int64()}.get(name, part[name].type)).to_pylist()
        values, files = list(map(transform.transform(table.schema().find_type(name)), column)), []
        for value in dict.fromkeys(values):
            own, file = part.filter([each == value for each in values]), folder / f"{number}-{len(files)}.parquet"
            pq.write_table(own.cast(schema_to_pyarrow(table.schema())), file)
            fields = {"partition": Record(value), "record_count": len(own), "file_size_in_bytes": file.stat().st_size}
            files.append([DataFile.from_args(3, content=0, file_path=str(file), file_format="PARQUET", **fields)])
        commit_files(table, *files)
    return table


def dataset(folder, parts, rng):
    table = pa.concat_tables(parts)
    by = ds.partitioning(table.select([rng.choice(["whole", "day"])]).schema, flavor="hive")
    ds.write_dataset(table, folder, format="parquet", partitioning=by, max_rows_per_group=3)
    return ds.dataset(folder, partitioning=by)


@pytest.mark.parametrize("seed", range(int(os.environ.get("JOINSHUFFLE_SEEDS", 2))))
@pytest.mark.parametrize("write", [delta, iceberg, dataset])
def test_random_filters(session, tmp_path, write, seed):
    rng, table = random.Random(seed), random_table(seed)
    session.register("t", write(tmp_path, [table.slice(start, 15) for start in range(0, 60, 15)], rng))
    oracle, read = duck({}), 0
    oracle.from_arrow(table).create("t")
    for _ in range(30):
        name = rng.choice(table.column_names[1:])
        values = rng.sample(table[name].drop_null().to_pylist(), 2)
        test = rng.choice(["= ?", "= ?", "< ?", ">= ?", "> ?", "BETWEEN ? AND ?", "IN (?, ?)", "IS NULL", "<> ?"])
        sql, values = f"SELECT id FROM t WHERE {name} {test} ORDER BY id", values[: test.count("?")]
        frame = session.sql(sql, values)
        want = oracle.execute(sql.replace("?", "?::DOUBLE" if name == "real" else "?"), values).fetchall()
        assert rows(frame.to_arrow()) == want, (sql, values)
        read += sum(scan["rows_read"] for scan in frame.profile.to_dict()["scans"])
    assert read < 0.8 * 30 * len(table)
