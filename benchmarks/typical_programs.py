"""Five common shapes of Dask DataFrame program, over TPC-H's tables. Each takes read(table) and the merge to use."""

import numpy as np
import pandas as pd


def chain_of_lookups(read, merge):
    lines = read("lineitem")
    lines = lines[lines.l_discount < 0.09]
    lines["charged"] = lines.l_extendedprice * (1 + lines.l_tax)
    lines = merge(lines, read("orders"), left_on="l_orderkey", right_on="o_orderkey")
    lines = merge(lines, read("customer"), left_on="o_custkey", right_on="c_custkey")
    lines = merge(lines, read("nation"), left_on="c_nationkey", right_on="n_nationkey")
    return lines.groupby(["n_name", "o_orderstatus"]).agg({"charged": "sum", "l_discount": "mean"}).reset_index()


def late_filter(read, merge):
    lines = merge(read("lineitem"), read("orders"), left_on="l_orderkey", right_on="o_orderkey")
    lines = merge(lines, read("part"), left_on="l_partkey", right_on="p_partkey")
    is_early = lines.o_orderdate < pd.Timestamp("1993-07-01")
    lines = lines[is_early & lines.p_container.isin(["SM BOX", "MED BOX", "LG BOX"])]
    return lines.assign(quarter=lines.o_orderdate.dt.quarter).groupby("quarter").l_quantity.mean().reset_index()


def summary_merged_back(read, merge):
    largest = read("orders").groupby("o_custkey").o_totalprice.max().reset_index()
    largest.columns = ["c_custkey", "largest"]
    customers = merge(read("customer"), largest, on="c_custkey", how="left")
    customers = customers.assign(largest=customers.largest.fillna(0))
    return customers[customers.c_phone.str.startswith("1")].groupby("c_nationkey").largest.mean().reset_index()


def composite_key(read, merge):
    offers = read("partsupp").rename(columns={"ps_partkey": "l_partkey", "ps_suppkey": "l_suppkey"})
    lines = merge(read("lineitem"), offers, on=["l_partkey", "l_suppkey"])
    lines = lines.assign(cost=lines.l_quantity * lines.ps_supplycost)
    return lines.groupby("l_suppkey").cost.sum().reset_index().nlargest(10, "cost")


def python_before_merge(read, merge):
    def with_tier(orders):
        return orders.assign(tier=np.digitize(orders.o_totalprice, [50_000, 150_000, 300_000]))

    tiers = read("orders")[["o_orderkey", "o_totalprice"]].map_partitions(with_tier)
    lines = merge(read("lineitem"), tiers, left_on="l_orderkey", right_on="o_orderkey")
    return lines.groupby(["tier", "l_returnflag"]).l_quantity.sum().reset_index()


TYPICAL_PROGRAMS = {
    program.__name__: program
    for program in (chain_of_lookups, late_filter, summary_merged_back, composite_key, python_before_merge)
}
