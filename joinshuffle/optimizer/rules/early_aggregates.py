"""Aggregate facts before they meet their dimensions, so that text is fetched and hashed for each group, not each row.

    sum(f.v) by d.name over join(f.k = d.k)    ->    sum(s) by d.name over join(sum(f.v) as s by f.k, d)

The rows of one early group agree in all that the joins and the keys read, so they would have had the same matches.
The early aggregate is a local one. It needs no exchange, never spills, and gives up if it does not reduce the rows.

It passes only joins that are expected to keep their rows as they are. One that drops rows should go first, and one
that multiplies them should show that in the profile. A hinted join keeps the sides that it was written with.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

import pyarrow as pa

from joinshuffle.expressions import can_fail
from joinshuffle.expressions.aggregates.aggregate_table import measure_function
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.estimates.join_rows import distinct_among
from joinshuffle.plan import types
from joinshuffle.plan.expressions import Column, Expr, columns_of
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Join, Measure, Phase, Project, Query

_FEWEST_ROWS = 500_000
_LEAST_REDUCTION = 2.5
_LEAST_KEPT, _MOST_KEPT = 0.5, 1.2  # a join's rows, over those of its facts
_CHEAP_GROUPS = 100_000  # A larger table misses the processor's cache, which pays only if it spares several texts.
_SMALL_STATES = frozenset(("count", "sum", "min", "max", "moments", "comoments"))
_MOST_SUMMED_DIGITS = 26  # A sum of rows that a join will drop must not overflow.
_KEEPS_LEFT, _KEEPS_RIGHT = (JoinKind.INNER, JoinKind.LEFT), (JoinKind.INNER, JoinKind.RIGHT)


def aggregate_early(query: Query) -> Node:
    estimator = Estimator()

    def rewrite(node: Node) -> Node:
        node = node.map_children(rewrite)
        return (isinstance(node, Aggregate) and _in_two_steps(node, estimator)) or node

    return rewrite(query.plan)


def _in_two_steps(node: Aggregate, estimator: Estimator) -> Node | None:
    below = node.child.child if isinstance(node.child, Project) else node.child
    if not isinstance(below, Join) or not node.keys or not all(map(_can_be_early, node.measures)):
        return None
    values: dict[Column, Expr] = dict(node.child.items) if isinstance(node.child, Project) else {}
    keys = {key: values.get(key, key) for key in node.keys}
    arguments = {column: values.get(column, column) for measure in node.measures for column in measure.arguments}
    if any(map(can_fail, arguments.values())):
        return None
    twins = {column: column.twin() for column in arguments}
    parts = tuple(Measure.of(m.column.twin(), m.function, tuple(twins[c] for c in m.arguments)) for m in node.measures)
    early = _Early({twins[c]: value for c, value in arguments.items()}, parts, columns_of(keys.values()), estimator)
    if (joined := early.under(below, early.grouped)) is None:
        return None
    totals = tuple(
        Measure(whole.column, measure_function(whole.function).merged_by, part.column)
        for whole, part in zip(node.measures, parts, strict=True)
    )
    items = (*keys.items(), *((part.column, part.column) for part in parts))
    return replace(node, child=Project(joined, items), measures=totals)


def _can_be_early(measure: Measure) -> bool:
    is_wide = any(pa.types.is_decimal(c.type) and c.type.precision > _MOST_SUMMED_DIGITS for c in measure.arguments)
    return measure.function in _SMALL_STATES and not (is_wide and measure.function == "sum")


@dataclass(frozen=True)
class _Early:
    arguments: Mapping[Column, Expr]
    measures: tuple[Measure, ...]
    grouped: Set[Column]  # what the final keys are computed from
    estimator: Estimator

    def under(self, join: Node, needed: Set[Column]) -> Node | None:
        """Returns the join with the early aggregate as far under it as pays. Later nodes read the `needed` columns."""
        while isinstance(join, Project) and all(column == value for column, value in join.items):
            join = join.child
        if not isinstance(join, Join) or join.hints:
            return None
        estimate, needed = self.estimator.of, needed | join.reads
        facts = max(join.children, key=lambda side: estimate(side).rows)
        if (
            join.kind not in (_KEEPS_LEFT if facts is join.left else _KEEPS_RIGHT)
            or estimate(facts).rows < _FEWEST_ROWS
            or not columns_of(self.arguments.values()) <= facts.column_set
            or not _LEAST_KEPT <= estimate(join).rows / estimate(facts).rows <= _MOST_KEPT
        ):
            return None
        reduced = self.under(facts, needed) or self._over(facts, tuple(c for c in facts.columns if c in needed))
        return reduced and join.map_children(lambda side: reduced if side is facts else side)

    def _over(self, facts: Node, keys: tuple[Column, ...]) -> Node | None:
        if not keys or not all(_is_exact(key.type) for key in keys):
            return None
        size = self.estimator.of(facts)
        groups = distinct_among([size.columns[key] for key in keys], size.rows)
        spared_texts = sum(types.is_bytes(column.type) for column in self.grouped if column not in keys)
        if groups * _LEAST_REDUCTION > size.rows or spared_texts < (1 if groups <= _CHEAP_GROUPS else 2):
            return None
        rows = Project(facts, (*((key, key) for key in keys), *self.arguments.items()))
        why = f"before the join, so that text is fetched for about {groups:,.0f} groups and not {size.rows:,.0f} rows"
        return Aggregate(rows, keys, self.measures, Phase.LOCAL, why=why)


def _is_exact(kind: pa.DataType) -> bool:
    """Tells whether equal values cannot be told apart, as 0.0 and -0.0 can, or one month and 30 days."""
    is_time = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    return bool(pa.types.is_integer(kind) or is_time or kind in (types.TEXT, types.BOOLEAN))
