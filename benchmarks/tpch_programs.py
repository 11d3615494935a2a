"""TPC-H as ordinary Dask DataFrame programs, over doubles and timestamps.

Each takes read(table) and gives a lazy result. They differ in style on purpose, as people's programs do, and none is
shaped for joinshuffle.
"""

from datetime import datetime

import dask.dataframe as dd
import pandas as pd


def q1(read):
    df = read("lineitem")
    df = df[df["l_shipdate"] <= datetime(1998, 9, 2)]
    df["disc_price"] = df["l_extendedprice"] * (1 - df["l_discount"])
    df["charge"] = df["disc_price"] * (1 + df["l_tax"])
    summary = df.groupby(["l_returnflag", "l_linestatus"]).agg(
        sum_qty=("l_quantity", "sum"),
        sum_base_price=("l_extendedprice", "sum"),
        sum_disc_price=("disc_price", "sum"),
        sum_charge=("charge", "sum"),
        avg_qty=("l_quantity", "mean"),
        avg_price=("l_extendedprice", "mean"),
        avg_disc=("l_discount", "mean"),
        count_order=("l_orderkey", "count"),
    )
    return summary.reset_index().sort_values(["l_returnflag", "l_linestatus"])


def q2(read):
    region, part = read("region"), read("part")
    european = (
        region[region.r_name == "EUROPE"]
        .merge(read("nation"), left_on="r_regionkey", right_on="n_regionkey")
        .merge(read("supplier"), left_on="n_nationkey", right_on="s_nationkey")
        .merge(read("partsupp"), left_on="s_suppkey", right_on="ps_suppkey")
    )
    brass = part[(part.p_size == 15) & part.p_type.str.endswith("BRASS")]
    offers = european.merge(brass, left_on="ps_partkey", right_on="p_partkey")
    lowest = offers.groupby("p_partkey").ps_supplycost.min().reset_index()
    best = offers.merge(lowest, on=["p_partkey", "ps_supplycost"])
    best = best[["s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr", "s_address", "s_phone", "s_comment"]]
    ranked = best.sort_values(["s_acctbal", "n_name", "s_name", "p_partkey"], ascending=[False, True, True, True])
    return ranked.head(100, compute=False)


def q3(read):
    day, customers, orders, items = pd.Timestamp("1995-03-15"), read("customer"), read("orders"), read("lineitem")
    buyers = customers[customers.c_mktsegment == "BUILDING"]
    placed = orders[orders.o_orderdate < day].merge(buyers, left_on="o_custkey", right_on="c_custkey")
    rows = items[items.l_shipdate > day].merge(placed, left_on="l_orderkey", right_on="o_orderkey")
    rows = rows.assign(revenue=rows.l_extendedprice * (1 - rows.l_discount))
    totals = rows.groupby(["l_orderkey", "o_orderdate", "o_shippriority"]).revenue.sum().reset_index()
    return totals.nlargest(10, "revenue")[["l_orderkey", "revenue", "o_orderdate", "o_shippriority"]]


def q4(read):
    orders, items = read("orders"), read("lineitem")
    quarter = orders[orders["o_orderdate"].between(datetime(1993, 7, 1), datetime(1993, 10, 1), inclusive="left")]
    late = items[items["l_commitdate"] < items["l_receiptdate"]]
    delayed = quarter.merge(late, how="leftsemi", left_on="o_orderkey", right_on="l_orderkey")
    counts = delayed.groupby("o_orderpriority").size().to_frame("order_count")
    return counts.reset_index().sort_values("o_orderpriority")


