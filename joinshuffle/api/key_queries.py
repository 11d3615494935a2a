"""Build the queries that count keys, for `Frame.distribution` and for a join's `validate`."""

from collections.abc import Sequence
from dataclasses import replace

from joinshuffle.expressions import call, literal
from joinshuffle.plan.expressions import Column, Expr, SortKey
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Filter, Limit, Measure, Project, Query, Sort
from joinshuffle.plan.types import BIGINT

_MOST_HOT_KEYS = 20
_MOST_REPEATED_KEYS = 5


def rows_per_partition(query: Query, fields: Sequence[str], partitions: int) -> Query:
    bucket = call("hashbucket", call("hashrow", *_columns(query, fields)))
    return _counted(query, [call("hashamp", literal(partitions, BIGINT), bucket)], most=None)


def commonest_keys(query: Query, fields: Sequence[str]) -> Query:
    return _counted(query, _columns(query, fields), most=_MOST_HOT_KEYS)


def repeated_keys(keys: Query) -> Query:
    """Returns the commonest of these rows that occur more than once. A row with a NULL equals no other."""
    columns = [column for _, column in keys.outputs]
    present = Filter(keys.plan, tuple(call("not", call("is_null", column)) for column in columns))
    return _counted(replace(keys, plan=present), columns, most=_MOST_REPEATED_KEYS, only_repeated=True)


def _columns(query: Query, fields: Sequence[str]) -> list[Expr]:
    return [dict(query.outputs)[field] for field in fields]


def _counted(query: Query, values: Sequence[Expr], most: int | None, only_repeated: bool = False) -> Query:
    keys, count = tuple(Column("key", value.type) for value in values), Column("rows", BIGINT)
    groups: Node = Aggregate(
        Project(query.plan, tuple(zip(keys, values, strict=True))), keys, (Measure(count, "count", None),)
    )
    groups = Filter(groups, (call(">", count, literal(1, BIGINT)),)) if only_repeated else groups
    order = (SortKey(count, descending=True), *map(SortKey, keys))
    plan = groups if most is None else Limit(Sort(groups, order), most)
    return Query(
        plan,
        tuple((column.name, column) for column in groups.columns),
        query.hint_log,
        text=query.text,
        settings=query.settings,
    )
