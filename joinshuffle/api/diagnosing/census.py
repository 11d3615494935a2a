"""Count all that a diagnosis reports in one query, which reads each input once.

Only distinct keys are joined, never rows. In the query, the keys are left_0, right_0 and so on, and `n` is their rows.
The result has a few rows for each `part` of the report, with NULL in the columns of the other parts.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from joinshuffle.api.bound_statement import Binding
from joinshuffle.api.diagnosing.join_sides import CountedSide
from joinshuffle.api.diagnosing.repairs import CAUSES, Repair, repaired, repairs_for
from joinshuffle.columns.boundary import shown_value
from joinshuffle.execution.driver.collect import collect
from joinshuffle.execution.driver.engine import Engine
from joinshuffle.explain.diagnosis import Diagnosis, Mend, SideDiagnosis, keys_text
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.nodes import Query
from joinshuffle.sql import Select, View
from joinshuffle.sql.parse.parser import parse

_MOST_KEYS = 10
_OTHER = {"left": "right", "right": "left"}
_TOGETHER = "together"

_Row = dict[str, pa.Array]  # Each array has one value.


@dataclass(frozen=True)
class _Trial:
    """A trial matches the unmatched left keys again, after these repairs of each key column."""

    name: str
    repairs: Sequence[Sequence[Repair]]

    def keys(self, side: str) -> list[str]:
        return [repaired(repairs, side, f"{side}_{at}") for at, repairs in enumerate(self.repairs)]

    def condition(self) -> str:
        return _equal(self.keys("left"), self.keys("right"))

    def by_cause(self) -> list[_Trial]:
        """Returns a trial for each cause of this one's."""
        alone = (
            _Trial(cause, [[one for one in own if one.cause == cause] for own in self.repairs]) for cause in CAUSES
        )
        return [trial for trial in alone if any(trial.repairs)]

    def lesser_repairs(self, at: int) -> Iterator[tuple[str, Sequence[Repair]]]:
        """Yields each smaller set of a column's repairs, least first, with the result's column that says if it does."""
        repairs = self.repairs[at]
        subsets = (subset for size in range(len(repairs)) for subset in itertools.combinations(repairs, size))
        return ((f"suffices_{at}_{number}", subset) for number, subset in enumerate(subsets))


def take_census(engine: Engine, left: CountedSide, right: CountedSide) -> Diagnosis:
    width, trials = len(left.keys), _trials(left.counts, right.counts)
    sql = _census_sql(width, trials)
    statement = parse(sql, None)
    assert isinstance(statement, Select)
    inputs = {"left_input": left.counts, "right_input": right.counts}
    views = {name: (name, View(partial(_copied, counts))) for name, counts in inputs.items()}
    bound = Binding(engine, statement, sql, views)()
    query = Query(  # It is a plain query, since its SQL is no user's, and advice must not try to rewrite it.
        bound.plan,
        bound.outputs,
        bound.hint_log,
        text=f"-- diagnose the join on {keys_text(left.keys, right.keys)}",
        settings=bound.settings,
        checks=left.counts.checks + right.counts.checks,  # The binder repeats them for each use of an input.
    )
    parts = _by_part(engine.run(query, lambda run: collect(run, query))[0])

    mends = {trial.name: mend for trial in trials if (mend := _mend(trial, parts[trial.name][0], left, right))}
    together = mends.pop(_TOGETHER, None)
    adds_rows = together is not None and all(together.rows > mend.rows for mend in mends.values())
    return Diagnosis(
        inner_rows=_count(parts["left"][0]["inner_rows"]),
        left=_side("left", left, parts),
        right=_side("right", right, parts),
        mends=mends,
        combined_mend=together if adds_rows else None,
    )


def _copied(query: Query) -> Query:
    plan, new = fresh_copy(query.plan)
    return replace(query, plan=plan, outputs=tuple((name, new[column]) for name, column in query.outputs))


def _trials(left: Query, right: Query) -> list[_Trial]:
    """Returns a trial for each cause that the keys' types allow, and one for all of them together."""
    pairs = zip(left.outputs[:-1], right.outputs[:-1], strict=True)
    together = _Trial(_TOGETHER, [repairs_for(a.type, b.type) for (_, a), (_, b) in pairs])
    alone = together.by_cause()
    return [*alone, together] if len(alone) > 1 else alone


def _names(prefix: str, width: int) -> list[str]:
    return [f"{prefix}_{at}" for at in range(width)]


def _equal(first: Sequence[str], second: Sequence[str]) -> str:
    return " AND ".join(f"{a} = {b}" for a, b in zip(first, second, strict=True))


def _census_sql(width: int, trials: Sequence[_Trial]) -> str:
    tables = [
        f"{side}_counts ({', '.join(_names(side, width))}, n) AS MATERIALIZED (FROM {side}_input)" for side in _OTHER
    ]
    tables += [f"{side}_keys AS MATERIALIZED ({_partners_sql(side, width)})" for side in _OTHER]
    tables += ["unmatched AS (FROM left_keys WHERE partners = 0 AND NOT has_null)"]
    if trials:
        # The last trial has every repair, so it passes any right key that another could match. Usually few do.
        tables += [f"near AS MATERIALIZED (FROM right_counts SEMI JOIN unmatched ON {trials[-1].condition()})"]
    parts = [part for side in _OTHER for part in _side_sql(side, width)] + [_trial_sql(trial) for trial in trials]
    union = " UNION ALL BY NAME ".join(f"({part})" for part in parts)
    order = ", ".join(["n DESC", *_names("left", width), *_names("right", width)])
    return f"WITH {', '.join(tables)} SELECT * FROM ({union}) ORDER BY {order}"


