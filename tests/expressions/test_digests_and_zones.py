"""MD5, SHA256 and AT TIME ZONE give DuckDB's answers."""

import numpy as np
import pyarrow as pa
import pytest
from support.harness import check, register

import joinshuffle as js

ZONES = ["America/New_York", "europe/dublin", "Australia/Lord_Howe", "Pacific/Apia", "UTC+2", "UTC", None]


def test_digests(session):
    texts = ["", "a", "é€", None, "a"]
    tables = {
        "t": pa.table({"s": texts, "d": pa.array(texts).dictionary_encode(), "b": [b"\xff", b"", None, b"\0", b"a"]})
    }
    register(session, tables)
    check(session, tables, "SELECT MD5(s), SHA256(s), MD5(d), MD5(b), SHA256(b), MD5('x'), MD5(NULL) FROM t")


def test_time_zones_around_every_kind_of_change(session):
    days = ["2024-03-10", "2024-11-03", "2024-03-31", "2024-10-27", "2024-04-06", "2024-10-05", "2011-12-30"]
    days += ["2090-03-12", "1800-01-01", "3500-07-01"]
    steps = np.arange(0, 30 * 3600, 1800).astype("m8[s]").astype("m8[us]")
    moments = (np.array(days, "M8[us]")[:, None] + np.concatenate([steps, steps - 1])).ravel()
    tables = {"t": pa.table({"t": [*moments.tolist(), None]}), "z": pa.table({"z": ZONES})}
    register(session, tables)
    local = "t AT TIME ZONE 'UTC' AT TIME ZONE z"
    check(session, tables, f"SELECT z, t, t AT TIME ZONE z AT TIME ZONE 'UTC', {local} FROM t, z")
    check(session, tables, "SELECT timezone('Asia/Tokyo', t) AT TIME ZONE 'Europe/Berlin' + INTERVAL 1 HOUR FROM t")
    check(session, tables, "SELECT (DATE '2024-03-10' AT TIME ZONE 'America/New_York')::VARCHAR")


def test_an_unknown_zone(session):
    with pytest.raises(js.Error, match=r"Unknown time zone 'Europe/Olso'.*Oslo"):
        session.sql("SELECT TIMESTAMP '2024-01-01' AT TIME ZONE 'Europe/Olso'")
