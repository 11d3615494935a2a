"""Estimate what share of a table its filters keep, by running them on its sample.

That serves for patterns, functions and correlated columns alike. The formulas of `selectivity` take over where the
sample cannot tell: for a range of a sorted column, when no sampled row passes, and when a condition fails.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch
from joinshuffle.expressions import can_fail, mask, without_widening
from joinshuffle.optimizer.estimates.selectivity import Columns, bound_of, describe, selectivity
from joinshuffle.plan.expressions import Call, Column, Expr, Literal, columns_of, substitute
from joinshuffle.plan.nodes import Scan
from joinshuffle.plan.source import Source

_REMEMBERED = 256  # filters for each table
_FEW_VALUES = 16  # A sample has most of this many distinct values, however they are stored.
_CHANCE = 0.01

_shares: WeakKeyDictionary[Source, dict[tuple[Expr, ...], Any]] = WeakKeyDictionary()
_Found = TypeVar("_Found")


def sample_of(scan: Scan, columns: Iterable[Column]) -> tuple[Batch, frozenset[Column]] | None:
    """Returns these columns of the table's sample, and those of them that it is clustered by.

    It returns None if the table has no sample.
    """
    fields = dict(scan.fields)
    wanted = {column: fields[column] for column in columns}
    if (sample := scan.source.sample(list(wanted.values()))) is None:
        return None
    batch = Batch({column.id: array for column, array in zip(wanted, sample.arrays, strict=True)}, sample.rows)
    return batch, frozenset(column for column, field in wanted.items() if field in sample.clustered)


def scan_selectivity(scan: Scan, conditions: Sequence[Expr], columns: Columns) -> float:
    return _remembered(scan, conditions, lambda: _measured(scan, conditions, columns))


class Stretch(NamedTuple):
    low: int
    high: int
    share: float  # of the column's whole range


def stretch_of(scan: Scan, conditions: Sequence[Expr], key: Column) -> Stretch | None:
    """Returns about the least and the greatest value of an integer column in the rows that pass.

    A calendar has far more days than its facts do. A filter on the year keeps a stretch of its keys, and that stretch
    is most likely among the facts' own. This returns None if chance could explain what the sample shows.
    """

    def measured() -> Stretch | None:
        sampled = sample_of(scan, columns_of([*conditions, key]))
        if sampled is None or key in sampled[1] or any(map(can_fail, conditions)):
            return None
        whole = sampled[0][key].drop_null()
        passing = sampled[0][key].filter(mask(conditions, sampled[0])).drop_null()
        if (count := len(passing)) < 2:
            return None
        (low, high), (least, most) = (pc.min_max(array).as_py().values() for array in (passing, whole))
        share = (high - low + 1) / (most - least + 1)
        is_chance = count * share ** (count - 1) > _CHANCE
        return None if is_chance else Stretch(low, high, min(share * (count + 1) / (count - 1), 1.0))

    return _remembered(scan, [*conditions, key], measured)


def table_columns(scan: Scan) -> dict[Column, Column]:
    """Returns for each of the scan's columns one that is the same in every scan of its table."""
    position = scan.source.schema.get_field_index
    return {column: Column(field, column.type, id=-1 - position(field)) for column, field in scan.fields}


def _remembered(scan: Scan, expressions: Sequence[Expr], measure: Callable[[], _Found]) -> _Found:
    neutral = table_columns(scan)
    key = tuple(substitute(expression, neutral) for expression in expressions)
    known = _shares.setdefault(scan.source, {})
    found: _Found = known.get(key, known)
    if found is known:
        if len(known) >= _REMEMBERED:
            known.clear()
        found = known[key] = measure()
    return found


def _measured(scan: Scan, conditions: Sequence[Expr], columns: Columns) -> float:
    tried: list[Expr] = []
    calculated: list[Expr] = []
    for condition in conditions:
        sampled = sample_of(scan, condition.columns)
        usable = sampled is not None and not _picks_a_stretch(condition, sampled[1], columns)
        (tried if usable else calculated).append(condition)
    return selectivity(calculated, columns) * _passing(scan, tried, columns)


def _passing(scan: Scan, conditions: Sequence[Expr], columns: Columns) -> float:
    sampled = sample_of(scan, columns_of(conditions)) if conditions else None
    if sampled is None or not sampled[0].rows:
        return selectivity(conditions, columns)
    batch, clustered = sampled
    try:
        passed: int = mask(conditions, batch).true_count
    except Exception:  # the query reports it, if it reaches that row
        return selectivity(conditions, columns)
    if passed:
        return passed / batch.rows
    return min(selectivity(conditions, columns), 1.0 if clustered else 0.5 / batch.rows)


def _picks_a_stretch(condition: Expr, clustered: frozenset[Column], columns: Columns) -> bool:
    """Tells whether the condition compares a clustered column of many values with constants.

    The rows that pass then lie together, and a sample may miss them.
    """
    if not isinstance(condition, Call) or not condition.args or without_widening(condition.args[0]) not in clustered:
        return False
    is_lookup = condition.name in ("=", "in") and all(isinstance(arg, Literal) for arg in condition.args[1:])
    if not is_lookup and bound_of(condition, columns) is None:
        return False
    return describe(condition.args[0], columns).domain > _FEW_VALUES
