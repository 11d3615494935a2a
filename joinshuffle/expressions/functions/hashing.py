"""Implements Teradata's hashing functions with the code that assigns rows to partitions.

The binder gives HASHAMP and HASHBAKAMP the number of partitions as their first argument.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import from_values, narrowed
from joinshuffle.columns.views import values
from joinshuffle.errors import Error
from joinshuffle.expressions.casts.conversion import cast
from joinshuffle.expressions.values.literals import literal
from joinshuffle.expressions.values.vectors import Scope, Value, as_arrays, wrong_types
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.placement import BUCKET_BITS, backup_of, partitions_of, row_hashes
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, NULL, is_comparable

_ROW_HASH_BITS = 32


def bind_hash(name: str, args: Sequence[Expr]) -> Expr:
    if not args:
        return literal(2**_ROW_HASH_BITS - 1, BIGINT)
    if not all(is_comparable(arg.type) for arg in args):
        raise wrong_types(name, args)
    return Call(name, tuple(args), BIGINT)


def run_hash(call: Call, scope: Scope) -> Value:
    arrays = [scope.evaluate(arg) for arg in call.args]
    hashes = row_hashes(arrays, [arg.type for arg in call.args], len(arrays[0]))
    return from_values(hashes if call.name == "hash" else hashes >> np.uint64(64 - _ROW_HASH_BITS), BIGINT)


def _integer(name: str, arg: Expr) -> Expr:
    if not pa.types.is_integer(arg.type) and arg.type != NULL:
        raise wrong_types(name, [arg])
    return cast(arg, BIGINT)


def _within(call: Call, array: pa.Array, bits: int) -> Array:
    numbers = values(narrowed(array).fill_null(0), np.uint64)
    if (outside := numbers >> np.uint64(bits) != 0).any():
        raise Error(f"{call.name.upper()} takes 0 to {2**bits - 1}, not {array[int(outside.argmax())]}")
    return numbers


def bind_bucket(name: str, args: Sequence[Expr]) -> Expr:
    return Call(name, (_integer(name, args[0]),), BIGINT) if args else literal(2**BUCKET_BITS - 1, BIGINT)


def run_bucket(call: Call, args: Sequence[Value]) -> pa.Array:
    buckets = _within(call, args[0], _ROW_HASH_BITS) >> np.uint64(_ROW_HASH_BITS - BUCKET_BITS)
    return from_values(buckets, BIGINT, args[0])


def bind_amp(name: str, args: Sequence[Expr]) -> Expr:
    partitions, *buckets = args
    assert isinstance(partitions, Literal)
    if len(buckets) > 1:
        raise Error(f"Wrong number of arguments to {name.upper()}: it takes 0 to 1, not {len(buckets)}")
    if name == "hashbakamp" and partitions.scalar.as_py() == 1:
        return literal(None, BIGINT)
    if not buckets:
        return literal(partitions.scalar.as_py() - 1, BIGINT)
    return Call(name, (partitions, _integer(name, buckets[0])), BIGINT)


def run_amp(call: Call, args: Sequence[Value]) -> pa.Array:
    counts, array = as_arrays(args)
    count, buckets = counts[0].as_py(), _within(call, array, BUCKET_BITS)
    partitions = partitions_of(buckets << np.uint64(64 - BUCKET_BITS), count).astype(np.int64)
    if call.name == "hashbakamp":
        partitions = backup_of(partitions, buckets.astype(np.int64), count)
    return from_values(partitions, BIGINT, array)
