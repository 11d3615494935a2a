"""Bind set operations and VALUES. As in DISTINCT, NULLs are equal to each other."""

from collections.abc import Sequence
from functools import partial, reduce

import pyarrow as pa

from joinshuffle.columns.encodings import from_scalars
from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, common_type, literal, unify
from joinshuffle.plan.expressions import Column, Expr, Literal, conjuncts
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Join, Measure, Query, Union, Values
from joinshuffle.plan.types import BIGINT
from joinshuffle.plan.windows import Window, WindowCall
from joinshuffle.sql.category_order import inherited
from joinshuffle.sql.decorrelate.projection import Projection, require_comparable
from joinshuffle.sql.decorrelate.subqueries import projected
from joinshuffle.sql.limits import TableCount


def no_table() -> Node:
    """Returns what a SELECT without FROM reads: one row with no columns."""
    return Values((), 1)


def combined(operation: str, operands: Sequence[Query], *, distinct: bool, by_name: bool) -> Query:
    """Applies one set operation to the operands, from left to right."""
    if operation == "UNION":
        return union(_by_name(operands) if by_name else operands, distinct=distinct)
    if by_name:
        raise Error(f"BY NAME goes with UNION, and not with {operation}")
    return reduce(partial(_intersect_or_except, operation, distinct), operands)


def union(operands: Sequence[Query], *, distinct: bool) -> Query:
    aligned = _aligned(operands, "UNION")
    sources = tuple(tuple(column for _, column in operand.outputs) for operand in aligned)
    names = [name for name, _ in aligned[0].outputs]
    outputs = tuple(map(_union_column, names, zip(*sources, strict=True)))
    plan = Union(tuple(operand.plan for operand in aligned), outputs, sources)
    query = Query(plan, tuple(zip(names, outputs, strict=True)))
    return _distinct(query, "UNION") if distinct else query


def _intersect_or_except(operation: str, distinct: bool, left: Query, right: Query) -> Query:
    left, right = _aligned([left, right], operation)
    pairs = zip(left.outputs, right.outputs, strict=True)
    conditions = conjuncts(call("and", *(call("<=>", a, b) for (_, a), (_, b) in pairs)))
    kind = JoinKind.LEFT_SEMI if operation == "INTERSECT" else JoinKind.LEFT_ANTI
    if distinct:
        return _distinct(Query(Join(kind, left.plan, right.plan, conditions), left.outputs), operation)
    # The n-th copy of a left row is matched if the right side has at least n. No operator holds the copies of a row.
    number, copies = Column("row_number()", BIGINT), Column("count(*)", BIGINT)
    numbered = Window(left.plan, _keys(left, f"{operation} ALL"), (), (WindowCall(number, "row_number"),))
    counted = Aggregate(right.plan, _keys(right, f"{operation} ALL"), (Measure(copies, "count", None),))
    matched = Join(kind, numbered, counted, (*conditions, call("<=", number, copies)))
    return Query(Projection(numbered.partition).over(matched), left.outputs)


def _by_name(operands: Sequence[Query]) -> list[Query]:
    """Returns the operands, each with all the column names that any has. A column that one lacks is NULL."""
    names: dict[str, str] = {}
    tables: list[dict[str, Expr]] = []
    for operand in operands:
        tables.append({})
        for name, column in operand.outputs:
            if name.lower() in tables[-1]:
                raise Error(f'a side of UNION BY NAME has two columns named "{name}"')
            tables[-1][name.lower()] = column
            names.setdefault(name.lower(), name)
    return [
        _selected(operand.plan, list(names.values()), [table.get(name, literal(None)) for name in names])
        for operand, table in zip(operands, tables, strict=True)
    ]


def values(rows: Sequence[Sequence[Expr]], tables: TableCount) -> Query:
    """Binds VALUES. The constant rows become one table, and each other row becomes a SELECT without FROM."""
    if len({len(row) for row in rows}) > 1 or not rows[0]:
        raise Error("the rows of VALUES must all have the same number of columns, at least one")
    columns = [unify(column) for column in zip(*rows, strict=True)]
    names = [f"col{position}" for position in range(len(columns))]
    constants: list[list[pa.Scalar]] = []
    operands = []
    for row in zip(*columns, strict=True):
        scalars = [value.scalar for value in row if isinstance(value, Literal)]
        if len(scalars) == len(row):
            constants.append(scalars)
        else:
            tables.add()
            operands.append(_selected(no_table(), names, row))
    if constants:
        tables.add()
        arrays = [from_scalars(scalars, scalars[0].type) for scalars in zip(*constants, strict=True)]
        outputs = [Column(name, column[0].type) for name, column in zip(names, columns, strict=True)]
        plan = Values(tuple(zip(outputs, arrays, strict=True)), len(constants))
        operands.insert(0, Query(plan, tuple(zip(names, outputs, strict=True))))
    return operands[0] if len(operands) == 1 else union(operands, distinct=False)


def _aligned(operands: Sequence[Query], operation: str) -> list[Query]:
    """Returns the operands with the first one's column names, and with each column cast to their common type."""
    names = [name for name, _ in operands[0].outputs]
    for operand in operands:
        if len(operand.outputs) != len(names):
            raise Error(f"the sides of {operation} have {len(names)} and {len(operand.outputs)} columns")
    lists = [[column for _, column in operand.outputs] for operand in operands]
    kinds = [common_type(*(column.type for column in columns)) for columns in zip(*lists, strict=True)]
    return [
        _selected(operand.plan, names, [cast(column, kind) for column, kind in zip(columns, kinds, strict=True)])
        for operand, columns in zip(operands, lists, strict=True)
    ]


def _selected(plan: Node, names: Sequence[str], items: Sequence[Expr]) -> Query:
    projection = Projection()
    outputs = tuple((name, projection.add(value, name)) for name, value in zip(names, items, strict=True))
    return Query(projected(plan, projection), outputs)


def _union_column(name: str, sources: Sequence[Column]) -> Column:
    """Returns an output column of a UNION, which keeps the declared type if all sources agree on it.

    An unordered dictionary type is not kept, since its indices may be too narrow.
    """
    if categorical := inherited(*sources):
        return Column(name, sources[0].type, **categorical)
    declared = sources[0].declared
    is_kept = (
        declared is not None and not pa.types.is_dictionary(declared) and all(s.declared == declared for s in sources)
    )
    return Column(name, sources[0].type, declared=declared if is_kept else None)


def _distinct(query: Query, operation: str) -> Query:
    return Query(Aggregate(query.plan, _keys(query, operation), ()), query.outputs)


def _keys(query: Query, operation: str) -> tuple[Column, ...]:
    keys = tuple(dict.fromkeys(column for _, column in query.outputs))
    for key in keys:
        require_comparable(key, f"{operation} on")
    return keys
