"""Bind a call with OVER, in terms of the few functions that a Window node has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, literal
from joinshuffle.expressions.values.literals import null
from joinshuffle.plan.expressions import Expr, Literal
from joinshuffle.plan.types import BIGINT, DOUBLE
from joinshuffle.plan.windows import PICKS, Frame
from joinshuffle.sql.bind.clause_binder import ClauseBinder
from joinshuffle.sql.bind.groups.aggregate_calls import bind_aggregate, is_aggregate
from joinshuffle.sql.bind.over.framed import Framed
from joinshuffle.sql.bind.over.window_clauses import Clauses, Over, frame_of
from joinshuffle.sql.bind.over.windowing import Windowing
from joinshuffle.sql.parse.syntax import expect_only, unsupported

_FIRST, _LAST = PICKS
_ONE = literal(1, BIGINT)
_EARLIER, _LATER = Frame("rows", None, -1), Frame("rows", 1, None)


@dataclass(frozen=True)
class _Call:
    name: str
    arguments: Sequence[Expr]
    windows: Windowing
    over: Over
    frame: Frame
    skips_nulls: bool

    def ranking(self, kind: pa.DataType) -> Expr:
        if self.skips_nulls:
            raise Error(f"{self.name.upper()} does not take IGNORE NULLS")
        return self.windows.add(self.over, self.name, [cast(value, BIGINT) for value in self.arguments], kind)

    def pick(self, function: str, count: Expr, frame: Frame | None = None, default: Expr | None = None) -> Expr:
        value = self.arguments[0]
        arguments = value, count, default or null(value.type)
        return self.windows.add(self.over, function, arguments, value.type, frame or self.frame, self.skips_nulls)

    def shifted(self, sign: int) -> Expr:
        """Binds LEAD, or with a negative sign LAG. A negative distance makes each the other."""
        value, *rest = self.arguments
        distance = cast(rest[0], BIGINT) if rest else _ONE
        default = cast(rest[1], value.type) if rest[1:] else None
        ahead, behind = (distance, call("negate", distance))[::sign]

        def later() -> Expr:
            return self.pick(_FIRST, ahead, _LATER, default)

        def earlier() -> Expr:
            return self.pick(_LAST, behind, _EARLIER, default)

        if isinstance(ahead, Literal) and (steps := ahead.scalar.as_py()):
            return later() if steps > 0 else earlier()
        tests = [call(operator, ahead, literal(0)) for operator in (">", "<", "=")]
        return call("case", tests[0], later(), tests[1], earlier(), tests[2], value, null(value.type))


# Each function has its least and its most arguments.
_FUNCTIONS: dict[str, tuple[int, int, Callable[[_Call], Expr]]] = {
    **dict.fromkeys(("row_number", "rank", "dense_rank"), (0, 0, lambda use: use.ranking(BIGINT))),
    **dict.fromkeys(("percent_rank", "cume_dist"), (0, 0, lambda use: use.ranking(DOUBLE))),
    "ntile": (1, 1, lambda use: use.ranking(BIGINT)),
    "lag": (1, 3, lambda use: use.shifted(-1)),
    "lead": (1, 3, lambda use: use.shifted(1)),
    **dict.fromkeys(("first_value", "first"), (1, 1, lambda use: use.pick(_FIRST, _ONE))),
    **dict.fromkeys(("last_value", "last"), (1, 1, lambda use: use.pick(_LAST, _ONE))),
    "nth_value": (2, 2, lambda use: use.pick(_FIRST, cast(use.arguments[1], BIGINT))),
}
WINDOW_ONLY = _FUNCTIONS.keys() - {"first", "last"}


def bind_window(node: exp.Window, binder: ClauseBinder, windows: Windowing) -> Expr:
    """Binds the call with a `binder` that refuses further windows."""
    clauses = Clauses.of(node, windows.named)
    over = Over.of(clauses, binder)
    for value in (*over.partition, *(key.value for key in over.order)):
        windows.refuse(value, "another window function")
    frame = frame_of(clauses.frame, over, windows.key_of(over), binder)
    function, skips_nulls = _without_null_treatment(node.this)
    name = function.name.lower()
    if not isinstance(function, exp.Anonymous) or name not in _FUNCTIONS:
        if not is_aggregate(function):
            raise unsupported(f"{name.upper() or 'this function'} with OVER")
        if skips_nulls:
            raise Error("an aggregate does not take IGNORE NULLS")
        return bind_aggregate(binder, function, Framed(windows, over, frame))
    expect_only(function, "this", "expressions")
    treated = [_without_null_treatment(argument) for argument in function.expressions]
    least, most, bind = _FUNCTIONS[name]
    if not least <= len(treated) <= most:
        expected = least if least == most else f"{least} to {most}"
        raise Error(f"Wrong number of arguments to {name.upper()}: it takes {expected}, not {len(treated)}")
    arguments = [binder.bind(argument) for argument, _ in treated]
    for value in arguments:
        windows.refuse(value, "another window function")
    return bind(_Call(name, arguments, windows, over, frame, skips_nulls or any(skips for _, skips in treated)))


def _without_null_treatment(node: exp.Expr) -> tuple[exp.Expr, bool]:
    """Returns the node without IGNORE NULLS or RESPECT NULLS, and whether it had the first."""
    if isinstance(node, exp.IgnoreNulls | exp.RespectNulls):
        return node.this, isinstance(node, exp.IgnoreNulls)
    return node, False
