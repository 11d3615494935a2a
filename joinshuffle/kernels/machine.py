# mypy: allow-untyped-defs, allow-untyped-decorators, allow-untyped-calls
"""Provides processor instructions that numba does not offer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I32 = ir.IntType(32)


def _address(context, builder, signature, args):
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [context.cast(builder, args[1], signature.args[1], types.intp)])


@intrinsic
def _prefetch(_, array, index):
    def emit(context, builder, signature, args):
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])
        return context.get_dummy_value()

    return types.void(array, index), emit


def _loader(bits):
    @intrinsic
    def load(_, array, index):
        def emit(context, builder, signature, args):
            address = builder.bitcast(_address(context, builder, signature, args), ir.IntType(bits).as_pointer())
            value = builder.load(address, align=1)
            return value if bits == 64 else builder.zext(value, ir.IntType(64))

        return types.uint64(array, index), emit

    return load


@intrinsic
def _store64(_, array, index, value):
    def emit(context, builder, signature, args):
        address = builder.bitcast(_address(context, builder, signature, args), ir.IntType(64).as_pointer())
        builder.store(context.cast(builder, args[2], signature.args[2], types.uint64), address, align=1)
        return context.get_dummy_value()

    return types.void(array, index, value), emit


@intrinsic
def _popcount(_, value):
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def _bytes_at(_, address, size):
    kind = types.Array(types.uint8, 1, "C", readonly=True)

    def emit(context, builder, signature, args):
        array, one = context.make_array(kind)(context, builder), context.get_constant(types.intp, 1)
        data = builder.inttoptr(args[0], cgutils.voidptr_t)
        context.populate_array(array, data=data, shape=[args[1]], strides=[one], itemsize=one, meminfo=None)
        return array._getvalue()

    return kind(types.int64, types.int64), emit


bytes_at: Any = _bytes_at  # (address, size)
prefetch: Any = _prefetch  # (array, index)
load64: Any = _loader(64)  # (bytes, index), at any alignment
load32: Any = _loader(32)
store64: Any = _store64  # (bytes, index, value)
popcount: Any = _popcount
