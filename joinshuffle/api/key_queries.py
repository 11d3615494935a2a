"""Build the two queries behind `Frame.distribution`."""

from collections.abc import Sequence

from joinshuffle.expressions import call, literal
from joinshuffle.plan.expressions import Column, Expr, SortKey
from joinshuffle.plan.nodes import Aggregate, Limit, Measure, Project, Query, Sort
from joinshuffle.plan.types import BIGINT

_MOST_HOT_KEYS = 20


def rows_per_partition(query: Query, fields: Sequence[str], partitions: int) -> Query:
    bucket = call("hashbucket", call("hashrow", *_columns(query, fields)))
    return _counted(query, [call("hashamp", literal(partitions, BIGINT), bucket)], most=None)


def commonest_keys(query: Query, fields: Sequence[str]) -> Query:
    return _counted(query, _columns(query, fields), most=_MOST_HOT_KEYS)


def _columns(query: Query, fields: Sequence[str]) -> list[Expr]:
    return [dict(query.outputs)[field] for field in fields]


def _counted(query: Query, values: Sequence[Expr], most: int | None) -> Query:
    keys, count = tuple(Column("key", value.type) for value in values), Column("rows", BIGINT)
    groups = Aggregate(
        Project(query.plan, tuple(zip(keys, values, strict=True))), keys, (Measure(count, "count", None),)
    )
    order = (SortKey(count, descending=True), *map(SortKey, keys))
    plan = groups if most is None else Limit(Sort(groups, order), most)
    return Query(
        plan,
        tuple((column.name, column) for column in groups.columns),
        query.hint_log,
        text=query.text,
        settings=query.settings,
    )
