"""Bind UNNEST, RANGE and GENERATE_SERIES in FROM."""

from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions.functions.nested import series
from joinshuffle.plan.expressions import Column, Literal
from joinshuffle.plan.nodes import Query, Scan
from joinshuffle.plan.types import BIGINT
from joinshuffle.plan.unnest import Expansion
from joinshuffle.sources.series_table import ORDINALITY, SeriesTable
from joinshuffle.sql.bind.clause_binder import ClauseBinder
from joinshuffle.sql.bind.sets import no_table
from joinshuffle.sql.bind.unnests import UNNEST_NAMES, expansion_of, is_call_of, series_of, unnested
from joinshuffle.sql.parse.brackets import WITH_ORDINALITY
from joinshuffle.sql.parse.syntax import unsupported


def table_function(binder: ClauseBinder, node: exp.Expr, alias: str | None) -> Query:
    """Returns the function's rows. Their first column is named after the function."""
    is_numbered = is_call_of(node, (WITH_ORDINALITY,))
    node = node.expressions[0] if is_numbered else node
    if is_call_of(node, UNNEST_NAMES):
        name, expansion = "unnest", expansion_of(binder, node)
    elif is_call_of(node, series.NAMES):
        name, expansion = node.name.lower(), series_of(binder, node)
        _check_step(name, expansion)
    elif not isinstance(node, exp.Anonymous):
        raise unsupported("WITH ORDINALITY after anything but a table function")
    else:
        raise unsupported(f"the table function {node.name.upper()}")
    if table := _as_table(name, expansion):
        scan = Scan.of(name, alias or name, table)
        return Query(scan, tuple((field, column) for column, field in scan.fields[: 1 + is_numbered]))
    values = Column(name, expansion.column.type, alias)
    ordinality = Column(ORDINALITY, BIGINT, alias) if is_numbered else None
    plan = unnested(no_table(), [replace(expansion, column=values)], ordinality)
    return Query(plan, ((name, values), *([(ORDINALITY, ordinality)] if ordinality else [])))


def _check_step(name: str, expansion: Expansion) -> None:
    step = expansion.arguments[2]
    if isinstance(step, Literal) and step.scalar.as_py() in (0, (0, 0, 0)):
        raise Error(f"the step of {name.upper()} cannot be 0")


def _as_table(name: str, expansion: Expansion) -> SeriesTable | None:
    """Returns a series as a table that many tasks can read, if its arguments are constant and its steps equal."""
    constants = [pa.repeat(value.scalar, 1) for value in expansion.arguments if isinstance(value, Literal)]
    if not expansion.series or len(constants) < len(expansion.arguments):
        return None
    terms = series.progressions(expansion.series, constants)
    if terms.months.any():
        return None
    return SeriesTable(name, terms.kind, int(terms.starts[0]), int(terms.ticks[0]), int(terms.lengths[0]))
