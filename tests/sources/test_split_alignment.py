import pyarrow as pa
import pytest
from support.source_samples import fields_of

from joinshuffle.sources import open_table


@pytest.mark.parametrize("shift", [0, 3])
def test_a_split_is_aligned_wherever_its_bytes_arrive(shift):
    table = open_table(pa.table({"n": range(50_000)}))
    rebuild, (stream,) = table.splits(1)[0].__reduce__()
    (batch,) = rebuild(pa.py_buffer(bytes(shift) + stream.to_pybytes())[shift:]).read(fields_of(table), [])
    (array,) = batch.arrays.values()
    assert array.buffers()[1].address % 8 == 0
    assert array.to_pylist() == list(range(50_000))
