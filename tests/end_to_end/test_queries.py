"""SQL files and field cases, under every configuration."""

import re
from pathlib import Path

import pytest
from support import join_cases
from support.harness import check, register, shop

SHOP = shop()


def queries():
    for file in sorted((Path(__file__).parent / "queries").glob("*.sql")):
        statements = re.sub(r"(?m)^--.*", "", file.read_text()).split(";\n")
        yield pytest.param([statement.strip() for statement in statements if statement.strip()], id=file.stem)


@pytest.mark.parametrize("statements", list(queries()))
def test_sql_file(session, partitions, statements):
    register(session, SHOP, partitions=partitions)
    for sql in statements:
        check(session, SHOP, sql, ordered=bool(re.search(r"ORDER BY [^()]*$", sql)))


@pytest.mark.parametrize("strategy", ["shuffle", "broadcast", "gather"])
@pytest.mark.parametrize("case", join_cases.PLAIN, ids=lambda case: case["id"])
def test_field_case(session, strategy, case):
    session.set("planner.join_strategy", strategy)
    join_cases.run(session, case)
