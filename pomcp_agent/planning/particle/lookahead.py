"""One step from many particles, with the most promising of them counting for more.

Where many hypotheses pull in all directions, plain QMDP hovers between them. So an action scores

    mean of (w advantage) + 2 mean of (|V - V'| [o != o']),  w ~ exp(1.25 (V - mean V) / deviation).

The weights send it to test the nearest hypotheses first. A regret beyond one deviation keeps its
true weight, so optimism takes no large risk. The second term pays for telling apart pairs of
particles that meet the same random numbers.
"""

import math

from pomcp_agent.model import call as model
from pomcp_agent.model.rare_draws import has_ranges
from pomcp_agent.native.clock import spend
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.words import address_of, same_words
from pomcp_agent.planning.particle import particles as sets
from pomcp_agent.planning.particle.rollout import begin_rollout, reseed
from pomcp_agent.planning.particle.state import Rollouts

_OPTIMISM, _CURIOSITY, _MOST_DEVIATIONS = 1.25, 2.0, 3.5


@inline
def _weight(rollouts: Rollouts, value: float) -> float:
    deviations = (value - rollouts.mean_value) / rollouts.deviation
    return math.exp(_OPTIMISM * min(deviations, _MOST_DEVIATIONS))


@inline
def measure_spread(rollouts: Rollouts) -> None:
    """Of the values of the particles at hand, which have been appraised."""
    particles, squares, total = rollouts.particles, 0.0, 0.0
    for index in range(particles.count):
        particles.fits[index] = sets.value_of(particles, sets.state_of(particles, index))
        squares += (particles.fits[index] - particles.value) ** 2
    rollouts.mean_value = particles.value
    rollouts.deviation = max(math.sqrt(squares / particles.count), rollouts.least_deviation)
    for index in range(particles.count):
        total += _weight(rollouts, particles.fits[index])
    rollouts.mean_weight = total / particles.count


@inline
def _weighted_advantage(rollouts: Rollouts, index: int, action: int, seed: int) -> float:
    """Leaves the particle's value in `fits`, or NaN if it has no observation."""
    particles, call = rollouts.particles, rollouts.particles.call
    state, after = sets.state_of(particles, index), address_of(rollouts.truth, 0)
    particles.steps_left, particles.fits[index] = rollouts.steps_left, math.nan
    value = sets.value_of(particles, state)
    call.rng.state, particles.steps_left = seed, rollouts.steps_left - 1
    gain = sets.rare_gain(particles, state, action) if has_ranges(particles.rare, action) else 0.0
    if not model.step(call, state, action, after, sets.observation_of(particles, index)):
        return 0.0
    advantage = call.reward + gain - value
    if not call.done and particles.steps_left:
        advantage += call.discount * sets.value_of(particles, after)
        particles.fits[index] = value
    ordinary = max(advantage, -rollouts.deviation)
    return advantage + ordinary * (_weight(rollouts, value) / rollouts.mean_weight - 1)


@kernel
def look_ahead(rollouts: Rollouts, action: int, turn: int) -> float:
    particles, half, total = rollouts.particles, rollouts.count // 2, 0.0
    begin_rollout(rollouts, turn)
    seed = reseed(rollouts, turn, 0)
    for first in range(half):
        for index in (first, first + half):
            total += _weighted_advantage(rollouts, index, action, scramble(seed + first))
        seen, other = (
            sets.observation_of(particles, first),
            sets.observation_of(particles, first + half),
        )
        gap = abs(particles.fits[first] - particles.fits[first + half])
        if gap > 0 and not same_words(seen, other, rollouts.compared_words):
            total += 2 * _CURIOSITY * gap
    spend(rollouts.timer, particles.count)
    return total / (2 * half)