def q5(read):
    df = dd.merge(read("region"), read("nation"), left_on="r_regionkey", right_on="n_regionkey")
    df = dd.merge(df, read("customer"), left_on="n_nationkey", right_on="c_nationkey")
    df = dd.merge(df, read("orders"), left_on="c_custkey", right_on="o_custkey")
    df = dd.merge(df, read("lineitem"), left_on="o_orderkey", right_on="l_orderkey")
    df = dd.merge(df, read("supplier"), left_on=["l_suppkey", "n_nationkey"], right_on=["s_suppkey", "s_nationkey"])
    in_1994 = (df["o_orderdate"] >= datetime(1994, 1, 1)) & (df["o_orderdate"] < datetime(1995, 1, 1))
    df = df[(df["r_name"] == "ASIA") & in_1994]
    df["revenue"] = df["l_extendedprice"] * (1.0 - df["l_discount"])
    return df.groupby("n_name")["revenue"].sum().reset_index().sort_values("revenue", ascending=False)


def q6(read):
    items = read("lineitem")
    items = items[(items.l_shipdate.dt.year == 1994) & items.l_discount.between(0.05, 0.07) & (items.l_quantity < 24)]
    return (items.l_extendedprice * items.l_discount).sum()


def q7(read):
    nation, items = read("nation"), read("lineitem")
    items = items[items.l_shipdate.between(pd.Timestamp("1995-01-01"), pd.Timestamp("1996-12-31"))]
    items = items.assign(l_year=items.l_shipdate.dt.year, revenue=items.l_extendedprice * (1 - items.l_discount))

    def shipped(origin, destination):
        sellers = read("supplier").merge(nation[nation.n_name == origin], left_on="s_nationkey", right_on="n_nationkey")
        buyers = read("customer").merge(
            nation[nation.n_name == destination], left_on="c_nationkey", right_on="n_nationkey"
        )
        sellers = sellers[["s_suppkey", "n_name"]].rename(columns={"n_name": "supp_nation"})
        buyers = buyers[["c_custkey", "n_name"]].rename(columns={"n_name": "cust_nation"})
        orders = read("orders").merge(buyers, left_on="o_custkey", right_on="c_custkey")
        sold = items.merge(sellers, left_on="l_suppkey", right_on="s_suppkey")
        return sold.merge(orders, left_on="l_orderkey", right_on="o_orderkey")

    keys = ["supp_nation", "cust_nation", "l_year"]
    both_ways = dd.concat([shipped("FRANCE", "GERMANY"), shipped("GERMANY", "FRANCE")])
    return both_ways.groupby(keys).agg({"revenue": "sum"}).reset_index().sort_values(keys)


def q8(read):
    part, orders, nation, region = read("part"), read("orders"), read("nation"), read("region")
    orders = orders[(orders["o_orderdate"] >= "1995-01-01") & (orders["o_orderdate"] <= "1996-12-31")]
    df = (
        part[part["p_type"] == "ECONOMY ANODIZED STEEL"]
        .merge(read("lineitem"), left_on="p_partkey", right_on="l_partkey")
        .merge(read("supplier"), left_on="l_suppkey", right_on="s_suppkey")
        .merge(orders, left_on="l_orderkey", right_on="o_orderkey")
        .merge(read("customer"), left_on="o_custkey", right_on="c_custkey")
        .merge(nation, left_on="c_nationkey", right_on="n_nationkey")
        .merge(region[region["r_name"] == "AMERICA"], left_on="n_regionkey", right_on="r_regionkey")
        .merge(nation, left_on="s_nationkey", right_on="n_nationkey", suffixes=("_buyer", "_seller"))
    )
    df["o_year"] = df["o_orderdate"].dt.year
    df["volume"] = df["l_extendedprice"] * (1 - df["l_discount"])
    df["brazil"] = df["volume"].where(df["n_name_seller"] == "BRAZIL", 0)
    years = df.groupby("o_year")[["volume", "brazil"]].sum().reset_index()
    years["mkt_share"] = years["brazil"] / years["volume"]
    return years.drop(columns=["volume", "brazil"]).sort_values("o_year")


