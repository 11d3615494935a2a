"""`js.diagnose` counts what a join would do, and each of its mends matches the rows that it says."""

import datetime as dt
import math
import os
import uuid
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from html.parser import HTMLParser

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.harness import CONFIGURATIONS, configure, duck, register, rows

import joinshuffle as js
from joinshuffle.api.diagnosing.census import take_census
from joinshuffle.api.diagnosing.join_sides import CountedSide
from joinshuffle.execution.driver.engine import Engine

SEEDS = int(os.environ.get("JOINSHUFFLE_SEEDS", 3))


def frames(session, left, right, **options):
    tables = {"l": left, "r": right}
    register(session, {name: pa.table(t if isinstance(t, dict) else {"k": t}) for name, t in tables.items()}, **options)
    return session.table("l"), session.table("r")


def check_mends(report, left, right):
    """Paste each mend into a join. The rows that it leaves unmatched must be fewer by just those that it counted."""
    for mend in filter(None, [*report.mends.values(), report.combined_mend]):
        unmatched = eval(f"left.join(right, how='anti', {mend.arguments})", {"left": left, "right": right})
        assert len(unmatched.to_arrow()) == report.left.unmatched_rows - mend.rows, mend


@pytest.fixture
def profiles(monkeypatch):
    """The profile of each query that runs."""
    seen, run = [], Engine._run

    def recorded(*arguments):
        result, profile = run(*arguments)
        seen.append(profile.to_dict())
        return result, profile

    monkeypatch.setattr(Engine, "_run", recorded)
    return seen


def untidy(rng, count):
    def code():
        text = "0" * rng.choice([0, 0, 1, 2]) + rng.choice(["a", "é1", "7", "70", "b c", "0", "x", "y", "z", ""])
        text = text.upper() if rng.random() < 0.3 else text
        return rng.choice(["", "", "", "\t"]) + text + rng.choice(["", "", "", " ", "\xa0"])

    def holes(values, kind):
        return pa.array(values, kind, mask=rng.random(count) < 0.07)

    hours = rng.integers(0, 3, count) * 24 + rng.choice([0, 0, 9, 23], count)
    return {
        "code": holes([code() for _ in range(count)], pa.string()),
        "at": holes(np.datetime64("1969-12-31T00", "us") + hours.astype("m8[h]"), pa.timestamp("us")),
        "price": holes(rng.integers(0, 12, count) / 10 + rng.choice([0, 1e-9], count), pa.float64()),
        "shop": holes(rng.integers(0, 3, count), pa.int64()),
    }


def without_zeros(text):
    while text[:1] == "0" and text[1:2].isascii() and text[1:2].isalnum():
        text = text[1:]
    return text


CLEANERS = {
    "whitespace": (str, lambda text: "".join(text.split())),
    "case": (str, str.lower),
    "leading_zeros": (str, without_zeros),
    "rounding": (float, lambda number: round(number, 6)),
    "time_of_day": (dt.datetime, dt.datetime.date),
}


def mended_rows(left, right, causes):
    def cleaned(key):
        for kind, clean in map(CLEANERS.get, causes):
            key = tuple(clean(value) if isinstance(value, kind) else value for value in key)
        return key

    near = {cleaned(key) for key in right if None not in key}
    return sum(key not in right and cleaned(key) in near for key in left)


def commonest(keys, least=1):
    counts = Counter(key for key in keys if None not in key)
    return sorted(((key, n) for key, n in counts.items() if n >= least), key=lambda pair: (-pair[1], pair[0]))[:10]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_tables_against_duckdb(session, seed):
    rng = np.random.default_rng(seed)
    partitions, settings = list(CONFIGURATIONS.values())[-seed % len(CONFIGURATIONS)]
    configure(session, settings)
    on = [
        str(name) for name in rng.choice(["code", "at", "price", "shop"], rng.integers(1, 3), False, [0.4, *[0.2] * 3])
    ]
    tables = {"l": untidy(rng, rng.integers(20, 120)), "r": untidy(rng, rng.integers(3, 40))}
    left, right = frames(session, *tables.values(), partitions=partitions)
    report = js.diagnose(left, right, on=on)

    oracle, keys = duck({name: pa.table(table) for name, table in tables.items()}), ", ".join(f'"{k}"' for k in on)
    assert [(report.inner_rows,)] == oracle.sql(f"SELECT COUNT(*) FROM l JOIN r USING ({keys})").fetchall()
    every = {name: rows(pa.table(table).select(on)) for name, table in tables.items()}
    for side, own, other in ((report.left, "l", "r"), (report.right, "r", "l")):
        unmatched = oracle.sql(f"SELECT {keys} FROM {own} ANTI JOIN {other} USING ({keys})").fetchall()
        assert (side.rows, side.null_keys) == (len(every[own]), sum(None in key for key in every[own]))
        assert (side.unmatched_rows, side.unmatched_keys) == (len(unmatched), commonest(unmatched))
        assert side.duplicated_keys == commonest(every[own], least=2)
        assert side.multiplied_rows == sum(None not in key and every[other].count(key) > 1 for key in every[own])
    alone = {cause: mended_rows(*every.values(), [cause]) for cause in CLEANERS}
    assert report.near_misses == {cause: count for cause, count in alone.items() if count}
    together = mended_rows(*every.values(), CLEANERS)
    assert (report.combined_mend and report.combined_mend.rows) == (
        together if together > max(alone.values()) else None
    )
    check_mends(report, left, right)


