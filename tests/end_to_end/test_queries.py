"""SQL files and field cases, under every configuration."""

import re
from pathlib import Path

import pytest
from support import join_cases
from support.harness import check, register, shop

SHOP = shop()


def queries():
    """Each statement, named by its file and the line on which it ends."""
    for file in sorted((Path(__file__).parent / "queries").glob("*.sql")):
        text = re.sub(r"(?m)^--.*", "", file.read_text())
        for statement in re.finditer(r"(?ms)(\S.*?);$", text):
            line = text.count("\n", 0, statement.end()) + 1
            yield pytest.param(statement[1], id=f"{file.stem}:{line}")


@pytest.mark.parametrize("sql", list(queries()))
def test_query(session, partitions, sql):
    register(session, SHOP, partitions=partitions)
    check(session, SHOP, sql, ordered=bool(re.search(r"ORDER BY [^()]*$", sql)))


@pytest.mark.parametrize("strategy", ["shuffle", "broadcast", "gather"])
@pytest.mark.parametrize("case", join_cases.PLAIN, ids=lambda case: case["id"])
def test_field_case(session, strategy, case):
    session.set("planner.join_strategy", strategy)
    join_cases.run(session, case)
