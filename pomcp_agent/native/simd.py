"""Loops written for the processor's vector unit.

A page holds LANES vectors side by side as float32: one row for each coordinate, then one row of
constants. LLVM splits the operations below over whatever registers the machine has.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from pomcp_agent.native.jit import primitive
from pomcp_agent.native.layout import I64, pointer
from pomcp_agent.native.struct import Indices, Singles

LANES = 64
_F32, _I32 = ir.FloatType(), ir.IntType(32)
_ROW = ir.VectorType(_F32, LANES)
_RESULT = types.Tuple((types.float64, types.int64))
_TINY = 1e-30


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _shuffle(builder: Any, row: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(row, row, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _spread(builder: Any, number: Any) -> Any:
    return _shuffle(builder, builder.insert_element(_ROW(None), number, _I32(0)), [0] * LANES)


def _emit_best(context: Any, builder: Any, row: Any) -> Any:
    """The largest number in a row, and its first lane."""
    folded, width = row, LANES
    while width > 1:
        width //= 2
        halves = (_shuffle(builder, folded, range(at, at + width)) for at in (0, width))
        folded = _larger(builder, *halves)
    best = builder.extract_element(folded, _I32(0))
    hits = builder.bitcast(builder.fcmp_ordered("==", row, _spread(builder, best)), I64)
    lane = builder.and_(builder.cttz(hits, ir.IntType(1)(0)), I64(LANES - 1))
    return context.make_tuple(builder, _RESULT, [builder.fpext(best, ir.DoubleType()), lane])


def _scanner(summing: bool) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        page, rows = pointer(builder, args[0], _ROW), args[1]
        places, factors = (
            context.make_array(signature.args[index])(context, builder, args[index]).data
            for index in (2, 3)
        )
        constants = builder.load(builder.gep(page, [rows]), align=4)
        folded = cgutils.alloca_once_value(builder, constants if summing else _ROW([_TINY] * LANES))
        with cgutils.for_range(builder, args[4]) as loop:
            place = builder.sext(builder.load(builder.gep(places, [loop.index])), I64)
            factor = _spread(builder, builder.load(builder.gep(factors, [loop.index])))
            row = builder.load(builder.gep(page, [place]), align=4)
            product, so_far = builder.fmul(row, factor, flags=["contract"]), builder.load(folded)
            if summing:
                builder.store(builder.fadd(so_far, product, flags=["contract"]), folded)
            else:
                builder.store(_larger(builder, product, so_far), folded)
        result = builder.load(folded)
        return _emit_best(context, builder, result if summing else builder.fdiv(constants, result))

    return emit


def _page(address: int, rows: int) -> Any:
    memory = (ctypes.c_float * ((rows + 1) * LANES)).from_address(address)
    return np.ctypeslib.as_array(memory).reshape(-1, LANES)


@primitive(_RESULT, _scanner(summing=True))
def best_sum(
    page: int, rows: int, places: Indices, factors: Singles, count: int
) -> tuple[float, int]:
    """The largest constant + sum of factor * coordinate, over `count` places, and its lane."""
    table = _page(page, rows)
    scores = table[rows] + factors[:count] @ table[places[:count]]
    return float(scores.max()), int(scores.argmax())


@primitive(_RESULT, _scanner(summing=False))
def best_ratio(
    page: int, rows: int, places: Indices, factors: Singles, count: int
) -> tuple[float, int]:
    """The largest constant / maximum of factor * coordinate, and its lane."""
    table = _page(page, rows)
    products = factors[:count, None] * table[places[:count]]
    scores = table[rows] / products.max(axis=0, initial=_TINY)
    return float(scores.max()), int(scores.argmax())


_BLOCK, _CHAINS = 32, 4  # separate sums hide the latency of a multiply-add


def _emit_product(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    target, bias, matrix = (
        context.make_array(kind)(context, builder, array)
        for kind, array in zip(signature.args[:3], args, strict=False)
    )
    block, factors, rows = ir.VectorType(_F32, _BLOCK), pointer(builder, args[3], _F32), args[4]
    whole = builder.sdiv(rows, I64(_CHAINS))
    sums = [cgutils.alloca_once(builder, block) for _ in range(_CHAINS)]

    def at(array: Any, index: Any) -> Any:
        return builder.bitcast(builder.gep(array.data, [index]), block.as_pointer())

    def add_row(total: Any, row: Any, column: Any) -> None:
        factor = builder.insert_element(
            block(None), builder.load(builder.gep(factors, [row])), _I32(0)
        )
        weights = builder.load(
            at(matrix, builder.add(builder.mul(row, bias.nitems), column)), align=4
        )
        product = builder.fmul(weights, _shuffle(builder, factor, [0] * _BLOCK), flags=["contract"])
        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)

    with cgutils.for_range_slice(builder, I64(0), bias.nitems, I64(_BLOCK)) as (column, _):
        for chain, total in enumerate(sums):
            builder.store(
                block([0] * _BLOCK) if chain else builder.load(at(bias, column), align=4), total
            )
        with cgutils.for_range(builder, whole) as loop:
            for chain, total in enumerate(sums):
                add_row(
                    total, builder.add(builder.mul(loop.index, I64(_CHAINS)), I64(chain)), column
                )
        with cgutils.for_range(builder, rows, start=builder.mul(whole, I64(_CHAINS))) as loop:
            add_row(sums[0], loop.index, column)
        result = functools.reduce(builder.fadd, map(builder.load, sums))
        builder.store(result, at(target, column), align=4)
    return context.get_dummy_value()


@primitive(types.none, _emit_product)
def add_product(target: Singles, bias: Singles, matrix: Singles, factors: int, rows: int) -> None:
    """target = bias + factors @ matrix. `factors` is an address, and the width a multiple of 32."""
    vector = np.frombuffer(ctypes.string_at(factors, 4 * rows), np.float32)
    target[: len(bias)] = bias + vector @ matrix.reshape(rows, len(bias))


BYTE_LANES, BYTE_CAP = 128, 7
_BYTES = ir.VectorType(ir.IntType(8), BYTE_LANES)


def _emit_distances(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    table, offsets, readings, count, scores = args
    byte, lanes = _BYTES.element, ir.VectorType(ir.IntType(32), BYTE_LANES)

    def lesser(first: Any, second: Any) -> Any:
        return builder.select(builder.icmp_unsigned("<", first, second), first, second)

    total = cgutils.alloca_once_value(builder, _BYTES([0] * BYTE_LANES))
    with cgutils.for_range(builder, count) as loop:
        shift = builder.load(builder.gep(pointer(builder, offsets, I64), [loop.index]))
        expected = builder.load(pointer(builder, builder.add(table, shift), _BYTES), align=1)
        reading = builder.load(builder.gep(pointer(builder, readings, byte), [loop.index]))
        first = builder.insert_element(_BYTES(None), reading, lanes.element(0))
        measured = builder.shuffle_vector(first, first, lanes([0] * BYTE_LANES))
        low = lesser(expected, measured)
        gap = builder.add(builder.sub(expected, low), builder.sub(measured, low))
        builder.store(
            builder.add(builder.load(total), lesser(gap, _BYTES([BYTE_CAP] * BYTE_LANES))), total
        )
    builder.store(result := builder.load(total), pointer(builder, scores, _BYTES), align=1)
    kind, name = ir.FunctionType(byte, [_BYTES]), f"llvm.vector.reduce.umin.v{BYTE_LANES}i8"
    least = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [result])
    return builder.zext(least, I64)


@primitive(types.int64, _emit_distances)
def capped_distances(table: int, offsets: int, readings: int, count: int, scores: int) -> int:
    """scores[j] = sum over i of min(|table[offsets[i] + j] - readings[i]|, BYTE_CAP), in bytes.

    All but `count` are addresses. Returns the least score.
    """
    row = np.frombuffer(ctypes.string_at(table, 2 * BYTE_LANES), np.uint8).astype(int)
    shifts = np.frombuffer(ctypes.string_at(offsets, 8 * count), np.int64)
    measured = np.frombuffer(ctypes.string_at(readings, count), np.uint8)
    gaps = np.abs(row[shifts + np.arange(BYTE_LANES)[:, None]] - measured)
    totals = np.minimum(gaps, BYTE_CAP).sum(axis=1).astype(np.uint8)
    ctypes.memmove(scores, totals.tobytes(), BYTE_LANES)
    return int(totals.min())
