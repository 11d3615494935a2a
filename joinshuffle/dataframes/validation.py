"""Check that a side of a merge repeats no key, as `validate=` asks."""

from __future__ import annotations

from collections.abc import Sequence

from joinshuffle.dataframes.carriers import Pickled, Typed
from joinshuffle.dataframes.merge_layout import SIDES
from joinshuffle.dataframes.merge_plan import Merged
from joinshuffle.dataframes.operands import Operand, Request
from joinshuffle.errors import Error
from joinshuffle.execution.driver.collect import collect
from joinshuffle.execution.driver.engine import Engine
from joinshuffle.explain.measurements import key_text
from joinshuffle.expressions import call, literal
from joinshuffle.plan.expressions import Column, SortKey
from joinshuffle.plan.nodes import Aggregate, Filter, Limit, Measure, Query, Sort
from joinshuffle.plan.types import BIGINT

# These are the sides whose keys must be unique, for each value of `validate`.
UNIQUE_SIDES = {"one_to_one": (0, 1), "one_to_many": (0,), "many_to_one": (1,), "many_to_many": ()}
UNIQUE_SIDES |= {"1:1": (0, 1), "1:m": (0,), "m:1": (1,), "m:m": ()}

_SHOWN_KEYS = 5


def check_unique(engine: Engine, merged: Merged, promise: str) -> None:
    for side in UNIQUE_SIDES[promise] if merged.keys else ():
        if repeated := _repeated_keys(engine, merged.operands[side], merged.keys_of(side)):
            raise Error(f"The merge is not {promise}: the {SIDES[side]} side repeats {', '.join(repeated)}.")


def _repeated_keys(engine: Engine, operand: Operand, keys: Sequence[Request]) -> list[str]:
    """Return the commonest repeated keys as the user wrote them, each with its number of rows."""
    carriers = [(position, operand.carrier(position)) for position in dict.fromkeys(key.position for key in keys)]
    parts = [[Request(position, part(carrier)) for part in (Typed, Pickled)] for position, carrier in carriers]
    plan, columns = operand.planned(dict.fromkeys([*keys, *(request for pair in parts for request in pair)]))
    examples = {r: Column(c.name, c.type, declared=c.declared) for r, c in columns.items()}
    count, grouped = Column("rows", BIGINT), tuple(dict.fromkeys(columns[key] for key in keys))
    measures = (Measure(count, "count", None), *(Measure(examples[r], "min", columns[r]) for r in examples))
    repeated = Filter(Aggregate(plan, grouped, measures), (call(">", count, literal(1)),))
    commonest = Limit(Sort(repeated, (SortKey(count, descending=True), *map(SortKey, grouped))), _SHOWN_KEYS)
    outputs = tuple((str(at), column) for at, column in enumerate([count, *examples.values()]))
    query = Query(commonest, outputs, text="-- js.merge(validate=)")
    table, _ = engine.run(query, lambda run: collect(run, query))
    found = dict(zip(examples, table.columns[1:], strict=True))
    values = [
        c.restore(found[typed], found.get(pickled)) for (_, c), (typed, pickled) in zip(carriers, parts, strict=True)
    ]
    rows = zip(*(series.astype(object).where(series.notna(), None) for series in values), strict=True)
    return [f"{key_text(key)} ({count:,} rows)" for key, count in zip(rows, table[0].to_pylist(), strict=True)]
