"""Ways to move memory that numba lacks, for use inside its kernels."""

from typing import Any

from llvmlite import ir
from numba import int64, njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from apex_mesh.common.wire import Array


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


def _stream_line(_: Any, source: Any, out: Any) -> Any:
    """Copies 64 bytes between two addresses, into one whole cache line."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(ir.IntType(64), 8).as_pointer()
        old, new = (builder.inttoptr(address, line) for address in arguments)
        store = builder.store(builder.load(old, align=8), new, align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(source, out), emit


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
lowest_bit: Any = trailing_zeros


@njit(inline="always")
def address_of(array: Array) -> Any:
    return int64(array.ctypes.data)


@njit(inline="always")
def stream(words: Array, out: Array) -> None:
    """Copies past the cache, so that the memory which is replaced need not be read first.

    Other threads and devices are sure to see the result only after a `fence`.
    """
    start = min(len(words), -address_of(out) % 64 // 8)
    end = len(words) - (len(words) - start) % 8
    for i in range(start, end, 8):
        stream_line(address_of(words) + 8 * i, address_of(out) + 8 * i)
    copy(words[:start], out)
    copy(words[end:], out[end:])
