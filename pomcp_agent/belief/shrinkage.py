"""Spreads hidden real constants anew, where the history is too long or too noisy to replay.

The kernel of Liu and West (2001) keeps the mean and covariance: e' = a e + h z, with a^2 + h^2 = 1
and z standard normal. Here e is the constants' residual given the state's other real numbers, so
their correlation is kept too, and modes with a gap between them move apart from each other.
"""

import math

import numpy as np

from pomcp_agent.belief import accumulator
from pomcp_agent.belief.history import UNTRACED
from pomcp_agent.belief.particles import Particles, adopt_pool
from pomcp_agent.belief.weighted_states import golden_quantile, locate, restrict, state_at
from pomcp_agent.native.clock import begin, spend
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.rng import draw, normal_quantile, scramble
from pomcp_agent.native.struct import Floats, Indices, Struct, Words, allocate
from pomcp_agent.native.value_index import candidate, find_slot
from pomcp_agent.native.words import copy_words, floats_at, word_at

_MOST_CONSTANTS, _MOST_OTHERS = 16, 8  # in one move; further constants wait for the next
_SIZE = _MOST_CONSTANTS + _MOST_OTHERS
_SAMPLES, _SLOTS = 1024, 4096
_CONCENTRATED, _GAUSSIAN_WIDTH = 0.02, 0.6
_BINS, _GAP, _MOST_CUTS, _LEAST_IN_MODE = 24, 3, 4, 8


class Shrinkage(Struct):
    particles: Particles
    reals: Indices  # the words of a state that hold real numbers
    lows: Floats  # (words): the range of each in the prior
    highs: Floats
    chosen: Indices  # (_SIZE): other real words, and then the constants that move
    size: int
    others: int
    cut_words: Indices  # (_MOST_CUTS)
    cuts: Floats
    cut_count: int
    sample: Indices  # (_SAMPLES)
    keys: Words  # (_SLOTS)
    counts: Floats  # (_SLOTS)
    means: Floats  # (modes * _SIZE)
    roots: Floats  # (modes * _SIZE * _SIZE): Cholesky factors of the covariances
    residuals: Floats  # (2 * _SIZE)

    def __init__(self, particles: Particles, reals: Indices) -> None:
        words, modes = particles.posterior.words, 1 << _MOST_CUTS
        super().__init__(
            particles=particles,
            reals=reals,
            lows=np.zeros(words),
            highs=np.zeros(words),
            chosen=np.zeros(_SIZE, np.int32),
            cut_words=np.zeros(_MOST_CUTS, np.int32),
            cuts=np.zeros(_MOST_CUTS),
            sample=allocate(_SAMPLES, np.int32),
            keys=allocate(_SLOTS, np.int64),
            counts=allocate(_SLOTS, np.float64),
            means=allocate(modes * _SIZE, np.float64),
            roots=allocate(modes * _SIZE * _SIZE, np.float64),
            residuals=np.zeros(2 * _SIZE),
        )


@kernel
def distinct_constants(shrinkage: Shrinkage) -> float:
    """Their effective number: 1 over the chance that two draws from the belief share them."""
    particles, keys, counts, pairs = shrinkage.particles, shrinkage.keys, shrinkage.counts, 1.0
    counts.fill(0.0)
    for turn in range(_SAMPLES):
        index = shrinkage.sample[turn] = locate(particles.posterior, draw(particles.rng))
        state, key = state_at(particles.posterior, index), 0
        for word in particles.constants[: particles.constant_count]:
            key = scramble(key ^ word_at(state, as_int(word)))
        slot = key & (_SLOTS - 1)
        while counts[slot] and keys[slot] != key:
            slot = (slot + 1) & (_SLOTS - 1)
        pairs += counts[slot]
        keys[slot], counts[slot] = key, counts[slot] + 1
    return 0.5 * _SAMPLES * (_SAMPLES - 1) / pairs


@inline
def _sampled(shrinkage: Shrinkage, turn: int) -> int:
    return state_at(shrinkage.particles.posterior, as_int(shrinkage.sample[turn]))


@inline
def _choose_words(shrinkage: Shrinkage) -> None:
    particles, chosen, size = shrinkage.particles, shrinkage.chosen, 0
    constants = particles.constants[: particles.constant_count]
    for word in shrinkage.reals:
        constant = False
        for other in constants:
            constant |= other == word
        if not constant and size < _MOST_OTHERS:
            chosen[size], size = word, size + 1
    shrinkage.others, first = size, int(draw(particles.rng) * len(constants))
    shrinkage.size = size + min(len(constants), _MOST_CONSTANTS)
    for place in range(size, shrinkage.size):
        chosen[place] = constants[(first + place) % len(constants)]


@inline
def _cut_at_gaps(shrinkage: Shrinkage, word: int) -> None:
    low, high, counts = math.inf, -math.inf, shrinkage.counts[: _BINS + 1]
    for turn in range(_SAMPLES):
        number = floats_at(_sampled(shrinkage, turn))[word]
        low, high = min(low, number), max(high, number)
    if not 0 < high - low < math.inf:
        return
    counts.fill(0.0)
    for turn in range(_SAMPLES):
        number = floats_at(_sampled(shrinkage, turn))[word]
        counts[int((number - low) / (high - low) * _BINS)] += 1
    below, empty = 0.0, 0
    for place in range(_BINS + 1):
        parts = _LEAST_IN_MODE <= below <= _SAMPLES - _LEAST_IN_MODE
        if counts[place] and empty >= _GAP and parts and shrinkage.cut_count < _MOST_CUTS:
            shrinkage.cut_words[shrinkage.cut_count] = word
            shrinkage.cuts[shrinkage.cut_count] = low + (place - empty / 2) / _BINS * (high - low)
            shrinkage.cut_count += 1
        below, empty = below + counts[place], 0 if counts[place] else empty + 1


