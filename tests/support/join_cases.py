"""Small joins of the kinds that go wrong in other engines.

A case's source is the public report that prompted it; its data and query are our own.
The expected rows are in any order; "error" means a clear refusal.
"""

import struct
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import joinshuffle as js
from support.harness import assert_same_rows, register, rows

GH = "https://github.com/"
N = 12  # enough distinct keys that a hash disagreement cannot hide by luck
P53 = 2**53
T0 = 1_700_000_000  # seconds since the epoch
INF = float("inf")
NAN = float("nan")
OTHER_NAN = struct.unpack("<d", struct.pack("<Q", 0xFFF8000000000123))[0]
WORDS = [f"w{i}" for i in range(N - 3)] + ["", "żółć", "longer than twelve bytes"]
DIAGONAL = [(i, i) for i in range(N)]


def _side(id_name, **columns):
    size = len(next(iter(columns.values())))
    return pa.table({id_name: pa.array(range(size), pa.int64()), **columns})


def left(**columns):
    """A table with the given columns and `a`, its row number."""
    return _side("a", **columns)


def right(**columns):
    """A table with the given columns and `b`, its row number."""
    return _side("b", **columns)


def keyed(lvalues, ltype, rvalues, rtype):
    return lambda: {
        "l": left(k=pa.array(lvalues, ltype)),
        "r": right(k=pa.array(rvalues, rtype)),
    }


def ints(lvalues, rvalues):
    return keyed(lvalues, pa.int64(), rvalues, pa.int64())


def coded(values, categories):
    codes = [None if v is None else categories.index(v) for v in values]
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), pa.array(categories))


def join(kind="INNER", on="l.k = r.k"):
    return f"SELECT l.a, r.b FROM l {kind} JOIN r ON {on}"


NOT_IN = "SELECT l.a FROM l WHERE l.k NOT IN (SELECT r.k FROM r)"
CASES = []


def case(id, source, why, tables, sql, expected):
    CASES.append(
        {"id": id, "source": source and GH + source, "why": why, "tables": tables, "sql": sql, "expected": expected}
    )


