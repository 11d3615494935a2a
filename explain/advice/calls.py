"""Write a chain of Frame methods as Python text, which is shown wherever a statement's SQL would be."""

import json
import keyword
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from joinshuffle.plan.nodes import Query
from joinshuffle.sql import BoundQuery


@dataclass(frozen=True, eq=False)
class FrameQuery(BoundQuery):
    """Represents a query that Frame methods made. Its `text` is Python."""

    calls: tuple[str, ...] = ()
    unhinted_calls: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class DataFrameQuery(Query):
    """Represents a query that was lifted from a Dask DataFrame, which has neither hints nor a session."""

    # These are the labels of the inputs' columns, by the plan's names for the table and the column. An index has none.
    labels: Mapping[tuple[str | None, str], str | int] = field(default_factory=dict)


class Code(str):
    """Marks an argument that is Python code already, and so needs no quotes."""


def call_text(function: str, /, *arguments: object, **named: object) -> str:
    if all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in named):
        keywords = [f"{name}={_literal(value)}" for name, value in named.items()]
    else:
        keywords = [f"**{_literal(named)}"]
    return f"{function}({', '.join([*map(_literal, arguments), *keywords])})"


def chain_text(calls: Sequence[str]) -> str:
    """Returns the calls as one Python expression, with a line for each call."""
    return calls[0] if len(calls) == 1 else "(\n    " + "\n    .".join(calls) + "\n)"


def _literal(value: object) -> str:
    return str(value) if isinstance(value, Code | int) else json.dumps(value, ensure_ascii=False)
