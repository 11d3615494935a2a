"""Facts are aggregated before their joins where that pays, and the rows stay DuckDB's whatever the estimates missed."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.harness import check, register
from support.logical_plans import Planner

from joinshuffle.optimizer.rules import early_aggregates
from joinshuffle.plan.nodes import Aggregate, Phase

_RNG, _ROWS = np.random.default_rng(3), 4000


def _holes(values, kind=None):
    return pa.array(values, kind, mask=_RNG.random(len(values)) < 0.08)


# A few keys of each dimension repeat, and a few match nothing.
_IDS = np.array([*range(2, 62), 5, 5, 9])
TABLES = {
    "facts": pa.table(
        {
            "shop": _holes(_RNG.integers(0, 60, _ROWS)),
            "kind": _holes(_RNG.integers(0, 4, _ROWS)),
            "n": _holes(_RNG.integers(-9, 9, _ROWS)),
            "x": _holes(_RNG.choice([0.0, -0.0, 1.5], _ROWS)),
            "price": _holes([Decimal(int(n)) / 100 for n in _RNG.integers(0, 999, _ROWS)], pa.decimal128(7, 2)),
            "digits": _RNG.integers(0, 9, _ROWS).astype(str),
        }
    ),
    "shops": pa.table({"id": _IDS, "town": _holes((_IDS % 7).astype(str)), "size": _IDS % 5, "open": _IDS > 55}),
    "kinds": pa.table({"id": range(4), "label": list("abca")}),
}
PLANNER = Planner(TABLES)
JOINED = "facts JOIN shops ON shop = shops.id"


@pytest.fixture(autouse=True)
def few_rows_will_do(monkeypatch):
    monkeypatch.setattr(early_aggregates, "_FEWEST_ROWS", 1000)


@pytest.mark.parametrize(
    ("sql", "early_keys"),
    [
        (f"SELECT town, COUNT(*), COUNT(n), SUM(n), AVG(price), MIN(digits) FROM {JOINED} GROUP BY 1", ["shop"]),
        (f"SELECT town, kind + size, STDDEV(x), SUM(price - 1) FROM {JOINED} GROUP BY ALL", ["shop", "kind"]),
        (f"SELECT DISTINCT town, kind FROM {JOINED}", ["shop", "kind"]),
        (f"SELECT town, COUNT(DISTINCT kind), COUNT(*) FROM {JOINED} GROUP BY 1", ["shop", "kind"]),
        (f"SELECT town, size, COUNT(*), SUM(n) FROM {JOINED} GROUP BY ROLLUP (town, size)", ["shop"]),
        (f"SELECT town, label, SUM(n) FROM {JOINED} JOIN kinds ON kind = kinds.id GROUP BY ALL", ["shop", "kind"]),
        ("SELECT town, COUNT(*), MAX(n) FROM facts LEFT JOIN shops ON shop = id GROUP BY 1", ["shop"]),
        ("SELECT town, COUNT(*) FROM facts LEFT JOIN shops ON shop = id AND kind < size GROUP BY 1", ["shop", "kind"]),
        ("SELECT town, COUNT(*), COUNT(n) FROM shops LEFT JOIN facts ON shop = id GROUP BY 1", None),
        ("SELECT town, COUNT(*) FROM shops FULL JOIN facts ON shop = id GROUP BY 1", None),
        ("SELECT town, COUNT(*) FROM facts JOIN [broadcast] shops ON shop = id GROUP BY 1", None),
        (f"SELECT town, SUM(n * size) FROM {JOINED} GROUP BY 1", None),
        (f"SELECT town, SUM(CAST(digits AS INTEGER)) FROM {JOINED} GROUP BY 1", None),
        (f"SELECT town, CAST(x AS VARCHAR), SUM(n) FROM {JOINED} GROUP BY ALL", None),
        (f"SELECT town, SUM(n) FROM {JOINED} WHERE open GROUP BY 1", None),
        (f"SELECT size, SUM(n) FROM {JOINED} GROUP BY 1", None),
    ],
)
def test_where_facts_are_aggregated_first(session, sql, early_keys):
    early = [node for node in PLANNER.nodes(sql, Aggregate) if node.phase is Phase.LOCAL]
    assert [[key.name for key in node.keys] for node in early] == ([early_keys] if early_keys else [])
    register(session, TABLES, partitions=3)
    check(session, TABLES, sql)
    if early_keys:
        assert "| before the join, so that text is fetched for about " in session.sql(sql).explain().details()
        session.set("planner.join_strategy", "shuffle")
        session.set("exec.max_hash_table_size", 50)
        check(session, TABLES, sql)
