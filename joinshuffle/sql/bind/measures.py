"""Plan the measures of a query block, with or without DISTINCT, reading the input once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from joinshuffle.expressions import call, cast, literal
from joinshuffle.plan.expressions import TRUE, Column, Expr
from joinshuffle.plan.nodes import Aggregate, Join, JoinKind, Measure, Node, Project, Values
from joinshuffle.plan.types import BIGINT, HUGEINT, INTEGER, MOMENTS
from joinshuffle.sql.decorrelate.domain import zero_if_missing
from joinshuffle.sql.decorrelate.projection import Projection


@dataclass(frozen=True)
class Computation:
    function: str  # count, sum, min, max or squared_deviations
    argument: Column | None
    distinct: bool = False


def only_where(condition: Expr, value: Expr | None, *, counted: bool) -> Expr:
    """An argument that aggregates skip where the condition does not hold. None counts rows."""
    if value is not None and not counted:
        return call("case", condition, value, literal(None, value.type))
    is_present = TRUE if value is None else call("not", call("is_null", value))
    return call("case", call("and", condition, is_present), TRUE)


def aggregated(child: Node, keys: tuple[Column, ...], wanted: Mapping[Column, Computation]) -> Node:
    """With DISTINCT, a first Aggregate has the arguments as further keys, and does the other measures in parts."""
    if not any(computation.distinct for computation in wanted.values()):
        return _aggregate(child, keys, wanted)
    child, wanted = _one_copy_per_argument(child, keys, wanted)
    parts: dict[Column, Computation] = {}
    totals: dict[Column, Computation] = {}
    results: dict[Column, Expr] = {column: column for column in (*keys, *wanted)}
    for column, computation in wanted.items():
        if computation.distinct:
            totals[column] = computation
            continue
        part = Column(column.name, column.type)
        parts[part] = computation
        if computation.function == "count":
            total = Column(column.name, HUGEINT)
            totals[total], results[column] = Computation("sum", part), zero_if_missing(cast(total, BIGINT))
        else:
            totals[column] = Computation(
                computation.function if computation.function in ("min", "max") else "sum", part
            )
    distinct = _aggregate(child, tuple(dict.fromkeys([*keys, *_distinct_arguments(wanted)])), parts)
    return _project(_aggregate(distinct, keys, totals), results)


def _distinct_arguments(wanted: Mapping[Column, Computation]) -> list[Column]:
    return list(dict.fromkeys(each.argument for each in wanted.values() if each.distinct and each.argument))


def _one_copy_per_argument(
    child: Node, keys: Sequence[Column], wanted: Mapping[Column, Computation]
) -> tuple[Node, Mapping[Column, Computation]]:
    """Repeat each row for each DISTINCT argument, with the others NULL. The plain measures see the last copy."""
    arguments = _distinct_arguments(wanted)
    # Deviations do not add up from parts, so they need a copy in which all rows of a group stay together.
    copies = len(arguments) + any(c.function == "squared_deviations" and not c.distinct for c in wanted.values())
    if copies == 1:
        return child, wanted
    tag = Column("copy", INTEGER)
    inputs, masked = Projection(keys), {}
    for column, each in wanted.items():
        number = arguments.index(each.argument) if each.distinct and each.argument else copies - 1
        counted = each.function == "count" and not each.distinct
        value = only_where(call("=", tag, literal(number)), each.argument, counted=counted)
        masked[column] = replace(each, argument=inputs.add(value, each.argument.name if each.argument else "*"))
    tags = Values(((tag, pa.array(range(copies), INTEGER)),), copies)
    return inputs.over(Join(JoinKind.INNER, child, tags, ())), masked


def _aggregate(child: Node, keys: tuple[Column, ...], wanted: Mapping[Column, Computation]) -> Node:
    measures = []
    results: dict[Column, Expr] = {column: column for column in (*keys, *wanted)}
    for column, computation in wanted.items():
        if computation.function == "squared_deviations":
            moments = Column(column.name, MOMENTS)
            measures.append(Measure(moments, "moments", computation.argument))
            results[column] = call("squared_deviations", moments)
        else:
            measures.append(Measure(column, computation.function, computation.argument))
    return _project(Aggregate(child, keys, tuple(measures)), results)


def _project(child: Node, items: Mapping[Column, Expr]) -> Node:
    return child if all(column == value for column, value in items.items()) else Project(child, tuple(items.items()))
