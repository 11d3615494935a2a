"""Run the checks that must pass before a query runs."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from joinshuffle.columns.boundary import shown_value
from joinshuffle.errors import Error
from joinshuffle.explain.measurements import key_text
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.nodes import Query


def run_checks(query: Query, rows_of: Callable[[Query], pa.Table]) -> None:
    """Raises an error that names the keys of the first check to give any rows."""
    for complaint, check in query.checks:
        plan, new = fresh_copy(check.plan)  # Its ids may come from another process.
        outputs = tuple((name, new[column]) for name, column in check.outputs)
        table = rows_of(replace(check, plan=plan, outputs=outputs, settings=query.settings)).combine_chunks()
        rows = [[shown_value(column.chunk(0).slice(row, 1)) for column in table.columns] for row in range(len(table))]
        if rows:
            raise Error(f"{complaint}: {', '.join(f'{key_text(key)} ({count:,} rows)' for *key, count in rows)}.")
