"""The `rng` that models draw from. It gives the same numbers compiled and uncompiled."""

import ctypes
import math
from enum import IntEnum
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import overload, register_jitable

from pomcp_agent.errors import PomcpError
from pomcp_agent.native.jit import inline, model_code, primitive
from pomcp_agent.native.layout import I64, WORD, pointer
from pomcp_agent.native.struct import Struct

# SplitMix64 (Steele, Lea and Flood, 2014): one word of state, from which a call can be replayed.
_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
_MASK = (1 << 64) - 1


class Stream(IntEnum):
    """Consumers of randomness. Equal seeds give each an unrelated sequence."""

    WORLD = 0
    FILTER = 1
    SEARCH = 2
    ANALYSIS = 3
    SAMPLES = 4


def stream_seed(seed: int | None, stream: Stream) -> int:
    if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
        raise PomcpError(f"seed must be a whole number from 0 up, not {seed!r}")
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream),))
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


def _signed(bits: int) -> int:
    return bits - (bits >> 63 << 64)


def _emit_scramble(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    bits = args[0]
    for shift, factor in _ROUNDS:
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, I64(shift))), I64(_signed(factor)))
    return bits


@primitive(types.int64, _emit_scramble)
def scramble(bits: int) -> int:
    """A one-to-one hash of a 64-bit word."""
    bits &= _MASK
    for shift, factor in _ROUNDS:
        bits = (bits ^ bits >> shift) * factor & _MASK
    return _signed(bits)


@primitive(types.int64, lambda context, builder, signature, args: builder.mul(*args))
def wrapping_product(first: int, second: int) -> int:
    """Modulo 2^64. numba lets LLVM assume that `*` never overflows, and LLVM acts on that."""
    return _signed(first * second & _MASK)


def unscramble(bits: int) -> int:
    bits &= _MASK
    for shift, factor in reversed(_ROUNDS):
        bits = bits * pow(factor, -1, 1 << 64) & _MASK
        bits ^= bits >> shift ^ bits >> 2 * shift
    return _signed(bits)


def _emit_bits(builder: Any, rng: Any, count: int) -> Any:
    slot = pointer(builder, rng, I64)
    state = builder.add(builder.load(slot), I64(_signed(_INCREMENT)))
    builder.store(state, slot)
    bits = cgutils.alloca_once(builder, I64)
    builder.store(_emit_scramble(None, builder, None, [state]), bits)
    taped, tape = (builder.gep(slot, [I64(field)]) for field in (1, 2))
    with cgutils.if_unlikely(builder, builder.icmp_signed("!=", builder.load(taped), I64(0))):
        builder.store(builder.load(pointer(builder, builder.load(tape), I64)), bits)
        builder.store(builder.add(builder.load(tape), I64(WORD)), tape)
        builder.store(builder.sub(builder.load(taped), I64(1)), taped)
    return builder.lshr(builder.load(bits), I64(64 - count))


def _next_bits(rng: "Rng", count: int) -> int:
    rng.state = _signed(rng.state + _INCREMENT & _MASK)
    bits = scramble(rng.state)
    if rng.taped:
        bits = ctypes.c_int64.from_address(rng.tape).value
        rng.tape, rng.taped = rng.tape + WORD, rng.taped - 1
    return (bits & _MASK) >> 64 - count


_STEP, _PER_STEP = _signed(_INCREMENT), _signed(pow(_INCREMENT, -1, 1 << 64))


@inline
def bits_of_draw(seed: int, number: int) -> int:
    """What the draw with this number, from 0, takes from a generator in the state `seed`."""
    return scramble(seed + wrapping_product(number + 1, _STEP))


@inline
def draws_since(rng: "Rng", seed: int) -> int:
    return wrapping_product(rng.state - seed, _PER_STEP)


