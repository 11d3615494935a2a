"""Computes MD5 and SHA256, as lower-case hexadecimal text. Text is digested as UTF-8."""

import hashlib
from collections.abc import Sequence

import pyarrow as pa

from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.values.vectors import Value
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import BLOB, TEXT

_ALGORITHMS = {"md5": hashlib.md5, "sha256": hashlib.sha256}
NAMES = tuple(_ALGORITHMS)


def bind(name: str, args: Sequence[Expr]) -> Expr:
    return Call(name, converted(name, args, [BLOB if args[0].type == BLOB else TEXT]), TEXT)


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    digest, values = _ALGORITHMS[call.name], args[0].cast(pa.large_binary()).to_pylist()
    return pa.array([None if v is None else digest(v, usedforsecurity=False).hexdigest() for v in values], TEXT)
