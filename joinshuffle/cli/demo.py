"""The command `joinshuffle demo` runs one join under each strategy that a hint can request."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.api.session import connect
from joinshuffle.strategies import REQUESTABLE

_ORDERS, _CUSTOMERS, _FILES = 4_000_000, 200_000, 4
_QUERY = """SELECT region, COUNT(*) AS orders, SUM(cents) AS cents
FROM orders JOIN [{}] customers USING (customer_id)
GROUP BY region ORDER BY region"""


def run_demo() -> None:
    with tempfile.TemporaryDirectory() as scratch, connect() as session:
        for name, folder in _write_tables(Path(scratch)).items():
            session.register(name, folder)
        print(f"{_ORDERS:,} orders and {_CUSTOMERS:,} customers. The first run compiles the kernels.")
        summary = [f"{'strategy':<10}{'seconds':>9}{'rows moved':>13}"]
        for strategy in REQUESTABLE:
            frame = session.sql(_QUERY.format(strategy))
            print(f"\n{_QUERY.format(strategy)}\n\n{frame.explain()}\n\n{frame.to_pandas().to_string(index=False)}")
            profile = frame.analyze().to_dict()
            moved = sum(exchange["rows"] for exchange in profile["exchanges"])
            summary.append(f"{strategy:<10}{profile['seconds']:>9.2f}{moved:>13,}")
        print("", *summary, sep="\n")


def _write_tables(root: Path) -> dict[str, Path]:
    rng = np.random.default_rng(0)
    count = _ORDERS // _FILES
    (root / "orders").mkdir()
    for part in range(_FILES):
        orders = {"customer_id": rng.integers(0, _CUSTOMERS, count), "cents": rng.integers(100, 50_000, count)}
        pq.write_table(pa.table(orders), root / "orders" / f"{part}.parquet")
    regions = rng.choice(["east", "north", "south", "west"], _CUSTOMERS)
    pq.write_table(pa.table({"customer_id": np.arange(_CUSTOMERS), "region": regions}), root / "customers.parquet")
    return {"orders": root / "orders", "customers": root / "customers.parquet"}
