"""A node that is defined outside the package is planned rightly by what it declares, or else is refused."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pytest
from support.harness import assert_same_rows, duck, rows
from support.toy_node import GroupSize

import joinshuffle as js
from joinshuffle.execution.driver.collect import collect
from joinshuffle.execution.driver.transport import _most_rows
from joinshuffle.execution.worker import pipeline
from joinshuffle.explain import shape
from joinshuffle.expressions import call
from joinshuffle.optimizer import RULES, optimize
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.optimizer.physical.distribute import distribute
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.optimizer.physical.verifier import verify
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Nary, Unary
from joinshuffle.plan.nodes import Exchange, Filter, Join, Query, Values
from joinshuffle.plan.resources import Cluster
from joinshuffle.plan.types import BIGINT
from joinshuffle.plan.variation import varies
from joinshuffle.settings import Settings
from joinshuffle.sources import open_table
from joinshuffle.sql import View
from joinshuffle.sql.bind.binder import bind
from joinshuffle.sql.decorrelate.correlation import parameters_in
from joinshuffle.sql.parse.parser import parse


def _table(count):
    rng = np.random.default_rng(count)
    return pa.table({name: pa.array(rng.integers(0, 12, count), mask=rng.random(count) < 0.1) for name in "kxy"})


TABLES = {"a": _table(400), "b": _table(30)}
SIZING = Sizing(Cluster.of({"one": 2, "two": 2}, 2 << 30), Settings())
PLAIN, OUTER = "SELECT k, x, y FROM a", "SELECT b.k, b.x, a.y FROM a LEFT JOIN b ON a.x = b.y AND b.k > 5"


def bound(text, source=PLAIN):
    """In `text`, the view `sized` has the rows of `source` and the size `n` of each one's group."""

    def sized():
        inner = bind(parse(source), resolve, TABLES)
        size = Column("n", BIGINT)
        return Query(GroupSize(inner.plan, dict(inner.outputs)["k"], size), (*inner.outputs, ("n", size)))

    def resolve(name):
        return name, View(sized) if name == "sized" else open_table(TABLES[name], partitions=3)

    return bind(parse(text), resolve, TABLES)


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("SELECT y, n FROM sized WHERE x > 5 AND k < 9 AND n > 30", PLAIN),
        ("SELECT s.n FROM sized s JOIN b ON s.x = b.x WHERE b.x < 4", PLAIN),
        ("SELECT k, SUM(n)::BIGINT FROM sized GROUP BY k", PLAIN),
        ("SELECT y, n FROM sized WHERE x > 3", "SELECT a.k, b.x, a.y FROM a LEFT JOIN b ON a.x = b.y AND b.k > 5"),
        ("SELECT y, n FROM sized WHERE k > 7", OUTER),
        ("WITH w AS (SELECT * FROM sized) SELECT k, n FROM w WHERE x = 1 UNION ALL SELECT y, n FROM w", PLAIN),
        ("SELECT n FROM sized s WHERE y > (SELECT COUNT(*) FROM b WHERE b.x < s.x)", PLAIN),
        ("SELECT COUNT(*) FROM sized", f"{PLAIN} WHERE FALSE"),
    ],
)
def test_a_declared_node_gives_the_right_rows(session, monkeypatch, text, source):
    label = shape._label
    monkeypatch.setattr(shape, "_label", lambda node: "GroupSize" if isinstance(node, GroupSize) else label(node))
    session.set("exec.shuffle_partitions", 3)
    query = bound(text, source)
    got, _ = session._engine.run(query, lambda run: collect(run, query))
    oracle = duck(TABLES)
    oracle.sql(f"CREATE VIEW sized AS SELECT *, COUNT(*) OVER (PARTITION BY k) AS n FROM ({source})")
    assert_same_rows(rows(got), rows(oracle.sql(text).to_arrow_table()), False, note=text)


def _only(plan, kind):
    (found,) = [node for node in plan.walk() if isinstance(node, kind)]
    return found


def test_the_rules_use_what_a_node_declares():
    below = _only(optimize(bound("SELECT n FROM sized WHERE x > 5 AND k < 9")).plan, GroupSize).child
    assert [column.name for column in _only(below, Filter).reads] == ["k"]
    assert [column.name for column in below.columns] == ["k", "x"]
    assert _only(optimize(bound("SELECT n FROM sized WHERE k > 7", OUTER)).plan, Join).kind is JoinKind.INNER
    assert isinstance(optimize(bound("SELECT n FROM sized", f"{PLAIN} WHERE FALSE")).plan, Values)


def test_the_verifier_refuses_a_node_whose_groups_are_not_whole():
    planned = distribute(optimize(bound("SELECT n FROM sized")), SIZING, Estimator())
    node = _only(planned.plan, GroupSize)
    assert isinstance(node.child, Exchange)
    with pytest.raises(js.Error, match="GroupSize lacks rows"):
        verify(Query(replace(node, child=node.child.child), ()))


@dataclass(frozen=True, eq=False)
class Undeclared(Unary):
    pass


@dataclass(frozen=True, eq=False)
class UndeclaredPair(Nary):
    @property
    def columns(self):
        return self.inputs[0].columns


def _undeclared(kind):
    first, second = bound(PLAIN), bound(PLAIN)
    node = Undeclared(first.plan) if kind is Undeclared else UndeclaredPair((first.plan, second.plan))
    return replace(first, plan=node)


PASSES = {
    "optimize": optimize,
    "distribute": lambda query: distribute(query, SIZING, Estimator()),
    "verify": verify,
    "copy": lambda query: fresh_copy(query.plan),
    "varies": lambda query: varies(query.plan),
    "distribution": lambda query: Distributions().of(query.plan),
    "parameters": lambda query: parameters_in(query.plan),
    "most rows": lambda query: _most_rows(query.plan),
    "label": lambda query: shape.shape_lines(query.plan),
    "run": lambda query: pipeline._run(query.plan, frozenset(), None),
}


@pytest.mark.parametrize("kind", [Undeclared, UndeclaredPair])
@pytest.mark.parametrize("name", PASSES)
def test_a_pass_refuses_a_node_that_declares_nothing(name, kind):
    with pytest.raises(TypeError, match=f"no rule to .* {kind.__name__} node"):
        PASSES[name](_undeclared(kind))


@pytest.mark.parametrize("kind", [Undeclared, UndeclaredPair])
@pytest.mark.parametrize("rule", dict.fromkeys(RULES), ids=lambda rule: rule.__name__)
def test_no_rule_moves_a_filter_through_a_node_that_declares_nothing(rule, kind):
    query = _undeclared(kind)
    query = replace(query, plan=Filter(query.plan, (call("is_null", query.outputs[0][1]),)))
    try:
        outcome = [type(node).__name__ for node in rule(query).walk()][:2]
    except TypeError as refusal:
        outcome = "refused" if f"{kind.__name__} node" in str(refusal) else refusal
    assert outcome in (["Filter", kind.__name__], "refused")
