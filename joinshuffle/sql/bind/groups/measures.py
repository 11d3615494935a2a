"""Plan the measures of a query block, with or without DISTINCT, reading the input once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from joinshuffle.expressions import call, literal
from joinshuffle.expressions.aggregates.aggregate_table import measure_function
from joinshuffle.plan.expressions import TRUE, Column, Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Join, Measure, Values
from joinshuffle.plan.types import INTEGER
from joinshuffle.sql.decorrelate.projection import Projection


@dataclass(frozen=True)
class Computation:
    """Describes a measure, that is, one aggregate call that a query block asks for."""

    function: str
    arguments: tuple[Column, ...]
    distinct: bool = False


def only_where(condition: Expr, values: Sequence[Expr], *, counted: bool) -> list[Expr]:
    """Returns arguments that are NULL wherever the condition does not hold, so that aggregates skip those rows.

    Arguments that are only `counted` need not keep their values.
    """
    if not counted:
        return [call("case", condition, value, literal(None, value.type)) for value in values]
    are_present = [call("not", call("is_null", value)) for value in values]
    return [call("case", call("and", condition, *are_present), TRUE)]


def aggregated(child: Node, keys: tuple[Column, ...], wanted: Mapping[Column, Computation]) -> Node:
    """Returns a plan that groups `child` by `keys` and computes the `wanted` measures.

    With DISTINCT there are two Aggregates. The first has the DISTINCT arguments as further keys, and computes partial
    results of the other measures, which the second merges.
    """
    if not any(computation.distinct for computation in wanted.values()):
        return _aggregate(child, keys, wanted)
    child, wanted = _one_copy_per_argument(child, keys, wanted)
    partial, totals = in_parts(child, keys, wanted)
    return _aggregate(partial, keys, totals)


def in_parts(
    child: Node, keys: Sequence[Column], wanted: Mapping[Column, Computation]
) -> tuple[Node, Mapping[Column, Computation]]:
    """Groups by the keys and the DISTINCT arguments. It returns that plan, and the measures to compute from it."""
    parts: dict[Column, Computation] = {}
    totals = dict(wanted)
    for column, computation in wanted.items():
        if not computation.distinct:
            part = Column(column.name, column.type)
            parts[part] = computation
            totals[column] = Computation(measure_function(computation.function).merged_by, (part,))
    further_keys = [argument for arguments in _distinct_arguments(wanted) for argument in arguments]
    return _aggregate(child, tuple(dict.fromkeys([*keys, *further_keys])), parts), totals


def _distinct_arguments(wanted: Mapping[Column, Computation]) -> list[tuple[Column, ...]]:
    return list(dict.fromkeys(each.arguments for each in wanted.values() if each.distinct))


def _one_copy_per_argument(
    child: Node, keys: Sequence[Column], wanted: Mapping[Column, Computation]
) -> tuple[Node, Mapping[Column, Computation]]:
    """Repeat each row for each DISTINCT argument, with the others NULL. The plain measures see the last copy."""
    arguments = _distinct_arguments(wanted)
    if (copies := len(arguments)) == 1:
        return child, wanted
    tag = Column("copy", INTEGER)
    inputs, masked = Projection(keys), {}
    for column, each in wanted.items():
        number = arguments.index(each.arguments) if each.distinct else copies - 1
        counted = each.function == "count" and not each.distinct
        values = only_where(call("=", tag, literal(number)), each.arguments, counted=counted)
        names = [argument.name for argument in each.arguments] or ["*"]
        masked[column] = replace(each, arguments=tuple(map(inputs.add, values, names)))
    tags = Values(((tag, pa.array(range(copies), INTEGER)),), copies)
    return inputs.over(Join(JoinKind.INNER, child, tags, ())), masked


def _aggregate(child: Node, keys: tuple[Column, ...], wanted: Mapping[Column, Computation]) -> Node:
    measures = (Measure.of(column, each.function, each.arguments) for column, each in wanted.items())
    return Aggregate(child, keys, tuple(measures))
