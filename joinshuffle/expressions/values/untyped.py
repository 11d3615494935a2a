"""Types a value that arrives as bare text, as on a command line."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass, field

from joinshuffle.expressions.values.literals import literal, number
from joinshuffle.plan.expressions import Expr, Literal
from joinshuffle.plan.types import MAX_PRECISION

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


@dataclass(frozen=True)
class _Guessed(Literal):
    """Marks a number or a date that turns back into its text where text is wanted."""

    text: str = field(kw_only=True)


def guessed(text: str) -> Literal:
    if _PLAIN_NUMBER.fullmatch(text) and len(text) <= MAX_PRECISION:
        return _Guessed(number(text).scalar, text=text)
    if _DATE.fullmatch(text):
        with suppress(ValueError):
            return _Guessed(literal(datetime.date.fromisoformat(text)).scalar, text=text)
    return literal(text)


def as_written(expression: Expr) -> Expr:
    """Returns the text of a guessed value, and any other expression as it is."""
    return literal(expression.text) if isinstance(expression, _Guessed) else expression
