import itertools
import random

import numpy as np
import pyarrow as pa
import pytest
from support.logical_plans import Planner

from joinshuffle.optimizer.join_order.enumeration import _connected_parts, _joinable_pairs


@pytest.fixture(scope="module")
def planner():
    sales = np.arange(600_000)
    return Planner(
        {
            "sales": pa.table({"item": sales % 20_000, "shop": sales % 499, "n": sales % 7}),
            "items": pa.table({"id": np.arange(20_000), "brand": np.arange(20_000) % 200}),
            "shops": pa.table({"id": np.arange(499), "city": np.arange(499) % 50}),
            "cities": pa.table({"id": np.arange(50), "coast": np.arange(50) % 5}),
        }
    )


def test_the_largest_table_streams_past_small_builds_in_any_written_order(planner):
    where = "item = items.id AND shop = shops.id AND city = cities.id AND coast = 1 AND brand = 3"
    orders = itertools.permutations(planner.tables)
    trees = {planner.tree(f"SELECT n FROM {', '.join(names)} WHERE {where}") for names in orders}
    assert trees == {"((sales INNER items) INNER (shops INNER cities))"}


def test_a_semi_join_moves_to_the_table_that_it_thins(planner):
    sql = "SELECT n FROM sales JOIN shops ON shop = id WHERE city IN (SELECT id FROM cities WHERE coast = 1)"
    assert planner.tree(sql) == "(sales INNER (shops LEFT_SEMI cities))"


def test_an_aggregate_of_a_large_table_probes_a_small_build(planner):
    sql = """SELECT n FROM sales, items, (SELECT item, MAX(n) most FROM sales again GROUP BY 1) g
             WHERE sales.item = id AND g.item = id AND brand = 3 AND n < most"""
    assert "(again INNER " in planner.tree(sql)


@pytest.mark.parametrize("count", [12, 64])
def test_many_tables_join_without_a_cross_product(planner, count):
    rng = random.Random(count)
    names = [f"cities t{n}" for n in range(count)]
    where = " AND ".join(f"t{n}.id = t{rng.randrange(n)}.{rng.choice(['id', 'coast'])}" for n in range(1, count))
    trees = {planner.tree(f"SELECT 1 FROM {', '.join(rng.sample(names, count))} WHERE {where}") for _ in range(2)}
    assert len(trees) == 1 and "CROSS" not in trees.pop()


@pytest.mark.parametrize("seed", range(10))
def test_the_search_meets_each_joinable_pair_once(seed):
    rng, bits = random.Random(seed), [1 << n for n in range(6)]
    edges = [a | b for a, b in itertools.combinations(bits, 2) if rng.random() < 0.45]

    def graph(within):
        inside = [edge for edge in edges if not edge & ~within]
        return {bit: sum(edge - bit for edge in inside if edge & bit) for bit in bits if bit & within}

    connected = [mask for mask in range(1, 64) if list(_connected_parts(graph(mask))) == [mask]]
    expected = [(a, b) for a, b in itertools.combinations(connected, 2) if not a & b and a | b in connected]
    found = [tuple(sorted(pair)) for part in _connected_parts(graph(63)) for pair in _joinable_pairs(part, graph(63))]
    assert sorted(found) == expected