def _emit_index(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.lshr(builder.mul(_emit_bits(builder, args[0], 40), args[1]), I64(40))


@primitive(types.int64, _emit_index)
def draw_index(rng: "Rng", count: int) -> int:
    """Below a count of up to 2^24. LLVM can see that it is not negative, and drops those checks."""
    return _next_bits(rng, 40) * count >> 40


def _emit_draw(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    bits = _emit_bits(builder, args[0], 53)
    return builder.fmul(builder.sitofp(bits, ir.DoubleType()), ir.DoubleType()(2.0**-53))


@primitive(types.float64, _emit_draw)
def draw(rng: "Rng") -> float:
    """A uniform number in [0, 1)."""
    return _next_bits(rng, 53) * 2.0**-53


def _by_type(python_type: Any, numba_type: Any, matching: Any, otherwise: Any) -> Any:
    """One of two functions, chosen by the first argument's type, compiled or not."""

    def dispatch(*arguments: Any) -> Any:
        return (matching if isinstance(arguments[0], python_type) else otherwise)(*arguments)

    @overload(dispatch, strict=False, jit_options={"forceinline": True})
    def _compile(*arguments: Any) -> Any:
        return matching if isinstance(arguments[0], numba_type) else otherwise

    return dispatch


@register_jitable
def _draw_array(size: Any, rng: "Rng") -> Any:
    values = np.empty(size)
    for index in range(values.size):
        values.flat[index] = draw(rng)
    return values


# fmt: off
_CENTRE = (
    (-39.69683028665376, -54.47609879822406), (220.9460984245205, 161.5858368580409),
    (-275.9285104469687, -155.6989798598866), (138.3577518672690, 66.80131188771972),
    (-30.66479806614716, -13.28068155288572), (2.506628277459239, 1.0),
)
_TAIL = (
    (-0.007784894002430293, 0.0), (-0.3223964580411365, 0.007784695709041462),
    (-2.400758277161838, 0.3224671290700398), (-2.549732539343734, 2.445134137142996),
    (4.374664141464968, 3.754408661907416), (2.938163982698783, 1.0),
)
# fmt: on


@register_jitable(forceinline=True, error_model="numpy")
def _rational(c: Any, x: float) -> float:
    above = ((((c[0][0] * x + c[1][0]) * x + c[2][0]) * x + c[3][0]) * x + c[4][0]) * x + c[5][0]
    below = ((((c[0][1] * x + c[1][1]) * x + c[2][1]) * x + c[3][1]) * x + c[4][1]) * x + c[5][1]
    return above / below


@register_jitable(forceinline=True)
def normal_quantile(uniform: float) -> float:
    """Acklam's approximation, within 1.2e-9 of the value.

    One draw for each number keeps near draws near, and puts rare numbers in the draw's tails.
    """
    offset = uniform - 0.5
    if abs(offset) < 0.47575:
        return offset * _rational(_CENTRE, offset * offset)
    tail = min(uniform, 1.0 - uniform) + 2.0**-54
    return math.copysign(_rational(_TAIL, math.sqrt(-2.0 * math.log(tail))), offset)


@register_jitable
def _normal_array(size: Any, rng: "Rng") -> Any:
    values = np.empty(size)
    for index in range(values.size):
        values.flat[index] = normal_quantile(draw(rng))
    return values


def _draw_below(size: None, rng: "Rng", span: int) -> int:
    if span >> 32:  # one draw holds 53 bits, too few to be even over a range this wide
        return (int(draw(rng) * 2.0**31) << 32 | int(draw(rng) * 2.0**32)) % span
    return int(draw(rng) * span)


_NONE = (type(None), types.NoneType)
_COUNT = (int | np.integer, types.Integer)
_uniforms = _by_type(*_NONE, lambda size, rng: draw(rng), lambda size, rng: _draw_array(size, rng))
_normals = _by_type(
    *_NONE, lambda size, rng: normal_quantile(draw(rng)), lambda size, rng: _normal_array(size, rng)
)
_below = _by_type(
    *_NONE, _draw_below, lambda size, rng, span: (_draw_array(size, rng) * span).astype(np.int64)
)
# Array parameters get one draw for each element, as in NumPy.
_shape = _by_type(np.ndarray, types.Array, lambda array: array.shape, lambda number: None)
_size = _by_type(*_NONE, lambda size, given: _shape(given), lambda size, given: size)
_count = _by_type(*_COUNT, lambda count: count, lambda options: len(options))
_pick = _by_type(*_COUNT, lambda count, index: index, lambda options, index: options[index])


_RARE = 2.0**-12


@register_jitable
def _rare_index(probabilities: Any, target: float) -> int:
    """As if the options were in rising order of their chances."""
    chosen, highest = 0, -1.0
    for index in range(len(probabilities)):
        own, below = probabilities[index], 0.0
        for other in range(len(probabilities) if 0 < own < _RARE else 0):
            chance = probabilities[other]
            below += chance if chance < own or (chance == own and other < index) else 0.0
        if 0 < own < _RARE and highest < below <= target:
            chosen, highest = index, below
    return chosen


@register_jitable
def _weighted_index(rng: "Rng", probabilities: Any, count: int) -> int:
    """A few rare options take the lowest draws, which is where planners look for rare outcomes."""
    if len(probabilities) != count:
        raise ValueError("rng.choice needs one probability for each option")
    target, total, chosen, least = draw(rng), 0.0, 0, _RARE if count <= 64 else 0.0
    for index in range(count):
        if probabilities[index] < 0:
            raise ValueError("the probabilities given to rng.choice include a negative one")
        total += probabilities[index] if probabilities[index] < least else 0.0
    rare = target < total
    for index in range(count):
        if total <= target and probabilities[index] >= least and probabilities[index] > 0:
            chosen = index
        total += 0.0 if probabilities[index] < least else probabilities[index]
    if not abs(total - 1.0) < 1e-6:
        raise ValueError("the probabilities given to rng.choice do not total 1 but", total)
    return _rare_index(probabilities, target) if rare else chosen


class Rng(Struct):
    """The everyday methods of `numpy.random.Generator`, with the same arguments."""

    state: int
    taped: int  # so many of the next draws take their bits from `tape`
    tape: int  # an address

    def random(self, size: Any = None) -> Any:
        return _uniforms(size, self)

    def integers(self, low: Any, high: Any = None, size: Any = None) -> Any:
        if high is None:
            start, span = 0, int(low)
        else:
            start, span = int(low), int(high) - int(low)
        if span <= 0:
            raise ValueError("rng.integers was given an empty range")
        return start + _below(size, self, span)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * self.random(_size(size, high - low))

    def standard_normal(self, size: Any = None) -> Any:
        return _normals(size, self)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * self.standard_normal(_size(size, loc + scale))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return -scale * np.log(1.0 - self.random(_size(size, scale)))

    def choice(self, a: Any, size: None = None, p: Any = None) -> Any:
        if size is not None:
            raise ValueError("rng.choice draws one item at a time; pass probabilities as p=...")
        count = _count(a)
        if p is None:
            return _pick(a, self.integers(count))
        return _pick(a, _weighted_index(self, p, count))


RNG_METHODS = (
    "random",
    "integers",
    "uniform",
    "standard_normal",
    "normal",
    "exponential",
    "choice",
)
Rng.compiled_methods.update({name: model_code(getattr(Rng, name)) for name in RNG_METHODS})