@inline
def _mode_of(shrinkage: Shrinkage, state: Floats) -> int:
    mode = 0
    for cut in range(shrinkage.cut_count):
        mode |= (state[shrinkage.cut_words[cut]] > shrinkage.cuts[cut]) << cut
    return mode


@inline
def _fit_mode(shrinkage: Shrinkage, mode: int) -> None:
    size, chosen, members = shrinkage.size, shrinkage.chosen, 0
    mean = shrinkage.means[mode * _SIZE :][:size]
    root = shrinkage.roots[mode * _SIZE * _SIZE :][: size * size]
    mean.fill(0.0)
    root.fill(0.0)
    for turn in range(_SAMPLES):
        state = floats_at(_sampled(shrinkage, turn))
        if _mode_of(shrinkage, state) == mode:
            members += 1
            for row in range(size):  # Welford's update
                gap = shrinkage.residuals[row] = state[chosen[row]] - mean[row]
                mean[row] += gap / members
                for column in range(row + 1):
                    root[row * size + column] += gap * (state[chosen[column]] - mean[column])
    for row in range(size):
        variance = root[row * size + row] / max(members, 1)
        for column in range(row + 1):
            rest = root[row * size + column] / max(members, 1)
            for earlier in range(column):
                rest -= root[row * size + earlier] * root[column * size + earlier]
            pivot = root[column * size + column]
            if column == row:
                root[row * size + row] = math.sqrt(rest) if rest > 1e-12 * variance else 0.0
            else:
                root[row * size + column] = rest / pivot if pivot else 0.0


@inline
def _is_concentrated(shrinkage: Shrinkage) -> bool:
    """Far narrower than the prior, and so nearly Gaussian (Bernstein and von Mises)."""
    size, narrow = shrinkage.size, True
    for mode in range(1 << shrinkage.cut_count):
        root = shrinkage.roots[mode * _SIZE * _SIZE :]
        for row in range(shrinkage.others, size):
            word = shrinkage.chosen[row]
            most = _CONCENTRATED * (shrinkage.highs[word] - shrinkage.lows[word])
            for column in range(row + 1):
                narrow &= abs(root[row * size + column]) < most
    return narrow


@inline
def _move(shrinkage: Shrinkage, state: Floats, shrink: float, width: float) -> None:
    """A move that would leave the range of the prior is not made."""
    size, chosen, mode = shrinkage.size, shrinkage.chosen, _mode_of(shrinkage, state)
    mean, root = shrinkage.means[mode * _SIZE :], shrinkage.roots[mode * _SIZE * _SIZE :]
    residuals, moved = shrinkage.residuals, shrinkage.residuals[_SIZE:]
    for row in range(size):
        rest = state[chosen[row]] - mean[row]
        for column in range(row):
            rest -= root[row * size + column] * residuals[column]
        residuals[row] = rest / root[row * size + row] if root[row * size + row] else 0.0
    for row in range(shrinkage.others, size):
        noise = normal_quantile(draw(shrinkage.particles.rng))
        residuals[row], word = (shrink - 1) * residuals[row] + width * noise, chosen[row]
        moved[row] = now = state[word]
        for column in range(shrinkage.others, row + 1):
            moved[row] += root[row * size + column] * residuals[column]
        if not min(shrinkage.lows[word], now) <= moved[row] <= max(shrinkage.highs[word], now):
            return
    for row in range(shrinkage.others, size):
        state[chosen[row]] = moved[row]


@kernel
def spread_constants(
    shrinkage: Shrinkage, distinct: float, draws: int, steady: bool, deadline: int
) -> None:
    """Follows `distinct_constants`, and uses its sample. `steady` dynamics have no noise."""
    particles = shrinkage.particles
    pool, posterior = particles.pool, particles.posterior
    _choose_words(shrinkage)
    shrinkage.cut_count, moving = 0, shrinkage.size - shrinkage.others
    for place in range(shrinkage.others, shrinkage.size):
        _cut_at_gaps(shrinkage, as_int(shrinkage.chosen[place]))
    for mode in range(1 << shrinkage.cut_count):
        _fit_mode(shrinkage, mode)
    width = 0.7 * (4 / (distinct * (moving + 2))) ** (1 / (moving + 4))  # after Silverman (1986)
    if steady and _is_concentrated(shrinkage):
        width = _GAUSSIAN_WIDTH
    # So few distinct values lose 1 / n of the variance, and as much again from its logarithm.
    shrink = math.sqrt(1.0 - width * width + 2.0 / max(distinct, 8.0))
    accumulator.clear(pool, draws)
    begin(particles.timer, deadline)
    offset = draw(particles.rng)
    for turn in range(pool.room):
        state, source = candidate(pool), golden_quantile(offset, turn)
        copy_words(state, state_at(posterior, locate(posterior, source)), pool.words)
        _move(shrinkage, floats_at(state), shrink, width)
        slot = find_slot(pool)
        if not pool.slots[slot]:
            restrict(pool.allowed, particles.call, state)
            trace = pool.traces[accumulator.insert(pool, slot, 0.0, 0.0)]
            trace.tape, trace.node = -1, UNTRACED
        pool.weights[pool.slots[slot] - 1] += 1.0
        if spend(particles.timer, 1):
            break
    if pool.count > 2 * distinct:  # or else the clock left too few to be worth having
        particles.history.replayable = False
        adopt_pool(particles, 0)
