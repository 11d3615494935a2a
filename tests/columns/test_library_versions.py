import pyarrow as pa
import pytest

from joinshuffle.columns.library_versions import if_else
from joinshuffle.plan.types import BLOB, TEXT


@pytest.mark.parametrize("kind", [TEXT, BLOB])
def test_a_slice_beside_a_null_constant_keeps_its_values(kind):
    words, null = pa.array(["aa", "bb", "cc", "dd"]).cast(kind).slice(2), pa.scalar(None, kind)
    first = pa.array([True, False])
    assert if_else(first, words, null).cast(TEXT).to_pylist() == ["cc", None]
    assert if_else(first, null, words).cast(TEXT).to_pylist() == [None, "dd"]
