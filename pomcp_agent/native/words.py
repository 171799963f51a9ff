"""Opaque values at raw addresses: copying, comparing and hashing them."""

import ctypes
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from pomcp_agent.native.flat import NUMBER_TYPES
from pomcp_agent.native.jit import inline, primitive
from pomcp_agent.native.layout import I64, WORD, make_array, pointer
from pomcp_agent.native.rng import scramble


def _emit_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.ptrtoint(builder.gep(array.data, [index]), I64)


@primitive(types.int64, _emit_address)
def address_of(array: NDArray[Any], index: int) -> int:
    return array.ctypes.data + WORD * index


def _emit_word(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(builder.gep(pointer(builder, args[0], I64), [args[1]]))


@primitive(types.int64, _emit_word)
def word_at(address: int, index: int) -> int:
    return ctypes.c_int64.from_address(address + WORD * index).value


def _viewer(element: Any) -> Any:
    """Raw memory as an array that is as long as the caller knows it to be."""
    kind = types.Array(element, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return make_array(context, builder, kind, args[0], [I64(1 << 40)])

    return intrinsic(lambda typing, address: (kind(address), emit))


words_at, floats_at, singles_at = map(_viewer, (types.int64, types.float64, types.float32))


def _emit_number(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    result = cgutils.alloca_once(builder, context.get_value_type(types.float64))
    for index, name in enumerate(NUMBER_TYPES):
        with builder.if_then(builder.icmp_signed("==", args[1], I64(index))):
            kind = getattr(types, name)
            number = builder.load(pointer(builder, args[0], context.get_value_type(kind)))
            builder.store(context.cast(builder, number, kind, types.float64), result)
    return builder.load(result)


@primitive(types.float64, _emit_number)
def number_at(address: int, kind: int) -> float:
    return float(np.frombuffer(ctypes.string_at(address, WORD), NUMBER_TYPES[kind])[0])


def _emit_copy(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    target, source = (pointer(builder, address, I64) for address in args[:2])
    cgutils.raw_memmove(builder, target, source, args[2], WORD)
    return context.get_dummy_value()


@primitive(types.none, _emit_copy)
def copy_words(target: int, source: int, count: int) -> None:
    ctypes.memmove(target, source, WORD * count)


@inline
def mask_words(target: int, source: int, mask: NDArray[np.int64]) -> None:
    for index in range(len(mask)):
        words_at(target)[index] = word_at(source, index) & mask[index]


@inline
def same_words(first: int, second: int, words: int) -> bool:
    difference = 0
    for index in range(words):
        difference |= word_at(first, index) ^ word_at(second, index)
    return difference == 0


@inline
def hash_words(address: int, words: int) -> int:
    """One-to-one for a single word."""
    key = 0
    for index in range(words):
        key = scramble(key ^ word_at(address, index))
    return key
