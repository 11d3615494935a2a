import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask.sizeof import sizeof
from support.source_samples import batches_of, collected, every_type, fields_of, split_rows

import joinshuffle as js
from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS
from joinshuffle.plan.types import engine_type
from joinshuffle.sources import open_table
from joinshuffle.sources.partitioning import default_partitions


@every_type
def test_any_type_travels_to_a_worker(array):
    data = pa.table({"x": pa.chunked_array([array, array.slice(1)])})
    values = array.to_pylist()  # pyarrow 20 misreads the NULLs in a slice of a sparse union.
    for partitions in (1, 3, 13):
        table = open_table(data, partitions=partitions)
        splits = pickle.loads(pickle.dumps(table.splits(partitions)))
        assert len(splits) == partitions
        assert sizeof(splits[-1]) > 0
        assert collected(table, splits=splits).to_pydict() == {"x": values + values[1:]}
    statistics = table.statistics("x")
    assert statistics.low is None or statistics.low.type == engine_type(array.type)


@pytest.mark.parametrize("layout", ["plain", "view", "dictionary", "list", "list_view", "runs"])
def test_a_split_holds_only_its_own_rows(layout):
    words = pa.array([f"{number:030}" for number in range(50_000)])
    offsets = np.arange(len(words) + 1, dtype=np.int32)
    array = {
        "plain": words,
        "view": words.cast(pa.string_view()),
        "dictionary": words.dictionary_encode(),
        "list": pa.ListArray.from_arrays(offsets, words.dictionary_encode()),
        "list_view": pa.ListViewArray.from_arrays(offsets[:-1], np.diff(offsets), words),
        "runs": pa.RunEndEncodedArray.from_arrays(offsets[1:], words),
    }[layout]
    for split in open_table(pa.table({"x": array})).splits(50)[::49]:
        sent = pickle.dumps(split)
        for size in (len(sent), sizeof(split), sizeof(pickle.loads(sent))):
            assert 30_000 < size < 50_000


def test_batches_are_bounded_before_long_values_are_decoded():
    codes = np.zeros(BATCH_ROWS * 2, np.int8)
    codes[1000:1500] = 1
    table = open_table(pa.table({"x": pa.DictionaryArray.from_arrays(codes, ["", "y" * 100_000])}), partitions=1)
    batches = batches_of(table, fields_of(table))
    assert sum(batch.rows for batch in batches) == len(codes)
    assert all(batch.rows <= BATCH_ROWS and batch.nbytes <= 2 * BATCH_BYTES for batch in batches)
    assert sizeof(table.splits(1)[0]) < 2_000_000


def test_statistics():
    table = open_table(pa.table({"n": [5, None, 5, 900], "s": pa.array(["x" * 100] * 4).dictionary_encode()}))
    numbers, text = table.statistics("n"), table.statistics("s")
    assert (numbers.distinct, numbers.null_fraction, numbers.low.as_py(), numbers.high.as_py()) == (2, 0.25, 5, 900)
    assert (text.width, text.distinct) == (108, 1)
    assert open_table(pa.table({"n": np.arange(300_000) % 70})).statistics("n").distinct == 70


def test_partitions():
    assert split_rows(open_table(pa.record_batch({"n": range(10)}), partitions=np.int64(3))) == [3, 3, 4]
    assert split_rows(open_table(pa.table({"n": pa.array([], pa.int8())}), partitions=2)) == [0, 0]
    assert open_table(pa.table({"s": pa.chunked_array([pa.array(["x" * 1_000_000])] * 100)})).partitions(2) == 4


@pytest.mark.parametrize(
    ("rows", "threads", "count"),
    [
        (0, 2, 1),
        (249_000, 8, 1),
        (800_000, 2, 2),
        (12 * 10**6, 2, 4),
        (6 * 10**7, 2, 8),
        (10**9, 2, 64),
        (2 * 10**7, 0, 4),
    ],
)
def test_default_partitions(rows, threads, count):
    assert default_partitions(rows, threads) == count


@pytest.mark.parametrize(
    ("source", "partitions", "message"),
    [
        ([1], None, "from a list"),
        (pd.Series([1]), None, "pandas.Series"),
        (pa.table([[1], [2]], names=["k", "k"]), None, "duplicate column name: k"),
        (pd.DataFrame({1: [1], "1": [2]}), None, "duplicate column name: 1"),
        (pd.DataFrame(), None, "no columns"),
        *[(pa.table({"k": [1]}), bad, "partitions must be") for bad in (0, -1, 1.5, "2", True, 10**9)],
    ],
)
def test_refusals(source, partitions, message):
    with pytest.raises(js.Error, match=message):
        open_table(source, partitions=partitions)