def stamps(*texts, unit="us", zone=None):
    return pa.array(pd.DatetimeIndex(texts, tz=zone).as_unit(unit))


def cents(*texts, scale=2):
    return pa.array(map(Decimal, texts), pa.decimal128(30, scale))


DAY, IDS = [dt.date(2024, 3, 1)], [uuid.UUID(int=n) for n in range(3)]
# Each has the left keys, the right keys, the inner join's rows, and the near misses.
KEY_TYPES = {
    "spaces": (["a\t", "b", "c d", "\ufeffe", "f"], ["a", "\xa0b", "c\u3000d", "e", "f"], 1, {"whitespace": 4}),
    "zeros": (["7", "000", "", ".5", "10"], ["007", "0", "0.5", "1"], 0, {"leading_zeros": 2}),
    "categories": (pd.Categorical(["b", "A", "b"], ["b", "A"], ordered=True), ["a", "b"], 2, {"case": 1}),
    "doubles": ([0.1 + 0.2, math.nan, -0.0, 1e300, 0.31], [0.3, math.nan, 0.0], 2, {"rounding": 1}),
    "float": ([1234.56, 1e300, 0.5], pa.array([1234.56, 0.5], pa.float32()), 1, {"rounding": 1}),
    "whole": ([3, 5], [2.9999999, 1e300], 0, {"rounding": 1}),
    "cents": (cents("19.994", "1.5", "2.006", scale=4), cents("19.99", "1.5", "2"), 1, {"rounding": 1}),
    "fine decimals": (cents("0.3", scale=18), [0.1 + 0.2], 0, {"rounding": 1}),
    "signs": (pa.array([2**64 - 1, 1], pa.uint64()), pa.array([-1, 1], pa.int8()), 1, {}),
    "date": (DAY, stamps("2024-03-01 10:00", "2024-03-01 11:00"), 0, {"time_of_day": 1}),
    "local date": (stamps("2024-03-01 22:00", zone="America/New_York"), DAY, 0, {"time_of_day": 1}),
    "offset": (
        stamps("2024-03-01 01:00", zone="+05:30"),
        stamps("2024-03-01 09:00", zone="+05:30"),
        0,
        {"time_of_day": 1},
    ),
    "units": (
        stamps("2024-03-01 10:00:00.0015", "2024-03-01 12:00:00.0", unit="ns"),
        stamps("2024-03-01 10:00:00.001", unit="ms"),
        0,
        {"rounding": 1, "time_of_day": 2},
    ),
    "intervals": (
        pa.array([(0, 2, 0), (0, 0, 48 * 3600 * 10**9)], pa.month_day_nano_interval()),
        [dt.timedelta(2)],
        2,
        {},
    ),
    "uuids": (pa.array([key.bytes for key in IDS], pa.uuid()), pa.array([IDS[0].bytes] * 2, pa.uuid()), 2, {}),
    "structs": ([{"a": [1]}, {"a": None}, None], [{"a": [1]}, {"a": [1]}], 2, {}),
    "only nulls": (pa.nulls(2), ["a"], 0, {}),
    "no rows": (["a"], pa.array([], pa.string()), 0, {}),
}


@pytest.mark.parametrize("case", KEY_TYPES)
def test_key_types(session, case):
    *keys, inner_rows, near_misses = KEY_TYPES[case]
    left, right = frames(session, *keys)
    report = js.diagnose(left, right, on="k")
    assert (report.inner_rows, report.near_misses) == (inner_rows, near_misses)
    assert len(left.join(right, on="k").to_arrow()) == inner_rows
    check_mends(report, left, right)
    assert report.relationship in str(report) and report.relationship in report._repr_html_()


