"""Seeded random merges of untidy frames, and a comparison that tells apart what `==` does not."""

import datetime as dt
import enum
import numbers
import random
import uuid
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from support.versions import is_before

Colour = enum.Enum("Colour", "RED BLUE", module=__name__)


def series(values, dtype=None):
    if dtype is object:
        return pd.Series(np.fromiter(values, object, len(values)), dtype=object)
    return pd.Series(values, dtype=dtype)


_DAYS = ["2024-03-30 09:30", "2024-03-31 02:30", "1969-12-31 23:59:59.5", None]
_TIMES = series(pd.to_datetime(_DAYS, format="ISO8601")).dt.as_unit("ms")
_MONTHS = series(pd.PeriodIndex(["2024-01", "2024-02", None], freq="M"))
_TEXTS = ["a", "007", "", "é", None]
_IDS = [uuid.UUID(int=n) for n in (1, 2**100)]

# Each is a list of columns that can be merged with each other, and that one Dask column can hold in its partitions.
KEY_FAMILIES = {
    "numbers": [
        series([0, 1, 2, -1], "int64"),
        series([0, 1, 2], "uint8"),
        series([0, 1, 2, None], "Int32"),
        series([0, 1, 2, None], "float64"),
        series([0.5, -0.0, 1, np.inf, None], "float64"),
        series([0.5, 1, None], "float32"),
        series([0, 1, 2], object),
        series([0, 1, 2, None], "category"),
        series([0, 1, 2, None], pd.ArrowDtype(pa.int16())),
    ],
    "text": [
        *(series(_TEXTS, dtype) for dtype in (object, "string[pyarrow]", "string[python]", "category", None)),
        series(_TEXTS, pd.ArrowDtype(pa.string())),
        series(["é", "z", "a"], pd.CategoricalDtype(["z", "é", "a", "unused"])),
    ],
    "naive": [_TIMES, _TIMES.dt.as_unit("ns"), _TIMES.dt.as_unit("ns") + pd.to_timedelta([0, 1, 0, 0])],
    "zoned": [_TIMES.dt.tz_localize("UTC").dt.tz_convert(zone) for zone in ("UTC", "Asia/Tokyo")],
    "spans": [series(pd.to_timedelta([1, -2, None], "s")).dt.as_unit(unit) for unit in ("s", "ns")],
    "months": [_MONTHS],
    "intervals": [series(pd.interval_range(0, 3))],
    "flags": [series([True, False]), series([True, False], "boolean")],
    "objects": [
        series([Decimal("1.50"), Decimal("1.5"), Decimal("0.1"), None], object),
        series([dt.date(2024, 1, 1), dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, 13, 30)], object),
        series([2, "2", 2.5, b"2", 2**70, None, np.nan], object),
        series([(1, "a"), (1.0, "a"), (1, ("a",)), ()], object),
        series([*_IDS, str(_IDS[0]), Colour.RED], object),
    ],
}

PAYLOAD_FAMILIES = KEY_FAMILIES | {
    "large": [series([2**60 + 1, -(2**63)]), series([2**60 + 3, None], "Int64")],
    "times": [*KEY_FAMILIES["naive"], *KEY_FAMILIES["zoned"]],
    "periods": [_MONTHS, _MONTHS.dt.asfreq("D")],
    "categories": [
        series(["red", "tan"], "category"),
        series(["blue", None], "category"),
        series(["red"], pd.CategoricalDtype(["tan", "red"])),
    ],
    "zoned categories": [KEY_FAMILIES["zoned"][1].astype("category")],
    "bins": [series(pd.cut([1, 5, 9], [0, 3, 6]))],
    "holes": [series([True, False]), series([True, None], object), series([None], object)],
    "late": [series([np.nan]), series(["x", None], object), series([dt.date(2024, 5, 6)], object), series([7])],
    "nested": [
        series([{"lat": 1, "lon": 2}, {"lon": 2, "lat": 1}, {"late": [1]}, None], object),
        series([[7], ["007"], (1, None), {3}, []], object),
        series([Fraction(1, 3), "a\ud800", dt.time(1, tzinfo=dt.UTC), pd.NA, np.float32(1)], object),
    ],
    "odd": [series([1j, 2]), series([0, 0, 3], "Sparse[int64]")],
    "arrow": [series([[1, None], None], pd.ArrowDtype(pa.list_(pa.int64())))],
}

LABELS = ["v", "V", 7, "7", ("a", 1), "index", "", 'a "b"', 1.5]
HOWS = ["inner", "left", "right", "outer", "left_anti", "right_anti"]


def pandas_merge(left, right, how, **options):
    """`pandas.merge`, whose anti joins pandas 2 must make from an outer join's rows without a partner."""
    if not (how.endswith("_anti") and is_before(pd, 3)):
        return pd.merge(left, right, how=how, **options)
    how = how.removesuffix("_anti")
    origins = pd.merge(left, right, how=how, **options | {"indicator": True})["_merge"]
    return pd.merge(left, right, how=how, **options)[(origins != "both").to_numpy()]


def partitions(*frames, meta=None):
    """A Dask DataFrame of just these pandas frames, whose meta is that of the first."""
    with dask.config.set({"dataframe.convert-string": False}):
        meta = frames[0].iloc[:0] if meta is None else meta
        return dd.from_delayed([dask.delayed(frame, traverse=False) for frame in frames], meta=meta, verify_meta=False)


@dataclass
class Side:
    given: object  # to js.merge
    whole: pd.DataFrame  # to pandas