def q9(read):
    part = read("part")
    return (
        part[part.p_name.str.contains("green")]
        .merge(read("partsupp"), left_on="p_partkey", right_on="ps_partkey")
        .merge(read("supplier"), left_on="ps_suppkey", right_on="s_suppkey")
        .merge(read("nation"), left_on="s_nationkey", right_on="n_nationkey")
        .merge(read("lineitem"), left_on=["ps_partkey", "ps_suppkey"], right_on=["l_partkey", "l_suppkey"])
        .merge(read("orders"), left_on="l_orderkey", right_on="o_orderkey")
        .assign(
            o_year=lambda df: df.o_orderdate.dt.year,
            sum_profit=lambda df: df.l_extendedprice * (1 - df.l_discount) - df.ps_supplycost * df.l_quantity,
        )
        .rename(columns={"n_name": "nation"})
        .groupby(["nation", "o_year"])
        .sum_profit.sum()
        .round(2)
        .reset_index()
        .sort_values(["nation", "o_year"], ascending=[True, False])
    )


def q10(read):
    orders, items = read("orders"), read("lineitem")
    start = pd.Timestamp("1993-10-01")
    orders = orders.loc[(orders.o_orderdate >= start) & (orders.o_orderdate < start + pd.DateOffset(months=3))]
    returned = dd.merge(items.query("l_returnflag == 'R'"), orders, left_on="l_orderkey", right_on="o_orderkey")
    returned = dd.merge(returned, read("customer"), left_on="o_custkey", right_on="c_custkey")
    returned = dd.merge(returned, read("nation"), left_on="c_nationkey", right_on="n_nationkey")
    returned["revenue"] = returned.l_extendedprice * (1 - returned.l_discount)
    details = ["c_acctbal", "n_name", "c_address", "c_phone", "c_comment"]
    lost = returned.groupby(["c_custkey", "c_name", *details]).revenue.sum().reset_index()
    lost = lost[["c_custkey", "c_name", "revenue", *details]]
    return lost.sort_values("revenue", ascending=False).head(20, compute=False)


def q11(read):
    stock = read("partsupp").merge(read("supplier"), left_on="ps_suppkey", right_on="s_suppkey")
    stock = stock.merge(read("nation"), left_on="s_nationkey", right_on="n_nationkey")
    stock = stock[stock["n_name"] == "GERMANY"]
    stock["value"] = stock["ps_supplycost"] * stock["ps_availqty"]
    by_part = stock.groupby("ps_partkey")["value"].sum()
    important = by_part[by_part > stock["value"].sum() * 0.0001]
    return important.to_frame().reset_index().sort_values("value", ascending=False)


def q12(read):
    items = read("lineitem")
    is_late = (items.l_shipdate < items.l_commitdate) & (items.l_commitdate < items.l_receiptdate)
    in_1994 = (items.l_receiptdate >= pd.Timestamp("1994")) & (items.l_receiptdate < pd.Timestamp("1995"))
    chosen = items[items.l_shipmode.isin(["MAIL", "SHIP"]) & is_late & in_1994]
    rows = chosen.merge(read("orders"), left_on="l_orderkey", right_on="o_orderkey")
    is_high = rows.o_orderpriority.isin(["1-URGENT", "2-HIGH"])
    rows = rows.assign(high_line_count=is_high.astype(int), low_line_count=(~is_high).astype(int))
    counts = rows.groupby("l_shipmode")[["high_line_count", "low_line_count"]].sum()
    return counts.reset_index().sort_values("l_shipmode")


def q13(read):
    orders = read("orders")
    orders = orders[~orders["o_comment"].str.contains("special.*requests")]
    placed = orders.groupby("o_custkey")["o_orderkey"].count().reset_index()
    placed.columns = ["c_custkey", "c_count"]
    customers = read("customer").merge(placed, on="c_custkey", how="left")
    customers["c_count"] = customers["c_count"].fillna(0).astype("int64")
    spread = customers.groupby("c_count").size().reset_index()
    spread.columns = ["c_count", "custdist"]
    return spread.sort_values(["custdist", "c_count"], ascending=False)


