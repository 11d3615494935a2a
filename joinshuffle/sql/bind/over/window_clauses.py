"""Bind what follows OVER: PARTITION BY, ORDER BY and the frame, in place or from the WINDOW clause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, common_type, render
from joinshuffle.plan.expressions import Column, Expr, Literal
from joinshuffle.plan.types import BIGINT, DOUBLE, HUGEINT, INTERVAL, is_numeric, sql_name
from joinshuffle.plan.windows import UP_TO_PEERS, WHOLE, Frame
from joinshuffle.sql.bind.clause_binder import ClauseBinder
from joinshuffle.sql.bind.sort_terms import Ordering
from joinshuffle.sql.decorrelate.projection import require_comparable
from joinshuffle.sql.parse.syntax import expect_only, name_of, unsupported

_SIDES = {"PRECEDING": -1, "FOLLOWING": 1}


@dataclass(frozen=True)
class Clauses:
    partition: Sequence[exp.Expr] = ()
    order: exp.Order | None = None
    frame: exp.WindowSpec | None = None

    @staticmethod
    def of(node: exp.Window, named: Mapping[str, Clauses]) -> Clauses:
        """Reads a window, with the clauses that it takes from the one that it names."""
        expect_only(node, "this", "alias", "over", "partition_by", "order", "spec")
        own = Clauses(node.args.get("partition_by") or (), node.args.get("order"), node.args.get("spec"))
        if not (alias := node.args.get("alias")):
            return own
        if (base := named.get(name_of(alias).lower())) is None:
            raise Error(f'unknown window "{alias.name}"')
        if (own.partition and base.partition) or (own.order and base.order) or (base.frame and own != Clauses()):
            raise Error(
                f'a window that builds on "{alias.name}" cannot replace its clauses, nor extend it past a frame'
            )
        return Clauses(own.partition or base.partition, own.order or base.order, own.frame or base.frame)


def named_windows(nodes: Sequence[exp.Window]) -> dict[str, Clauses]:
    named: dict[str, Clauses] = {}
    for node in nodes:
        if (name := name_of(node.this).lower()) in named:
            raise Error(f'WINDOW defines "{node.name}" twice')
        named[name] = Clauses.of(node, named)
    return named


@dataclass(frozen=True)
class Over:
    partition: tuple[Expr, ...]
    order: tuple[Ordering, ...]

    @staticmethod
    def of(clauses: Clauses, binder: ClauseBinder) -> Over:
        partition = [binder.bind(node) for node in clauses.partition]
        for key in partition:
            require_comparable(key, "PARTITION BY")
        if clauses.order:
            expect_only(clauses.order, "expressions")
        keys = clauses.order.expressions if clauses.order else ()
        order = tuple(Ordering.of(binder.bind(key.this), key, "ORDER BY") for key in keys)
        return Over(tuple(dict.fromkeys(key for key in partition if key.columns)), order)


def frame_of(node: exp.WindowSpec | None, over: Over, key: Column | None, binder: ClauseBinder) -> Frame:
    """Binds a frame. In its expressions, `key` stands for the value by which the window is ordered."""
    if node is None:
        return UP_TO_PEERS if over.order else WHOLE
    expect_only(node, "kind", "start", "start_side", "end", "end_side")
    unit = node.args["kind"].upper()
    ends = [_end(node.args.get(name), node.args.get(f"{name}_side"), name, binder) for name in ("start", "end")]
    if ends[0][0] > ends[1][0]:
        raise Error("a window frame cannot start after the side on which it ends")
    if unit == "RANGE" and any(side and amount for side, amount in ends):
        if key is None or len(over.order) != 1:
            raise Error("a RANGE frame with a distance needs exactly one ORDER BY expression")
        return _range(ends, key, over.order[0].descending)
    start, end = (side * _count(amount, unit) if amount else None if side else 0 for side, amount in ends)
    if unit != "ROWS" and not over.order and unit == "RANGE":
        return WHOLE
    return WHOLE if start is None and end is None else Frame("rows" if unit == "ROWS" else "groups", start, end)


def _end(node: exp.Expr | str | None, word: str | None, name: str, binder: ClauseBinder) -> tuple[int, Literal | None]:
    """Returns the side of the current row, as -1, 0 or 1, and the distance, which is None if there is no bound."""
    side = _SIDES.get((word or "").upper(), 0)
    if not side and (node == "CURRENT ROW" or (node is None and name == "end")):
        return 0, None
    if node == "UNBOUNDED" and side == (-1 if name == "start" else 1):
        return side, None
    if not side or not isinstance(node, exp.Expr):
        unbounded = "UNBOUNDED PRECEDING" if name == "start" else "UNBOUNDED FOLLOWING"
        raise Error(
            f"the {name} of a window frame is {unbounded}, CURRENT ROW, or a distance and PRECEDING or FOLLOWING"
        )
    if not isinstance(amount := binder.bind(node), Literal):
        raise unsupported(f"a window frame whose distance, {render(amount)}, is not a constant,")
    if not amount.scalar.is_valid:
        raise Error("the distance in a window frame cannot be NULL")
    return side, amount


def _count(amount: Expr, unit: str) -> int:
    count = cast(amount, BIGINT) if is_numeric(amount.type) else None
    if not isinstance(count, Literal) or count.scalar.as_py() < 0:
        raise Error(f"a {unit} frame needs a whole number of at least 0, not {render(amount)}")
    return int(count.scalar.as_py())


def _range(ends: Sequence[tuple[int, Literal | None]], key: Column, is_descending: bool) -> Frame:
    value = _with_room(key)
    reaches: list[Expr | None] = []
    for side, amount in ends:
        distance = amount and _distance(amount, key)
        reaches.append(distance and call("+" if (side > 0) != is_descending else "-", value, distance))
    kind = value.type
    for reach in filter(None, reaches):
        kind = common_type(kind, reach.type)
    start, end = (cast(r, kind) if r else None if side else 0 for r, (side, _) in zip(reaches, ends, strict=True))
    return Frame("groups", start, end, cast(value, kind))


def _with_room(key: Column) -> Expr:
    """Widens an integer, so that a frame may reach past the ends of its type."""
    if not pa.types.is_integer(key.type):
        return key
    return cast(key, HUGEINT if key.type == pa.uint64() else BIGINT)


def _distance(amount: Literal, key: Column) -> Expr:
    if not is_numeric(key.type) and not pa.types.is_temporal(key.type):
        raise Error(f"a RANGE frame with a distance needs a number or a time to order by, not {sql_name(key.type)}")
    distance = amount if is_numeric(amount.type) else cast(amount, DOUBLE if is_numeric(key.type) else INTERVAL)
    if not isinstance(distance, Literal) or min(_parts(distance)) < 0:
        raise Error(f"a RANGE frame needs a distance of at least 0, not {render(amount)}")
    return distance


def _parts(distance: Literal) -> Sequence[float]:
    value = distance.scalar.as_py()
    return list(value) if distance.type == INTERVAL else [value]