def random_side(rng: random.Random, families: dict, index: list, keys=()) -> Side:
    """`families` has the columns to draw from for each label. Each partition may draw from another."""
    is_dask, is_tidy = rng.random() < 0.7, rng.random() < 0.3
    usual = {label: rng.choice(family) for label, family in families.items()}
    parts = []
    for _ in range(rng.randint(1, 3) if is_dask else 1):
        rows = rng.randint(0, 6) if parts else rng.randint(1, 6)
        chosen = [usual[label] if is_tidy else rng.choice(family) for label, family in families.items()]
        columns = [pool.take(rng.choices(range(len(pool)), k=rows)).reset_index(drop=True) for pool in chosen]
        part = pd.DataFrame(dict(enumerate(columns)))
        parts.append(part.set_axis(pd.Index(list(families), dtype=object, tupleize_cols=False), axis=1))
    whole = _concatenated(parts, keys)
    if index:
        whole, *parts = (part.set_index(index) for part in (whole, *parts))
    return Side(partitions(*parts) if is_dask else parts[0], whole)


def _concatenated(parts, keys):
    """Payloads become objects, so that pandas changes no value. Keys keep a dtype, which decides what matches."""
    columns = []
    for at, label in enumerate(parts[0].columns):
        pieces = [part.iloc[:, at] for part in parts if len(part)]
        if label in keys and len({str(piece.dtype) for piece in pieces}) > 1:
            pieces = [piece.dt.tz_convert("UTC") if hasattr(piece.dtype, "tz") else piece for piece in pieces]
        column = pd.concat(pieces if label in keys else [piece.astype(object) for piece in pieces], ignore_index=True)
        columns.append(column.where(column.notna(), np.nan) if column.dtype == object else column)
    return pd.DataFrame(dict(enumerate(columns))).set_axis(parts[0].columns, axis=1)


def random_merge(seed):
    """Two sides, the arguments, and whether the result's index means something."""
    rng = random.Random(seed)
    style = rng.choice(["on", "on", "left_on", "indexes", "left_index", "right_index", "levels", "on levels"])
    count = 2 if style == "levels" else rng.choice([1, 1, 2]) if style in ("on", "left_on", "on levels") else 1
    # pandas cannot sort mixed objects, as it must in an index, and joins levels wrongly where values are missing.
    names = [name for name in KEY_FAMILIES if name != "objects" or style in ("on", "left_on")]
    families = [KEY_FAMILIES[rng.choice(names)] for _ in range(count)]
    if "on" not in style.split()[0]:
        families = [[pool.dropna() for pool in family] for family in families]
    if count > 1 and "levels" in style:  # pandas cannot make a level of Arrow's 0.0 and -0.0.
        families = [[pool for pool in family if not isinstance(pool.dtype, pd.ArrowDtype)] for family in families]
    left_keys = [f"k{at}" for at in range(count)]
    right_keys = [f"r{at}" for at in range(count)] if style == "left_on" else left_keys
    options = {"how": rng.choice(HOWS)} | rng.choice([{}, {"indicator": True}, {"suffixes": ("", "_r")}])
    options |= {
        "left_on": {"left_on": left_keys, "right_on": right_keys},
        "indexes": {"left_index": True, "right_index": True},
        "levels": {"left_index": True, "right_index": True},
        "left_index": {"left_index": True, "right_on": right_keys},
        "right_index": {"left_on": left_keys, "right_index": True},
    }.get(style, {"on": left_keys})
    sides = []
    for name, keys in (("left", left_keys), ("right", right_keys)):
        columns = dict(zip(keys, families, strict=True))
        index = list(keys) if options.get(f"{name}_index") or style == "on levels" else []
        if style == "levels":
            if rng.random() < 0.5:
                columns[name] = KEY_FAMILIES["numbers"][:1]
                index.append(name)
            rng.shuffle(index)
        for label in rng.sample(LABELS, rng.randint(1, 3)):
            columns[label] = rng.choice(list(PAYLOAD_FAMILIES.values()))
        order = rng.sample(list(columns), len(columns))
        sides.append(random_side(rng, {label: columns[label] for label in order}, index, keys))
    return *sides, options, style in ("indexes", "levels", "on levels")


def described(value, is_key=False):
    """Equal for two values with the same meaning. A key may come from either side, so its spelling is not compared."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "missing"
    if isinstance(value, complex) and not value.imag:
        return described(value.real)
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, numbers.Real) or (is_key and isinstance(value, Decimal)):
        return str(
            Fraction(value.item() if isinstance(value, np.generic) else value) if np.isfinite(float(value)) else value
        )
    if isinstance(value, dt.datetime):
        value = pd.Timestamp(value)
        return (value.tz_convert("UTC") if is_key and value.tz else value).isoformat()
    if isinstance(value, pd.Interval):
        return f"{value.closed} {float(value.left)} {float(value.right)}"
    if is_key and isinstance(value, tuple):
        return str([described(part, True) for part in value])
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)


def described_rows(frames, with_index=False, is_key=lambda label: False):
    rows = Counter()
    for frame in frames:
        columns = [(is_key(label), frame.iloc[:, at]) for at, label in enumerate(frame.columns)]
        columns += [(True, frame.index.get_level_values(at)) for at in range(frame.index.nlevels * with_index)]
        cells = [[described(value, key) for value in column.astype(object)] for key, column in columns]
        rows.update(zip(*cells, strict=True))
    return rows
