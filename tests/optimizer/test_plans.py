"""Golden plans: each file in plans/ is a query, a blank line and its explanation. `--update-plans` rewrites them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support.harness import register

import joinshuffle as js
from joinshuffle.optimizer.physical.verifier import verify
from joinshuffle.plan.nodes import Exchange


@pytest.fixture(scope="module")
def warehouse():
    def cycle(count, values):
        return np.arange(count) % values

    return {
        "sales": pa.table(
            {"order_id": cycle(4_000_000, 2_000_000), "shop": cycle(4_000_000, 900), "n": cycle(4_000_000, 7)}
        ),
        "orders": pa.table({"id": np.arange(2_000_000), "year": 2000 + cycle(2_000_000, 20)}),
        "shops": pa.table({"id": np.arange(900), "city": cycle(900, 30)}),
        "cities": pa.table({"id": np.arange(30), "name": [f"city {n}" for n in range(30)]}),
    }


@pytest.mark.parametrize("file", sorted((Path(__file__).parent / "plans").glob("*.txt")), ids=lambda file: file.stem)
def test_golden_plan(session, warehouse, file, request):
    register(session, warehouse)
    session.set("planner.broadcast_limit", "4MiB")
    sql = file.read_text().split("\n\n")[0].strip()
    text = f"{sql}\n\n{session.sql(sql).explain()}\n"
    if request.config.getoption("--update-plans"):
        file.write_text(text)
    assert text == file.read_text()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n FROM sales JOIN [shuffle] orders ON order_id = id",
        "SELECT n FROM sales JOIN [broadcast] shops ON shop = id",
        "SELECT shop, COUNT(*) FROM sales GROUP BY 1",
        "SELECT n FROM sales LIMIT 3",
    ],
)
def test_verifier_refuses_a_plan_that_lacks_its_exchanges(session, warehouse, sql):
    def stripped(node):
        return stripped(node.child) if isinstance(node, Exchange) else node.map_children(stripped)

    register(session, warehouse)
    query = session.sql(sql).explain()._query
    with pytest.raises(js.Error, match="invalid plan"):
        verify(replace(query, plan=stripped(query.plan)))