def _partners_sql(side: str, width: int) -> str:
    """Returns the query that gives each key its `partners`: the rows of the other side that it matches.

    They are summed, since one DOUBLE equals several large integers.
    """
    keys = _names(side, width)
    return f"""
        SELECT {", ".join(keys)}, own.n AS n, coalesce(SUM(other.n), 0) AS partners,
            {" OR ".join(f"{key} IS NULL" for key in keys)} AS has_null
        FROM {side}_counts own LEFT JOIN {_OTHER[side]}_counts other ON {_equal(keys, _names(_OTHER[side], width))}
        GROUP BY {", ".join(keys)}, own.n"""


def _side_sql(side: str, width: int) -> Iterator[str]:
    yield f"""
        SELECT '{side}' AS part, SUM(n) AS total,
            SUM(CAST(n AS HUGEINT) * partners) AS inner_rows,
            SUM(n) FILTER (WHERE has_null) AS null_keys,
            SUM(n) FILTER (WHERE partners = 0) AS unmatched_rows,
            SUM(n) FILTER (WHERE partners > 1) AS multiplied_rows
        FROM {side}_keys"""
    keys = ", ".join(_names(side, width))
    for kind, condition in {"unmatched": "partners = 0", "duplicated": "n > 1"}.items():
        yield f"""
            SELECT '{side} {kind}' AS part, n, {keys} FROM {side}_keys WHERE {condition} AND NOT has_null
            ORDER BY n DESC, {keys} LIMIT {_MOST_KEYS}"""


def _trial_sql(trial: _Trial) -> str:
    """Returns the query of one row: the rows that the trial mends, an example, and which repairs they need.

    One right key stands for all that the repairs make equal, so that no left key is counted twice.
    """
    width = len(trial.repairs)
    left, right, mended = _names("left", width), _names("right", width), _names("mended", width)
    items = [f"{key} AS {name}" for key, name in zip(trial.keys("right"), mended, strict=True)]
    firsts = [f"first({key} ORDER BY {', '.join(right)}) AS {key}" for key in right]
    candidates = f"SELECT {', '.join(items + firsts)} FROM near GROUP BY ALL"
    # The best example of several causes is a key that no single one mends.
    has_one_cause = [" OR ".join(one.condition() for one in trial.by_cause())] if trial.name == _TOGETHER else []
    order = ", ".join([*has_one_cause, "n DESC", *left])
    examples = [f"first({key} ORDER BY {order}) AS {key}" for key in left + right]
    tests = [
        f"bool_and({repaired(repairs, 'left', left[at])} = {repaired(repairs, 'right', right[at])}) AS {name}"
        for at in range(width)
        for name, repairs in trial.lesser_repairs(at)
    ]
    return f"""
        SELECT '{trial.name}' AS part, SUM(n) AS total, {", ".join(examples + tests)}
        FROM unmatched JOIN ({candidates}) ON {_equal(trial.keys("left"), mended)}"""


def _by_part(table: pa.Table) -> dict[str, list[_Row]]:
    parts: dict[str, list[_Row]] = defaultdict(list)
    for batch in table.to_batches():
        for at in range(len(batch)):
            row = {name: batch[name].slice(at, 1) for name in batch.column_names}
            parts[row["part"][0].as_py()].append(row)
    return parts


def _count(value: pa.Array) -> int:
    return int(value[0].as_py() or 0)  # The sum of no rows is NULL.


def _key(row: _Row, side: str, width: int) -> tuple[Any, ...]:
    """Returns the key as Python values. Text is kept whole, so that it can be looked up."""
    shown = [(shown_value(row[name]), row[name]) for name in _names(side, width)]
    is_text = (pa.types.is_string, pa.types.is_large_string, pa.types.is_binary, pa.types.is_large_binary)
    return tuple(array[0].as_py() if any(test(array.type) for test in is_text) else value for value, array in shown)


def _side(side: str, counted: CountedSide, parts: dict[str, list[_Row]]) -> SideDiagnosis:
    def commonest(kind: str) -> list[tuple[tuple[Any, ...], int]]:
        return [(_key(row, side, len(counted.keys)), _count(row["n"])) for row in parts[f"{side} {kind}"]]

    (totals,) = parts[side]
    return SideDiagnosis(
        keys=list(counted.keys),
        rows=_count(totals["total"]),
        null_keys=_count(totals["null_keys"]),
        unmatched_rows=_count(totals["unmatched_rows"]),
        multiplied_rows=_count(totals["multiplied_rows"]),
        unmatched_keys=commonest("unmatched"),
        duplicated_keys=commonest("duplicated"),
    )


def _mend(trial: _Trial, row: _Row, left: CountedSide, right: CountedSide) -> Mend | None:
    """Returns the trial's result, with only the repairs that its rows need, since each may merge keys that differ."""
    if not (rows := _count(row["total"])):
        return None
    needed = [
        next((lesser for name, lesser in trial.lesser_repairs(at) if row[name][0].as_py()), repairs)
        for at, repairs in enumerate(trial.repairs)
    ]

    def expressions(side: str, counted: CountedSide) -> list[str]:
        return [repaired(repairs, side, operand) for repairs, operand in zip(needed, counted.operands, strict=True)]

    return Mend(
        causes=[cause for cause in CAUSES if any(one.cause == cause for repairs in needed for one in repairs)],
        rows=rows,
        left_on=expressions("left", left),
        right_on=expressions("right", right),
        example=(_key(row, "left", len(needed)), _key(row, "right", len(needed))),
    )
