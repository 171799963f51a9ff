"""Everything that the particle filter reads and writes."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.belief.accumulator import ParticleAccumulator
from pomcp_agent.belief.history import TRACE, History
from pomcp_agent.belief.weighted_states import LEAST_WEIGHT, WeightedStates, publish, state_at
from pomcp_agent.model.call import Call
from pomcp_agent.native.clock import DeadlineTimer
from pomcp_agent.native.jit import as_bool, kernel
from pomcp_agent.native.rng import Rng
from pomcp_agent.native.struct import Indices, Struct, Words
from pomcp_agent.native.words import address_of, copy_words

# The plan for one particle. `settled` is the pass in which its step drew no random number.
PARENT = np.dtype([("share", "f8"), ("outcome", "i8"), ("copies", "i4"), ("settled", "i4")])
VARIES = -1


class Particles(Struct):
    call: Call
    rng: Rng  # for the filter's own choices; the model's is seeded for each call
    timer: DeadlineTimer
    posterior: WeightedStates
    traces: Annotated[NDArray[Any], TRACE]  # (capacity)
    pool: ParticleAccumulator
    history: History
    steps: int  # taken in, the start among them
    incomplete: bool  # some possible states may be missing
    # For each action, how often a second draw gave the same next state, or VARIES if one did not.
    agreements: Words
    constants: Indices  # (words): the first `constant_count` hold real numbers that no step changed
    constant_count: int
    reserve: Words  # (reserve size * words): states that follow the actions and ignore observations
    reserve_count: int
    spare: Words  # (words)
    simulated: Words  # (observation words)

    # The step in hand.
    action: int
    evidence: int  # an address, or 0
    parents: Annotated[NDArray[Any], PARENT]  # (capacity)
    draws: Indices  # (capacity + 1): the particle behind each planned draw; ~index to perturb it
    planned: int
    neighbour_weight: float
    source: int
    passes: int
    drawn: int  # in this pass
    turn: int
    survivors: int
    noisy: bool  # another pass could give other results
    attempts: int  # model steps so far


@kernel
def adopt_pool(particles: Particles, known: int) -> None:
    """Make the pool the posterior. The first `known` states are there already."""
    pool, posterior, best, total = particles.pool, particles.posterior, -math.inf, 0.0
    count, weights, fits = pool.count, pool.weights, pool.log_likelihoods
    for index in range(count):
        best = fits[index] if fits[index] > best else best
    for index in range(count):
        if fits[index] != best:
            weights[index] *= math.exp(fits[index] - best)
        total += weights[index]
    scale = 1.0 / total
    for index in range(count):
        weights[index] = posterior.weights[index] = max(weights[index] * scale, LEAST_WEIGHT)
        fits[index], particles.traces[index] = 0.0, pool.traces[index]
    source = address_of(pool.states, known * pool.words)
    copy_words(state_at(posterior, known), source, (count - known) * pool.words)
    posterior.count = count
    for action in range(len(pool.allowed)):
        posterior.allowed[action] = pool.allowed[action]
    publish(posterior, particles.call, as_bool(False))