def q14(read):
    items = read("lineitem")
    month = items[(items.l_shipdate >= datetime(1995, 9, 1)) & (items.l_shipdate < datetime(1995, 10, 1))]
    rows = month.merge(read("part"), left_on="l_partkey", right_on="p_partkey")
    revenue = rows.l_extendedprice * (1 - rows.l_discount)
    return 100 * revenue.where(rows.p_type.str.startswith("PROMO"), 0).sum() / revenue.sum()


def q15(read):
    items = read("lineitem")
    items = items[(items.l_shipdate >= pd.Timestamp(1996, 1, 1)) & (items.l_shipdate < pd.Timestamp(1996, 4, 1))]
    items["revenue"] = items.l_extendedprice * (1 - items.l_discount)
    totals = items.groupby("l_suppkey").revenue.sum().to_frame("total_revenue")
    sellers = read("supplier").merge(totals, left_on="s_suppkey", right_index=True)
    top = sellers[sellers.total_revenue == sellers.total_revenue.max()]
    return top[["s_suppkey", "s_name", "s_address", "s_phone", "total_revenue"]].sort_values("s_suppkey")


def q16(read):
    part, supplier = read("part"), read("supplier")
    part = part[
        (part["p_brand"] != "Brand#45")
        & ~part["p_type"].str.startswith("MEDIUM POLISHED")
        & part["p_size"].isin([49, 14, 23, 45, 19, 3, 36, 9])
    ]
    criticized = supplier[supplier["s_comment"].str.contains("Customer.*Complaints", regex=True)][["s_suppkey"]]
    offers = read("partsupp").merge(criticized, how="left", left_on="ps_suppkey", right_on="s_suppkey")
    offers = offers[offers["s_suppkey"].isna()].merge(part, left_on="ps_partkey", right_on="p_partkey")
    keys = ["p_brand", "p_type", "p_size"]
    counts = offers.groupby(keys)["ps_suppkey"].nunique().rename("supplier_cnt").reset_index()
    return counts.sort_values(["supplier_cnt", *keys], ascending=[False, True, True, True])


def q17(read):
    part = read("part")
    boxes = part[(part.p_brand == "Brand#23") & (part.p_container == "MED BOX")]
    items = dd.merge(read("lineitem"), boxes, left_on="l_partkey", right_on="p_partkey")
    usual = items.groupby("l_partkey").agg({"l_quantity": "mean"}).reset_index()
    items = dd.merge(items, usual, on="l_partkey", suffixes=("", "_mean"))
    small = items[items.l_quantity < 0.2 * items.l_quantity_mean]
    return (small[["l_extendedprice"]].sum() / 7).round(2).to_frame("avg_yearly")


def q18(read):
    items = read("lineitem")
    sizes = items.groupby("l_orderkey").l_quantity.sum().reset_index()
    large = read("orders").merge(
        sizes[sizes.l_quantity > 300], how="leftsemi", left_on="o_orderkey", right_on="l_orderkey"
    )
    rows = large.merge(items, left_on="o_orderkey", right_on="l_orderkey")
    rows = rows.merge(read("customer"), left_on="o_custkey", right_on="c_custkey")
    totals = rows.groupby(["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice"]).l_quantity.sum()
    ranked = totals.reset_index().sort_values(["o_totalprice", "o_orderdate"], ascending=[False, True])
    return ranked.head(100, compute=False)


