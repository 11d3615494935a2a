"""The same work in Dask DataFrame, with filters and columns chosen before each merge. Each gives a pandas DataFrame."""

from functools import partial

import pandas as pd
from workloads import SHAPES


def totals(rows, of_partition):
    """Two sums in one pass. As two expressions, each might get a merge of its own."""
    parts = rows.map_partitions(lambda part: pd.DataFrame([of_partition(part)], dtype=float), meta={0: float, 1: float})
    return parts.sum().compute().to_frame().T


def shape(table, ours, theirs, how, read):
    pairs = read("facts")[[*ours, "v"]].merge(read(table)[[*theirs, "w"]], how=how, left_on=ours, right_on=theirs)
    return totals(pairs[["v", "w"]], lambda part: (len(part), (part.v * part.w).sum()))


def with_revenue(items):
    return items.assign(revenue=items.l_extendedprice * (1 - items.l_discount))


def q3(read):
    day, customers, orders, items = pd.Timestamp("1995-03-15"), read("customer"), read("orders"), read("lineitem")
    buyers = customers[customers.c_mktsegment == "BUILDING"]
    placed = orders[orders.o_orderdate < day].merge(buyers, left_on="o_custkey", right_on="c_custkey")
    rows = with_revenue(items[items.l_shipdate > day]).merge(placed, left_on="l_orderkey", right_on="o_orderkey")
    totals = rows.groupby(["l_orderkey", "o_orderdate", "o_shippriority"]).revenue.sum().reset_index()
    return totals.nlargest(10, "revenue")[["l_orderkey", "revenue", "o_orderdate", "o_shippriority"]].compute()


def q12(read):
    items = read("lineitem")
    is_late = (items.l_shipdate < items.l_commitdate) & (items.l_commitdate < items.l_receiptdate)
    in_1994 = (items.l_receiptdate >= pd.Timestamp("1994")) & (items.l_receiptdate < pd.Timestamp("1995"))
    chosen = items[items.l_shipmode.isin(["MAIL", "SHIP"]) & is_late & in_1994]
    rows = chosen.merge(read("orders"), left_on="l_orderkey", right_on="o_orderkey")
    is_high = rows.o_orderpriority.isin(["1-URGENT", "2-HIGH"])
    counts = rows.assign(high=is_high.astype(int), low=(~is_high).astype(int)).groupby("l_shipmode")[["high", "low"]]
    return counts.sum().compute().reset_index()


def q14(read):
    items = read("lineitem")
    month = items[(items.l_shipdate >= pd.Timestamp("1995-09")) & (items.l_shipdate < pd.Timestamp("1995-10"))]
    rows = with_revenue(month).merge(read("part"), left_on="l_partkey", right_on="p_partkey")
    sums = totals(
        rows[["revenue", "p_type"]],
        lambda part: (part.revenue[part.p_type.str.startswith("PROMO")].sum(), part.revenue.sum()),
    )
    return (100 * sums[0] / sums[1]).to_frame()


QUERIES = {name: partial(shape, *how) for name, how in SHAPES.items()} | {"q3": q3, "q12": q12, "q14": q14}
