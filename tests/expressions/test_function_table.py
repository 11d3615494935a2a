"""What the table of functions promises beyond DuckDB's answers: its refusals, its flags and its reference page."""

import pickle
import re

import pyarrow as pa
import pytest
from support import ROOT
from support.expression_oracle import Table, Term

import joinshuffle as js
from joinshuffle.expressions import call, can_fail, literal, rejects_nulls, render, user_call
from joinshuffle.expressions.functions.function_table import PUBLIC_NAMES
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import BIGINT, DATE, MOMENTS, TEXT

NAME, COUNT, DAY = Column("name", TEXT), Column("n", BIGINT), Column("day", DATE)


def computed(name, *columns):
    """Over columns that are given as values and a type, in every encoding."""
    table = Table(rows=len(columns[0][0]))
    result = table.ours(Term(call(name, *(table.column(*column).expression for column in columns)), name))
    if isinstance(result, js.Error):
        raise result
    return result.to_pylist()


def test_the_reference_names_every_public_function():
    page = (ROOT / "docs" / "functions.md").read_text()
    assert set(re.findall(r"`([a-z_0-9]+)\(", page)) == PUBLIC_NAMES


def test_single_row():
    assert computed("single_row", (["a", None, "c"], TEXT), ([1, 0, None], BIGINT)) == ["a", None, "c"]
    assert computed("single_row", ([[1]], pa.large_list(BIGINT)), ([1], BIGINT)) == [[1]]
    with pytest.raises(js.Error, match="more than one row"):
        computed("single_row", ([None, "b"], TEXT), ([2, 1], BIGINT))
    assert can_fail(call("single_row", literal(None), literal(2)))


def test_squared_deviations():
    assert computed("squared_deviations", ([(2, 1.0, 0.5), None], MOMENTS)) == [0.5, None]


def test_users_never_meet_the_internal_functions():
    for name in ("single_row", "single_rows", "squared_deviations"):
        with pytest.raises(js.UnsupportedError, match=rf"{name.upper()} is not supported$"):
            user_call(name, COUNT, COUNT)
    assert render(call("single_row", NAME, COUNT)) == "name"


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: call("lenght", NAME), js.UnsupportedError, "did you mean LENGTH"),
        (lambda: call("random"), js.UnsupportedError, "RANDOM .* twice"),
        (lambda: call("current_date"), js.UnsupportedError, "CURRENT_DATE .* twice"),
        (lambda: call("substr", COUNT, COUNT), js.Error, r"CAST\(... AS VARCHAR\) on argument 1"),
        (lambda: call("round", COUNT, COUNT), js.UnsupportedError, "constant"),
        (lambda: call("regexp_matches", NAME, NAME), js.UnsupportedError, "pattern .* constant"),
        (lambda: call("regexp_matches", NAME, literal("a"), literal("g")), js.Error, "option 'g'"),
        (lambda: call("date_trunc", NAME, DAY), js.UnsupportedError, "unit .* constant"),
        (lambda: call("strftime", DAY, literal("%Z")), js.UnsupportedError, "%Z"),
        (lambda: call("strptime", NAME, literal("%Y %y")), js.UnsupportedError, "twice"),
        (lambda: computed("reverse", (["e\u0301"], TEXT)), js.UnsupportedError, "code points"),
        (lambda: computed("repeat", (["ab"], TEXT), ([2**62], BIGINT)), js.Error, "1 GiB"),
    ],
)
def test_refusals(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_flags_that_the_optimizer_relies_on():
    def rejects(expression):
        return rejects_nulls(call("=", expression, literal("a")), {NAME})

    assert rejects(call("upper", NAME))
    assert not any(rejects(call(name, NAME, literal("a"))) for name in ("concat", "greatest", "nvl"))
    assert not can_fail(call("substring", NAME, COUNT, COUNT)) and not can_fail(call("ln", COUNT))


def test_evaluation_leaves_nothing_of_its_own_in_a_pickle():
    table = Table()
    text = table.random(TEXT).expression
    expression = call("in", call("regexp_extract", text, literal("a+")), literal("a"), literal("b"))
    assert expression.columns
    before = pickle.dumps(expression)
    table.ours(Term(expression, ""))
    assert len(pickle.dumps(expression)) == len(before)
    assert pickle.loads(before) == expression
