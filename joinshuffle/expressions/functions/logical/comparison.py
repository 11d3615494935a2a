"""Implements comparisons and IN lists. NaN equals NaN and is above every other number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_scalars, narrowed, plain
from joinshuffle.expressions.casts.coercion import comparable
from joinshuffle.expressions.functions.logical import logic
from joinshuffle.expressions.values import decimals
from joinshuffle.expressions.values.literals import is_null, null
from joinshuffle.expressions.values.vectors import Scope, Value, is_true, only_where, per_call, through_dictionary
from joinshuffle.keys.words import flat_key
from joinshuffle.plan.expressions import TRUE, Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, BOOLEAN, NULL, stored

_KERNELS = {
    "=": pc.equal,
    "<>": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"<>": "=", ">": "<=", ">=": "<"}
_FEW_ITEMS = 6  # Comparing with each of this many items is quicker than a hash lookup.


def bind(name: str, args: Sequence[Expr]) -> Expr:
    left, right = comparable(args)
    if left.type == NULL:
        return TRUE if name == "<=>" else null(BOOLEAN)
    if isinstance(left, Literal) and not isinstance(right, Literal):
        name, left, right = _MIRRORED.get(name, name), right, left
    if name == "<=>" and is_null(right):
        return Call("is_null", (left,), BOOLEAN)
    return Call(name, (left, right), BOOLEAN)


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    return compare(call.name, args[0], args[1], call.args[0].type)


def run_null_safe(call: Call, args: Sequence[Value]) -> pa.Array:
    left, right = args
    both_null = pc.and_(pc.is_null(left), pc.is_null(right))
    return pc.or_(is_true(compare("=", left, right, call.args[0].type)), both_null)


def compare(operator: str, left: Value, right: Value, kind: pa.DataType) -> pa.Array:
    if pa.types.is_floating(kind):
        return _compare_floats(operator, left, right)
    if pa.types.is_decimal(kind):
        left, right = decimals.aligned([left, right], kind)
    return _KERNELS[operator](_flat(left), _flat(right))


def _flat(value: Value) -> Value:
    if isinstance(value, pa.Array) or not pa.types.is_nested(value.type):
        return flat_key(value)
    return flat_key(pa.repeat(value, 1))[0]


def _compare_floats(operator: str, left: Value, right: Value) -> pa.Array:
    if operator in _NEGATED:
        return pc.invert(_compare_floats(_NEGATED[operator], left, right))
    result = _KERNELS[operator](left, right)
    # For =, < and <=, IEEE's answer is wrong only where the right side is NaN.
    right_nan = pc.is_nan(right)
    if not (right_nan.as_py() if isinstance(right, pa.Scalar) else right_nan.true_count):
        return result
    if operator != "<=":
        right_nan = (pc.and_ if operator == "=" else pc.and_not)(right_nan, pc.is_nan(left))
    return pc.or_(result, right_nan)


def bind_in(name: str, args: Sequence[Expr]) -> Expr:
    subject, *items = args
    constants = [item for item in items if isinstance(item, Literal)]
    tests = [bind("=", (subject, item)) for item in items if not isinstance(item, Literal)]
    if len(constants) == 1:
        tests.insert(0, bind("=", (subject, constants[0])))
    elif constants:
        subject, *listed = comparable([subject, *constants])
        # A constant whose cast fails is no longer a literal.
        tests += [Call("=", (subject, item), BOOLEAN) for item in listed if not isinstance(item, Literal)]
        members = [item for item in listed if isinstance(item, Literal)]
        if subject.type == NULL:
            tests.insert(0, null(BOOLEAN))
        elif members:
            tests.insert(0, Call(name, (subject, *members), BOOLEAN))
    return logic.bind_connective("or", tests)


@dataclass(frozen=True)
class _Members:
    values: pa.Array  # neither NULL nor NaN
    unscaled: pa.Array | None  # the decimals that fit int64
    has_null: bool
    has_nan: bool


@per_call
def _members(call: Call) -> _Members:
    kind = stored(call.args[0].type)
    scalars = [item.scalar for item in call.args[1:] if isinstance(item, Literal)]
    listed = flat_key(from_scalars(scalars, kind))
    members, unscaled, has_nan = listed.drop_null(), None, False
    if pa.types.is_floating(kind):
        numbers = members.to_pylist()
        has_nan = any(map(math.isnan, numbers))
        zeros = [0.0, -0.0] if 0.0 in numbers else []
        members = pa.array([number for number in numbers if number and not math.isnan(number)] + zeros, kind)
    if pa.types.is_decimal(kind):
        unscaled = decimals.to_integer(narrowed(members), BIGINT).drop_null()
    return _Members(members, unscaled, listed.null_count > 0, has_nan)


def run_in(call: Call, scope: Scope) -> Value:
    members, subject = _members(call), flat_key(scope.evaluate(call.args[0]))
    if pa.types.is_dictionary(subject.type) and len(subject.dictionary) <= len(subject):
        return through_dictionary(_is_in(subject.dictionary, members), subject)
    if members.unscaled is None:
        subject = plain(subject, call.args[0].type)
    return _is_in(subject, members)


def _is_in(subject: pa.Array, members: _Members) -> pa.Array:
    listed = members.values if subject.type == members.values.type else members.unscaled
    assert listed is not None
    if 0 < len(listed) <= _FEW_ITEMS and pa.types.is_primitive(listed.type):
        found = pc.equal(subject, listed[0])
        for member in listed[1:]:
            found = pc.or_(found, pc.equal(subject, member))
    else:
        found = only_where(subject.is_valid(), pc.is_in(subject, listed))
    if members.has_nan:
        found = pc.or_(found, pc.is_nan(subject))
    return only_where(found, found) if members.has_null else found
