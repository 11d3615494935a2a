"""`js.diagnose` checks its arguments as a join would, and has the keys counted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from joinshuffle.api.chains import Chain
from joinshuffle.api.diagnosing.census import take_census
from joinshuffle.api.diagnosing.join_sides import counted_sides
from joinshuffle.api.frame import Frame
from joinshuffle.api.table_queries import whole_table
from joinshuffle.errors import Error, deep_recursion
from joinshuffle.execution.driver.engine import Engine, shared_engine
from joinshuffle.explain.diagnosis import Diagnosis
from joinshuffle.sources import open_table

Keys = str | Sequence[str] | None


@deep_recursion()
def diagnose(left: Any, right: Any, on: Keys = None, *, left_on: Keys = None, right_on: Keys = None) -> Diagnosis:
    """Says what a join on these keys would do: its size, and which keys are unmatched, repeated or nearly equal.

    Each side is a Frame, or a pandas or Dask DataFrame. The keys are as in `Frame.join`, and match as in SQL.
    The counts are exact, and the joined rows are never made.
    """
    shared, left_keys, right_keys = _listed(on), _listed(left_on), _listed(right_on)
    if len(left_keys) != len(right_keys) or bool(shared) == bool(left_keys):
        raise Error("Name the keys: pass either on, or left_on and right_on with as many keys each.")
    frames = [side for side in (left, right) if isinstance(side, Frame)]
    engine = frames[0]._engine if frames else shared_engine()
    left = _as_frame(engine, "left", left, shared or left_keys)
    right = _as_frame(engine, "right", right, shared or right_keys)
    left.join(right, shared, left_on=left_keys, right_on=right_keys)  # It is never run, but refuses what a join would.
    return take_census(engine, *counted_sides(left, shared or left_keys, right, shared or right_keys))


def _listed(keys: Any) -> list[str]:
    if keys is None:
        return []
    listed = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    for key in listed:
        if not isinstance(key, str):
            raise Error(
                f"A key must be a column's name or an SQL expression, not {type(key).__name__}. "
                'Write a label such as 0 as "0".'
            )
    return list(map(str, listed))


def _as_frame(engine: Engine, name: str, source: Any, keys: Sequence[str]) -> Frame:
    if isinstance(source, Frame):
        return source
    if not (hasattr(type(source), "iloc") and hasattr(type(source), "columns")):
        raise Error(
            f"The {name} side must be a Frame, or a pandas or Dask DataFrame, not a {type(source).__name__}. "
            "Register it, and pass session.table(name)."
        )
    # The other columns would be converted for nothing, and one of mixed types would be refused.
    labels = [label for label in source.columns if str(label) in keys]
    is_enough = {str(label) for label in labels} == set(keys) and source.columns.is_unique
    table = open_table(source[labels] if is_enough else source, client=engine.client)
    return Frame(Chain.of_result(engine, lambda: whole_table(name, table), name))