case(
    "int32_vs_int64",
    "NVIDIA/cudf/issues/11189",
    "Negative keys must hash alike across widths, and 2**32+1 must not wrap to 1.",
    keyed(list(range(-6, 6)), pa.int32(), [*list(range(-6, 6)), 2**32 + 1], pa.int64()),
    join(),
    DIAGONAL,
)
case(
    "int_vs_float",
    "dask/dask/issues/4574",
    "3 equals 3.0 in every partition, and 3.5 is not truncated to 3.",
    keyed(list(range(N)), pa.int64(), [float(i) for i in range(N)] + [3.5], pa.float64()),
    join(),
    DIAGONAL,
)
case(
    "int_vs_float_above_2p53",
    None,
    "2**53+1 has no double; the hash and the comparison must follow one rule.",
    keyed([P53, P53 + 1, P53 + 2], pa.int64(), [float(P53), float(P53 + 2)], pa.float64()),
    join(),
    [(0, 0), (1, 0), (2, 1)],
)
case(
    "big_int64_with_null",
    "pandas-dev/pandas/issues/8596",
    "One NULL must not send 64-bit ids through float64 and merge neighbours.",
    ints([2**60 + i for i in range(N)] + [None], [2**60 + i for i in range(N)]),
    join(),
    DIAGONAL,
)
case(
    "uint64_vs_int64",
    "pandas-dev/pandas/issues/61688",
    "Neither float64 nor a bit cast is a valid common type: -1 is not 2**64-1.",
    keyed([-1, P53, P53 + 1, 2**63 - 1, -(2**63)], pa.int64(), [2**64 - 1, P53 + 1, 2**63 - 1, 2**63], pa.uint64()),
    join(),
    [(2, 1), (3, 2)],
)
case(
    "decimal_scales",
    "apache/datafusion-comet/issues/3079",
    "Equal decimals have different unscaled integers; 1.5001 must not round to 1.50.",
    keyed(
        [Decimal(i) + Decimal("0.5") for i in range(N)],
        pa.decimal128(9, 2),
        [Decimal(i) + Decimal("0.5") for i in range(N)] + [Decimal("1.5001")],
        pa.decimal128(24, 4),
    ),
    join(),
    DIAGONAL,
)
case(
    "negative_zero",
    "apache/doris/pull/67768",
    "-0.0 equals 0.0 although the bits differ; g spreads the pairs over partitions.",
    lambda: {"l": left(k=[-0.0] * N, g=list(range(N))), "r": right(k=[0.0] * N, g=list(range(N)))},
    join(on="l.k = r.k AND l.g = r.g"),
    DIAGONAL,
)
case(
    "nan_is_not_null",
    "apache/spark/pull/23388",
    "All NaN bit patterns are one key, and NaN is not NULL.",
    keyed([NAN, None, 1.0], pa.float64(), [OTHER_NAN, None, 1.0, NAN], pa.float64()),
    join(),
    [(0, 0), (0, 3), (2, 2)],
)
case(
    "pandas_nan_means_null",
    "pandas-dev/pandas/issues/22491",
    "In a NumPy-backed DataFrame NaN is the missing marker, so it matches nothing.",
    lambda: {"l": pd.DataFrame({"a": [0, 1], "k": [NAN, 2.0]}), "r": pd.DataFrame({"b": [0, 1], "k": [NAN, 2.0]})},
    join("LEFT"),
    [(0, None), (1, 1)],
)
case(
    "string_vs_large_string",
    None,
    "Offset width is storage only; case, padding and the empty string do matter.",
    keyed([*WORDS, "W0", "w1 ", None], pa.string(), WORDS, pa.large_string()),
    join(),
    DIAGONAL,
)
case(
    "string_view_vs_string",
    None,
    "Inline and out-of-line views hash by content, not by prefix or buffer address.",
    keyed([*WORDS, "longer than twelve bytez"], pa.string_view(), WORDS, pa.string()),
    join(),
    DIAGONAL,
)
case(
    "dictionary_different_categories",
    "NVIDIA/cudf/issues/3496",
    "Join on values, not codes; an unused category is not a row.",
    lambda: {"l": left(k=coded(WORDS, WORDS)), "r": right(k=coded(WORDS, ["unused", *WORDS[::-1]]))},
    join("FULL"),
    DIAGONAL,
)
case(
    "text_vs_int_refused",
    "dask/dask/issues/1166",
    "Text against integer keys (typical after CSV inference) must not quietly match nothing.",
    keyed(["007", "7", "x9"], pa.string(), [7, 9], pa.int64()),
    join(),
    "error",
)
case(
    "timestamp_us_vs_ns",
    "pandas-dev/pandas/issues/53200",
    "The same instant in two units matches; one nanosecond later does not.",
    keyed(
        [(T0 + i) * 10**6 for i in range(N)],
        pa.timestamp("us"),
        [(T0 + i) * 10**9 for i in range(N)] + [T0 * 10**9 + 1],
        pa.timestamp("ns"),
    ),
    join(),
    DIAGONAL,
)
case(
    "timestamp_naive_vs_zoned",
    "dask/dask/issues/8269",
    "With no declared session zone the answer would depend on the worker's locale.",
    keyed([T0 * 10**6], pa.timestamp("us"), [T0 * 10**6], pa.timestamp("us", "Asia/Tokyo")),
    join(),
    "error",
)
case(
    "null_keys_full_join",
    "pandas-dev/pandas/issues/32306",
    "NULL matches neither NULL nor 0, and each NULL row survives exactly once.",
    ints([None, None, 0, 5], [None, 0, None, 6]),
    join("FULL"),
    [(0, None), (1, None), (2, 1), (3, None), (None, 0), (None, 2), (None, 3)],
)
case(
    "all_null_key_and_payload",
    "dask/distributed/issues/8092",
    "Columns of Arrow's null type, as key and as payload, are legal input.",
    lambda: {"l": left(k=pa.nulls(2), v=pa.nulls(2)), "r": right(k=pa.array([1, None]))},
    "SELECT l.a, l.v, r.b FROM l LEFT JOIN r ON l.k = r.k",
    [(0, None, None), (1, None, None)],
)
case(
    "empty_side_full_join",
    "dask/dask/issues/7839",
    "An empty side must not short-circuit an outer join.",
    ints([], [1, None, 1]),
    join("FULL"),
    [(None, 0), (None, 1), (None, 2)],
)
case(
    "not_in_null_in_subquery",
    "apache/datafusion/issues/8241",
    "One NULL in any partition of the subquery empties the whole result.",
    ints(list(range(N)), [1, None]),
    NOT_IN,
    [],
)
case(
    "not_in_empty_subquery",
    "facebookincubator/velox/pull/2527",
    "Against an empty subquery every row passes, including the NULL one.",
    ints([None, 1], []),
    NOT_IN,
    [(0,), (1,)],
)
case(
    "not_exists_with_nulls",
    "dask/dask-expr/pull/1073",
    "NOT EXISTS ignores right-hand NULLs and keeps left-hand ones.",
    ints([None, 1, 2], [1, None]),
    "SELECT l.a FROM l WHERE NOT EXISTS (SELECT 1 FROM r WHERE r.k = l.k)",
    [(0,), (2,)],
)
case(
    "small_preserved_side",
    "AstroVela/vane/issues/278",
    "Broadcasting the preserved side would repeat its unmatched row per partition.",
    ints([3, 99], list(range(40))),
    join("LEFT"),
    [(0, 3), (1, None)],
)
case(
    "left_join_residual",
    None,
    "A row whose only candidates fail the residual is padded with NULL exactly once.",
    lambda: {"l": left(k=[1, 1, 2, 3], v=[5, 50, None, 5]), "r": right(k=[1, 1, 2], w=[10, 20, 10])},
    join("LEFT", "l.k = r.k AND l.v < r.w"),
    [(0, 0), (0, 1), (1, None), (2, None), (3, None)],
)
case(
    "where_is_null_after_left_join",
    "dask/dask-expr/pull/844",
    "IS NULL on the padded side cannot be pushed below the join.",
    lambda: {"l": left(k=[1, 2, 3]), "r": right(k=[1, 2], w=[7, None])},
    join("LEFT") + " WHERE r.w IS NULL",
    [(1, 1), (2, None)],
)
case(
    "chained_joins_same_key",
    "dask/dask-expr/pull/946",
    "A broadcast join's output is not hash-partitioned, so the next join must still shuffle.",
    lambda: {
        "l": left(k=[i % N for i in range(4 * N)]),
        "r": right(k=list(range(N))),
        "s": _side("c", k=[i % N for i in range(4 * N)]),
    },
    "SELECT l.k, COUNT(*) FROM l JOIN r ON l.k = r.k JOIN s ON l.k = s.k GROUP BY l.k",
    [(i, 16) for i in range(N)],
)
case(
    "full_join_using",
    "pandas-dev/pandas/pull/65102",
    "USING yields one coalesced key column in the wider of the two types.",
    keyed([1, 2], pa.int8(), [2, 2**40], pa.int64()),
    "SELECT k, a, b FROM l FULL JOIN r USING (k)",
    [(1, 0, None), (2, 1, 0), (2**40, None, 1)],
)
case(
    "ambiguous_column_refused",
    "dask/dask-expr/pull/860",
    "A name present on both sides must not silently resolve to one of them.",
    lambda: {"l": left(k=[1], v=[10]), "r": right(k=[1], v=[20])},
    "SELECT v FROM l JOIN r ON l.k = r.k",
    "error",
)
case(
    "range_join_no_equality",
    "pandas-dev/pandas/issues/10309",
    "A pure interval condition has nothing to hash on; bounds are inclusive.",
    lambda: {"l": left(k=[0, 5, 10, 11, None]), "r": right(lo=[0, 5, 20], hi=[5, 10, None])},
    join("LEFT", "l.k BETWEEN r.lo AND r.hi"),
    [(0, 0), (1, 0), (1, 1), (2, 1), (3, None), (4, None)],
)
case(
    "hot_key_explosion",
    "dask/dask/issues/8769",
    "One key cannot be split by rehashing; run this with a tiny memory budget.",
    ints([1] * 300 + [2], [1] * 200 + [3]),
    "SELECT COUNT(*), COUNT(l.a), COUNT(r.b) FROM l FULL JOIN r ON l.k = r.k",
    [(60002, 60001, 60001)],
)
case(
    "nested_payloads",
    "apache/arrow/issues/32504",
    "Lists and structs pass through intact; an empty list is not a NULL list.",
    lambda: {
        "l": left(k=[1, 2, 3], xs=[[1, None], [], None]),
        "r": right(k=[1, 1, 2], s=[{"n": 1, "t": ["x"]}, {"n": None, "t": []}, None]),
    },
    "SELECT l.a, l.xs, r.s FROM l LEFT JOIN r ON l.k = r.k",
    [(0, [1, None], {"n": 1, "t": ["x"]}), (0, [1, None], {"n": None, "t": []}), (1, [], None), (2, None, None)],
)
case(
    "outer_join_keeps_payload_types",
    "dask/dask/issues/11454",
    "NULL padding must not round big integers or turn bool, bytes or decimal into text.",
    lambda: {"l": left(k=[1, 2]), "r": right(k=[1], n=[P53 + 1], f=[True], raw=[b"\xff\x00"], d=[Decimal("1.10")])},
    "SELECT l.a, r.n, r.f, r.raw, r.d FROM l LEFT JOIN r ON l.k = r.k",
    [(0, P53 + 1, True, b"\xff\x00", Decimal("1.10")), (1, None, None, None, None)],
)

ADVANCED = [c for c in CASES if "(SELECT" in c["sql"] or "BETWEEN" in c["sql"]]
PLAIN = [c for c in CASES if c not in ADVANCED]


def run(session, case):
    """Most of these faults show only with several partitions."""
    for partitions in (1, 5):
        register(session, case["tables"](), partitions=partitions)
        if case["expected"] == "error":
            with pytest.raises(js.Error):
                session.sql(case["sql"]).to_arrow()
        else:
            assert_same_rows(rows(session.sql(case["sql"]).to_arrow()), case["expected"], note=case["why"])
