"""Vector instructions on chosen rows of a float32 matrix, for layers whose inputs are mostly 0.

Every argument is an address, but for the count. A whole row stays in registers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types

from pomcp_agent.native.jit import primitive
from pomcp_agent.native.layout import pointer

_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_Operation = Callable[[int, int, int, int, int], None]  # (vector, matrix, chosen, factors, count)


class RowOperations(NamedTuple):
    add_rows: _Operation  # vector += sum of factors[i] * matrix[chosen[i]]
    add_to_rows: _Operation  # matrix[chosen[i]] += factors[i] * vector
    dot_rows: _Operation  # factors[i] = matrix[chosen[i]] . vector


def row_operations(width: int) -> RowOperations:
    row = ir.VectorType(_F32, width)

    def spread(builder: Any, address: Any) -> Any:
        first = builder.insert_element(row(None), builder.load(address), _I32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_I32, width)([0] * width))

    def multiply_add(builder: Any, first: Any, second: Any, third: Any) -> Any:
        product = builder.fmul(first, second, flags=["contract"])
        return builder.fadd(product, third, flags=["contract"])

    def add_row(builder: Any, vector: Any, address: Any, factor: Any) -> None:
        weights = builder.load(address, align=4)
        total = multiply_add(builder, weights, spread(builder, factor), builder.load(vector))
        builder.store(total, vector)

    def add_to_row(builder: Any, vector: Any, address: Any, factor: Any) -> None:
        before = builder.load(address, align=4)
        total = multiply_add(builder, builder.load(vector), spread(builder, factor), before)
        builder.store(total, address, align=4)

    def dot_row(builder: Any, vector: Any, address: Any, factor: Any) -> None:
        folded = builder.fmul(
            builder.load(vector), builder.load(address, align=4), flags=["contract"]
        )
        while (half := folded.type.count // 2) > 0:
            low, high = (
                builder.shuffle_vector(
                    folded, folded, ir.VectorType(_I32, half)([*range(at, at + half)])
                )
                for at in (0, half)
            )
            folded = builder.fadd(low, high, flags=["contract"])
        builder.store(builder.extract_element(folded, _I32(0)), factor)

    def operation(each: Any) -> _Operation:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            given, matrix, chosen, factors = map(
                pointer, [builder] * 4, args, (row, row, _I32, _F32)
            )
            vector = cgutils.alloca_once(builder, row)
            builder.store(builder.load(given, align=4), vector)
            with cgutils.for_range(builder, args[4]) as loop:
                number = builder.sext(builder.load(builder.gep(chosen, [loop.index])), _I64)
                each(
                    builder,
                    vector,
                    builder.gep(matrix, [number]),
                    builder.gep(factors, [loop.index]),
                )
            if each is add_row:
                builder.store(builder.load(vector), given, align=4)
            return context.get_dummy_value()

        def function(vector: int, matrix: int, chosen: int, factors: int, count: int) -> None:
            raise TypeError("only compiled code has vector instructions")

        return primitive(types.none, emit)(function)

    return RowOperations(*map(operation, (add_row, add_to_row, dot_row)))


def _emit_positives(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    row = ir.VectorType(_F32, 64)
    numbers = builder.load(pointer(builder, args[0], row), align=4)
    return builder.bitcast(builder.fcmp_ordered(">", numbers, row(None)), _I64)


@primitive(types.int64, _emit_positives)
def positives(vector: int) -> int:
    """A bit for each of 64 numbers."""
    raise TypeError("only compiled code has vector instructions")


@primitive(
    types.int64, lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))
)
def lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1
