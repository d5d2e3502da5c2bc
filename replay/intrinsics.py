"""Ways to move memory that numba lacks, for use inside its kernels."""

from typing import Any

from llvmlite import ir
from numba import int64, njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from apex_mesh.common.protocol.wire import Array


def _pointer(_: Any, address: Any) -> Any:
    def cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.uint64)(address), cast


def _copy(_: Any, source: Any, out: Any) -> Any:
    """The C library's copy, which is faster than a loop."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old = context.make_array(source)(context, builder, arguments[0])
        new = context.make_array(out)(context, builder, arguments[1])
        cgutils.raw_memcpy(builder, new.data, old.data, old.nitems, source.dtype.bitwidth // 8)

    return types.void(source, out), emit


def _stream_line(_: Any, key: Any, changes: Any, marks: Any, out: Any) -> Any:
    """Writes eight words to the cache line at `out`: those at `key`, but for each of the low bits
    of `marks` the next word at `changes`. Returns how many bits that were.

    The write passes the cache by, so what it replaces is not read first. Other threads and devices
    are sure to see it only after a `fence`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        line, flags = ir.VectorType(word, 8), ir.VectorType(ir.IntType(1), 8)
        kind = ir.FunctionType(line, [word.as_pointer(), flags, line])
        expand = cgutils.get_or_insert_function(
            builder.module, kind, "llvm.masked.expandload.v8i64"
        )
        old = builder.load(builder.inttoptr(arguments[0], line.as_pointer()), align=8)
        new = builder.inttoptr(arguments[1], word.as_pointer())
        bits = builder.trunc(arguments[2], ir.IntType(8))
        merged = builder.call(expand, [new, builder.bitcast(bits, flags), old])
        store = builder.store(merged, builder.inttoptr(arguments[3], line.as_pointer()), align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return builder.zext(builder.ctpop(bits), word)

    return types.int64(types.int64, types.int64, types.int64, types.int64), emit


def _prefetch(_: Any, address: Any) -> Any:
    """Starts to load the cache line at any address, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read_data_soon = map(cgutils.int32_t, (0, 3, 1))
        place = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [place, *to_read_data_soon])

    return types.void(address), emit


def _fence(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit


pointer: Any = intrinsic(_pointer)
copy: Any = intrinsic(_copy)
prefetch: Any = intrinsic(_prefetch)
stream_line: Any = intrinsic(_stream_line)
fence: Any = intrinsic(_fence)


@njit(inline="always")
def address_of(array: Array) -> Any:
    return int64(array.ctypes.data)