def test_integers_that_equal_one_double_are_not_duplicates(session):
    left, right = frames(session, [2**53, 2**53 + 1], [float(2**53)])
    report = js.diagnose(left, right, on="k")
    assert (report.inner_rows, report.relationship, report.right.multiplied_rows) == (2, "one_to_one", 1)
    assert len(left.join(right, on="k", validate=report.relationship).to_arrow()) == 2


def test_a_size_beyond_64_bits_is_exact(session):
    """No test can count so many rows, so the keys come counted."""
    counts = [2**62 + 1, 2**40 + 3]
    session.register("counts", pa.table({"k": [1, 2], "n": counts}))
    side = CountedSide(["k"], ["k"], session.table("counts").view.bind())
    report = take_census(session._engine, side, replace(side, counts=session.table("counts").view.bind()))
    assert report.inner_rows == sum(n * n for n in counts)
    assert f"{report.inner_rows:,}" in str(report)


def test_each_input_is_read_once_within_the_budget(session, profiles):
    session.set("planner.memory.max_query_memory_per_node", "1MiB")
    ids = np.arange(30_000)
    report = js.diagnose(*frames(session, np.r_[ids, [7] * 10**5], np.r_[ids + 10, [7] * 10**5], partitions=3), on="k")
    assert (report.inner_rows, report.left.unmatched_rows) == (29_990 + (10**5 + 1) * 10**5, 9)
    (profile,) = profiles
    assert sum(scan["rows_read"] for scan in profile["scans"]) == 260_000
    assert max(join["output_rows"] for join in profile["joins"]) <= 30_001


def test_a_mend_changes_only_what_its_rows_need(session):
    left, right = frames(
        session, {"a": [" X", "X", "X"], "b": ["p"] * 3, "c": ["Q"] * 3}, {"a": ["x"], "b": ["p"], "c": ["q"]}
    )
    report = js.diagnose(left, right, on=["a", "b", "c"])
    mend = report.combined_mend
    assert (report.near_misses, mend.causes, mend.left_on[1:]) == (
        {"case": 2},
        ["whitespace", "case"],
        ["b", "lower(c)"],
    )
    assert mend.example == ((" X", "p", "Q"), ("x", "p", "q"))
    check_mends(report, left, right)


def test_inputs_of_any_kind(session, client, profiles):
    orders = pd.DataFrame({"id": [1, 2, 2, None], "mixed": [1, "a", 2.5, None]})
    shops = pd.DataFrame({"id": [2, 3]})
    session.register("shops", shops)
    checked = session.table("shops").join(session.table("shops"), on="id", validate="m:1", hint="broadcast").sort("id")
    with client.as_current():
        for right in (dd.from_pandas(shops, 2), shops.set_index("id"), checked):
            report = js.diagnose(orders, right, on="id")
            assert (report.inner_rows, report.relationship, report.left.null_keys) == (2, "many_to_one", 1)
    assert len(profiles) == 4  # One query is the check of `validate`.


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_names_and_keys_stay_text(session):
    name, key = '<img src=x> {0} "it\'s" \\', "<script>$5 to $10\x1b</script>" + "x" * 300
    left, right = frames(session, {name: [key.upper()], "My Key": ["a"]}, {"select": [key], "n": ["a "]})
    report = js.diagnose(left, right, left_on=[name, "my key"], right_on=["select", "trim(n)"])
    assert report.left.unmatched_keys == [((key.upper(), "a"), 1)] and report.near_misses == {"case": 1}
    check_mends(report, left, right)
    page = Page(report._repr_html_())
    assert not page.tags & {"img", "script"} and report.mends["case"].arguments in page.texts
    assert "\x1b" not in str(report)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"on": "k"}, r"VARCHAR and BIGINT: write CAST"),
        ({"on": "nope"}, "nope.*left side"),
        ({}, "Name the keys"),
        ({"left_on": ["k", "k"], "right_on": "k"}, "Name the keys"),
        ({"on": "k", "left_on": "k", "right_on": "k"}, "Name the keys"),
        ({"on": 0}, "not int"),
    ],
)
def test_refusals(session, keys, message):
    with pytest.raises(js.Error, match=message):
        js.diagnose(*frames(session, ["1"], [1]), **keys)


def test_a_side_must_be_a_table(session):
    with pytest.raises(js.Error, match=r"right side must be a Frame.*not a Series"):
        js.diagnose(frames(session, [1], [1])[0], pd.Series([1]), on="k")