def q19(read):
    df = read("lineitem").merge(read("part"), left_on="l_partkey", right_on="p_partkey")

    def matches(brand, containers, least, largest):
        is_kind = (df["p_brand"] == brand) & df["p_container"].isin(containers)
        return is_kind & df["l_quantity"].between(least, least + 10) & df["p_size"].between(1, largest)

    by_air = df["l_shipmode"].isin(["AIR", "AIR REG"]) & (df["l_shipinstruct"] == "DELIVER IN PERSON")
    small = matches("Brand#12", ["SM CASE", "SM BOX", "SM PACK", "SM PKG"], 1, 5)
    medium = matches("Brand#23", ["MED BAG", "MED BOX", "MED PKG", "MED PACK"], 10, 10)
    large = matches("Brand#34", ["LG CASE", "LG BOX", "LG PACK", "LG PKG"], 20, 15)
    chosen = df[by_air & (small | medium | large)]
    return (chosen["l_extendedprice"] * (1 - chosen["l_discount"])).sum()


def q20(read):
    items, part, nation = read("lineitem"), read("part"), read("nation")
    items = items[(items.l_shipdate >= datetime(1994, 1, 1)) & (items.l_shipdate < datetime(1995, 1, 1))]
    shipped = items.groupby(["l_partkey", "l_suppkey"]).l_quantity.sum().reset_index()
    shipped.columns = ["ps_partkey", "ps_suppkey", "shipped"]
    forest = part[part.p_name.str.startswith("forest")]
    stock = read("partsupp").merge(forest, how="leftsemi", left_on="ps_partkey", right_on="p_partkey").merge(shipped)
    overstocked = stock[stock.ps_availqty > 0.5 * stock.shipped][["ps_suppkey"]].drop_duplicates()
    canadian = read("supplier").merge(nation[nation.n_name == "CANADA"], left_on="s_nationkey", right_on="n_nationkey")
    found = canadian.merge(overstocked, left_on="s_suppkey", right_on="ps_suppkey")
    return found[["s_name", "s_address"]].sort_values("s_name")


def q21(read):
    items, orders, nation = read("lineitem"), read("orders"), read("nation")
    late = items[items["l_receiptdate"] > items["l_commitdate"]]

    def suppliers_per_order(rows, name):
        pairs = rows[["l_orderkey", "l_suppkey"]].drop_duplicates()
        return pairs.groupby("l_orderkey").size().to_frame(name).reset_index()

    saudi = nation[nation["n_name"] == "SAUDI ARABIA"]
    sellers = read("supplier").merge(saudi, left_on="s_nationkey", right_on="n_nationkey")
    df = late.merge(sellers, left_on="l_suppkey", right_on="s_suppkey")
    df = df.merge(orders[orders["o_orderstatus"] == "F"], left_on="l_orderkey", right_on="o_orderkey")
    df = df.merge(suppliers_per_order(items, "suppliers"), on="l_orderkey")
    df = df.merge(suppliers_per_order(late, "late_suppliers"), on="l_orderkey")
    to_blame = df[(df["suppliers"] > 1) & (df["late_suppliers"] == 1)]
    waits = to_blame["s_name"].value_counts().to_frame("numwait").reset_index()
    return waits.sort_values(["numwait", "s_name"], ascending=[False, True]).head(100, compute=False)


def q22(read):
    customers = read("customer")
    customers["cntrycode"] = customers.c_phone.str[:2]
    customers = customers[customers.cntrycode.isin(["13", "31", "23", "29", "30", "18", "17"])]
    rich = customers[customers.c_acctbal > customers.c_acctbal[customers.c_acctbal > 0].mean()]
    buyers = read("orders")[["o_custkey"]].drop_duplicates()
    rich = rich.merge(buyers, how="left", left_on="c_custkey", right_on="o_custkey", indicator=True)
    idle = rich[rich["_merge"] == "left_only"]
    summary = idle.groupby("cntrycode").c_acctbal.agg(["size", "sum"]).reset_index()
    summary.columns = ["cntrycode", "numcust", "totacctbal"]
    return summary.sort_values("cntrycode")


TPCH_PROGRAMS = {f"q{number}": globals()[f"q{number}"] for number in range(1, 23)}
