"""One step from many particles, with the most promising of them counting for more.

Where many hypotheses pull in all directions, plain QMDP hovers between them. Weights of
exp(2 (V - mean V) / deviation) send it to test the nearest first, as in optimistic exploration.
A regret beyond one deviation keeps its true weight, so optimism takes no large risk.
"""

import math

from pomcp_agent.model import call as model
from pomcp_agent.model.rare_draws import has_ranges
from pomcp_agent.native.clock import spend
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.words import address_of
from pomcp_agent.planning.particle import particles as sets
from pomcp_agent.planning.particle.rollout import begin_rollout, reseed
from pomcp_agent.planning.particle.state import Rollouts

_OPTIMISM, _MOST_DEVIATIONS = 2.0, 3.5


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


@kernel
def look_ahead(rollouts: Rollouts, action: int, turn: int) -> float:
    """The action's weighted advantage."""
    particles, call, total = rollouts.particles, rollouts.particles.call, 0.0
    after, seen = address_of(rollouts.truth, 0), address_of(rollouts.truth, call.state_words)
    begin_rollout(rollouts, turn)
    seed = reseed(rollouts, turn, 0)
    for index in range(particles.count):
        state, particles.steps_left = sets.state_of(particles, index), rollouts.steps_left
        value = sets.value_of(particles, state)
        call.rng.state, particles.steps_left = scramble(seed + index), rollouts.steps_left - 1
        gain = sets.rare_gain(particles, state, action) if has_ranges(particles.rare, action) else 0
        if model.step(call, state, action, after, seen):
            advantage = call.reward + gain - value
            if not call.done and particles.steps_left:
                advantage += call.discount * sets.value_of(particles, after)
            ordinary = max(advantage, -rollouts.deviation)
            total += advantage + ordinary * (_weight(rollouts, value) / rollouts.mean_weight - 1)
    spend(rollouts.timer, particles.count)
    return total / particles.count
