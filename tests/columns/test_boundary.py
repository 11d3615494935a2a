import numpy as np
import pyarrow as pa
import pytest
from support.source_samples import WORDS, coded, column_for, every_type

from joinshuffle.columns.batch import Batch, concat, null_batch
from joinshuffle.columns.boundary import to_engine, to_table
from joinshuffle.columns.wire import deserialize, serialize
from joinshuffle.plan.types import TEXT


def restored(array, column):
    table = to_table(Batch({column.id: array}, len(array)), [("x", column)])
    table.validate(full=True)
    assert table.schema == pa.schema([("x", column.declared)])
    return table.column(0)


@every_type
def test_any_type_survives_slicing_padding_and_concatenation(array):
    column = column_for("x", array.type)
    parts = [
        array,
        array.slice(1, 4),
        array.slice(3, 0),
        array.slice(3),
        pa.chunked_array([array.slice(3), array.slice(0, 2)]),
    ]
    batches = [Batch({column.id: to_engine(part, column.type)}, len(part)) for part in parts]
    whole = array.to_pylist()  # pyarrow 20 misreads the NULLs in a slice of a sparse union.
    expected = [whole, whole[1:5], [], whole[3:], whole[3:] + whole[:2]]
    for wanted, batch in zip(expected, batches, strict=True):
        assert batch[column].type in (column.type, pa.int64(), pa.dictionary(pa.int32(), column.type))
        assert restored(batch[column], column).to_pylist() == wanted
        assert restored(deserialize(serialize(batch))[column], column).to_pylist() == wanted
    values = [value for wanted in expected for value in wanted] + [None, None]
    rows = [None, *reversed(range(len(values))), None, 0]
    taken = concat([*batches, null_batch([column], 2)]).take(pa.array(rows, pa.int32())).slice(1)
    assert restored(taken[column], column).to_pylist() == [row if row is None else values[row] for row in rows[1:]]


def test_a_dictionary_has_short_distinct_values_and_no_nulls():
    array = to_engine(coded(pa.array(WORDS)), TEXT)
    assert sorted(array.dictionary.to_pylist()) == sorted(set(WORDS) - {None})
    assert array.null_count == 2
    assert to_engine(coded(pa.array(["x" * 257] * 6)), TEXT).type == TEXT
    assert to_engine(coded(pa.array(map(str, range(5000)))), TEXT).type == TEXT


@pytest.mark.parametrize(
    ("declared", "rows"),
    [(pa.dictionary(pa.int8(), pa.string()), 1000), (pa.run_end_encoded(pa.int16(), TEXT), 40_000)],
)
def test_narrow_indices_are_chunked(declared, rows):
    words = [str(number) for number in range(rows)]
    result = restored(pa.array(words, TEXT), column_for("x", declared))
    assert result.num_chunks > 1
    assert result.to_pylist() == words


def test_more_than_two_gibibytes_are_chunked():
    size = 800 << 20
    buffers = [None, pa.py_buffer(np.arange(4) * size), pa.py_buffer(np.zeros(3 * size, np.uint8))]
    result = restored(pa.Array.from_buffers(pa.large_binary(), 3, buffers), column_for("x", pa.binary()))
    assert [value.as_buffer().size for value in result] == [size] * 3


def test_a_column_may_leave_twice_under_one_name():
    column = column_for("x", pa.string())
    table = to_table(Batch({column.id: pa.array(["a"], TEXT)}, 1), [("x", column), ("x", column)])
    assert table.schema == pa.schema([("x", pa.string())] * 2)
