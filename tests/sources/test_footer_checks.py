"""No footer ends the process, as many would inside pyarrow."""

import base64
import io
from decimal import Decimal

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

import joinshuffle as js
from joinshuffle.sources.parquet.flat_forms import flat_form
from joinshuffle.sources.parquet.parquet_footer import Footer, StoredColumn

TABLE = pa.table({"a": [1, None, 3], "s": ["x", "yy", None], "l": [[1.5], None, []], "d": [Decimal("1.5")] * 3})


def written(table=TABLE, **options):
    pq.write_table(table, file := io.BytesIO(), store_schema=False, **options)
    return file.getvalue()


def test_any_flipped_bit_gives_an_exception_at_worst():
    data, refusals = written(), 0
    for bit in range(8 * (len(data) - 8 - int.from_bytes(data[-8:-4], "little")), 8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            footer = Footer(pa.BufferReader(damaged))
            for field in footer.schema:
                for group in range(len(footer.groups)):
                    StoredColumn(footer, field.name).extremes(group)
                    flat_form(footer, field.name, field.type, [group])
        except (OSError, ValueError, KeyError, pa.ArrowException, js.Error) as problem:
            refusals += "contradicts itself" in str(problem)
    assert refusals > 50


@pytest.mark.parametrize("door", [str, ds.dataset])
def test_a_damaged_footer_names_its_file_and_column(session, tmp_path, door):
    histogram = b"\x19\x26\x02\x04"  # One row of `a` is NULL, and two are not.
    (tmp_path / "t.parquet").write_bytes(written(TABLE.select(["a"])).replace(histogram, b"\x19\x16\x82\x04"))
    with pytest.raises(js.Error, match=r"t\.parquet: its footer is damaged.*'a'"):
        session.register("t", door(tmp_path / "t.parquet"))


def test_a_footer_may_be_long(session, tmp_path):
    (tmp_path / "t.parquet").write_bytes(written(pa.table({"a": range(3000)}), row_group_size=1))
    session.register("t", tmp_path / "t.parquet")
    assert session.sql("SELECT SUM(a) AS n FROM t WHERE a > 2997").to_arrow()["n"].to_pylist() == [2998 + 2999]


def test_statistics_that_are_cut_short_are_not_used(session, tmp_path):
    data = written(pa.table({"a": [1, 2, large := int.from_bytes(b"\3" * 8)]}), use_dictionary=False)
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8].replace(b"\x08" + b"\3" * 8, b"\2\3\3")
    (path := tmp_path / "t.parquet").write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    session.register("t", path)
    assert session.sql("FROM t WHERE a > 1 ORDER BY a").to_arrow()["a"].to_pylist() == [2, large]
    for dataset, sql in (
        (ds.dataset(path), "FROM t WHERE a > 1"),
        (ds.dataset(path).filter(ds.field("a") > 1), "FROM t"),
    ):
        session.register("t", dataset)
        with pytest.raises(js.Error, match="'a', whose statistics are cut short"):
            session.sql(sql).to_arrow()


class PlainKeys(encryption.KmsClient):
    def __init__(self, _):
        super().__init__()

    def wrap_key(self, key, _):
        return base64.b64encode(key)


@pytest.fixture
def encrypted(tmp_path):
    keys = encryption.EncryptionConfiguration(footer_key="f", column_keys={"k": ["s"]}, plaintext_footer=True)
    properties = encryption.CryptoFactory(PlainKeys).file_encryption_properties(encryption.KmsConnectionConfig(), keys)
    (tmp_path / "t.parquet").write_bytes(written(encryption_properties=properties))
    return tmp_path / "t.parquet"


@pytest.mark.parametrize("door", [str, ds.dataset])
def test_an_encrypted_column_is_refused_and_the_others_are_read(session, encrypted, door):
    session.register("t", door(encrypted))
    assert session.sql("SELECT a FROM t WHERE a > 1").to_arrow()["a"].to_pylist() == [3]
    for sql in "FROM t", "SELECT a FROM t WHERE s = 'x'", "SELECT COUNT(*) FROM t JOIN t u USING (s)":
        with pytest.raises(js.UnsupportedError, match="column 's' is encrypted"):
            session.sql(sql).to_arrow()


def test_dask_is_left_to_refuse_an_encrypted_column(session, encrypted):
    with pytest.raises(js.Error, match="decrypt"):
        session.register("t", dd.read_parquet(encrypted))
        session.sql("FROM t").to_arrow()
