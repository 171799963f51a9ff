"""One update of the weighted particle filter. docs/planner.md explains the method."""

import math

from pomcp_agent.belief import accumulator
from pomcp_agent.belief.accumulator import ParticleAccumulator
from pomcp_agent.belief.weighted_states import (
    GOLDEN,
    WeightedStates,
    locate,
    publish,
    restrict,
    state_at,
)
from pomcp_agent.model import call as model
from pomcp_agent.model.call import NO_ACTION, Call
from pomcp_agent.native.clock import DeadlineTimer, begin, now, spend
from pomcp_agent.native.jit import as_bool, as_int, inline, kernel
from pomcp_agent.native.rng import draw
from pomcp_agent.native.struct import Floats, Indices, Struct, Words
from pomcp_agent.native.words import address_of, copy_words, same_words

# Where candidates come from, in the order in which recovery tries them.
_BELIEF, _NEARBY, _RESERVE, _PRIOR = range(4)
_MAX_PASSES = 16
_NEIGHBOUR_SHARE = 16  # one draw in this many goes to perturbed states, once states have been lost
# Their weight falls with each step, or over a long run they would wash out what has been learned.
_NEIGHBOUR_MASS, _LEAST_NEIGHBOUR_MASS = 1e-3, 1e-8


class Particles(Struct):
    call: Call
    timer: DeadlineTimer
    support: WeightedStates
    pool: ParticleAccumulator
    log_weights: Floats  # (capacity), normalised
    roots: Floats  # (capacity): proportional to the square roots of the weights
    parents: Indices  # (capacity + 1): the particle behind each planned draw; ~index to perturb it
    draw_log_weights: Floats  # (capacity): what each draw from a particle weighs
    planned: int
    steps: int
    neighbour_log_weight: float
    incomplete: bool  # some possible states may be missing
    reserve: Words  # (reserve size * words): states that follow the actions and ignore observations
    reserve_count: int
    spare: Words  # (words)
    simulated: Words  # (observation words)
    evidence: int
    attempts: int  # draws that the last update made


@inline
def _plan(particles: Particles, draws: int) -> None:
    """Share out the draws by systematic sampling, with weights that keep the belief unbiased.

    While the effective sample size is healthy, or there is room, every particle is drawn at least
    once and nothing is lost. The rest favour light particles, which later evidence may revive.
    """
    support, rng = particles.support, particles.call.rng
    count, weights, roots = support.count, support.weights, particles.roots
    squares, root_total = 0.0, 0.0
    for index in range(count):
        squares += weights[index] * weights[index]
        root_total += roots[index]
    neighbours = (
        draws // _NEIGHBOUR_SHARE if particles.incomplete and particles.call.has_perturb else 0
    )
    draws -= neighbours
    if 2 * count <= draws:
        floor = draws / (2 * count)
    elif count <= draws and squares * count <= 2.0:
        floor = 1.0
    else:
        floor = draws / (4 * count)
        particles.incomplete = True
    shared = 0.5 * (draws - floor * count)
    per_root, position, planned = shared / root_total, draw(rng), 0
    for index in range(count):
        expected = floor + shared * weights[index] + per_root * roots[index]
        position += expected
        copies = int(position) - planned
        for copy in range(copies):
            particles.parents[planned + copy] = index
        planned += copies
        if copies:
            share = float(copies) if expected >= 1.0 else expected
            log_share = 0.0 if share == 1.0 else math.log(share)
            particles.draw_log_weights[index] = particles.log_weights[index] - log_share
    for neighbour in range(neighbours):
        particles.parents[planned + neighbour] = ~locate(support, draw(rng))
    particles.planned = planned + neighbours
    particles.steps += 1
    mass = max(_NEIGHBOUR_MASS / particles.steps, _LEAST_NEIGHBOUR_MASS)
    particles.neighbour_log_weight = math.log(mass / max(neighbours, 1))


@inline
def _coprime_stride(count: int) -> int:
    stride = int(count * GOLDEN) | 1
    while math.gcd(stride, count) != 1:
        stride += 2
    return stride % count


@inline
def _draw_origin(particles: Particles, source: int, turn: int) -> tuple[int, float]:
    """The address of a state to step from, and its log weight."""
    call, support = particles.call, particles.support
    spare = address_of(particles.spare, 0)
    if source == _PRIOR:
        model.initial(call, spare)
        return spare, 0.0
    if source == _RESERVE:
        return address_of(particles.reserve, turn % particles.reserve_count * support.words), 0.0
    if source == _NEARBY:
        origin, log_weight, moves = (
            state_at(support, locate(support, draw(call.rng))),
            0.0,
            1 + turn % 4,
        )
    else:
        parent = as_int(particles.parents[turn])
        if parent >= 0:
            return state_at(support, parent), particles.draw_log_weights[parent]
        origin, log_weight, moves = state_at(support, ~parent), particles.neighbour_log_weight, 1
    for _ in range(moves):
        model.perturb(call, origin, spare)
        origin = spare
    return origin, log_weight


@kernel
def _gather(particles: Particles, source: int, action: int, observed: bool, deadline: int) -> bool:
    """Fill the pool with successors that fit the evidence. Returns whether there are any."""
    call, pool, timer = particles.call, particles.pool, particles.timer
    simulated, planned = address_of(particles.simulated, 0), particles.planned
    starting = action == NO_ACTION
    weigh = observed and call.has_likelihood and not (starting and call.discrete)
    match = observed and not weigh
    # A scattered order keeps a pass unbiased wherever the deadline cuts it.
    turn, stride = 0, _coprime_stride(planned)
    survivors, room = 0, len(pool.copies)
    accumulator.clear(pool)
    begin(timer, deadline)
    for attempt in range(_MAX_PASSES * planned):
        if turn == 0 and attempt:
            enough = max(planned, 16 * pool.count) if starting else planned // 4 + 1
            if survivors >= enough:
                break
        origin, log_prior = _draw_origin(particles, source, turn)
        turn += stride if turn + stride < planned else stride - planned
        state = accumulator.candidate(pool)
        if starting:
            copy_words(state, origin, pool.words)
            if match:
                model.initial_observation(call, state, simulated)
        fits = starting or (model.step(call, origin, action, state, simulated) and not call.done)
        if fits and (
            not match or same_words(simulated, particles.evidence, call.observation_words)
        ):
            slot = accumulator.find_slot(pool)
            if pool.slots[slot]:
                accumulator.merge(pool, slot, log_prior)
                survivors += 1
            else:
                fit = (
                    model.log_likelihood(call, action, state, particles.evidence) if weigh else 0.0
                )
                if fit > -math.inf:
                    restrict(pool.allowed, call, state)
                    accumulator.insert(pool, slot, log_prior, fit)
                    survivors += 1
        particles.attempts += 1
        if spend(timer, 1) or pool.count == room:
            particles.incomplete |= turn != 0
            break
    return pool.count > 0


@kernel
def _adopt_pool(particles: Particles) -> None:
    pool, support, log_weights = particles.pool, particles.support, particles.log_weights
    count, heaviest = pool.count, -math.inf
    for index in range(count):
        log_weights[index] = pool.log_priors[index] + pool.log_likelihoods[index]
        if pool.copies[index] != 1.0:
            log_weights[index] += math.log(pool.copies[index])
        heaviest = max(heaviest, log_weights[index])
    for index in range(count):
        root = math.exp(max(0.5 * (log_weights[index] - heaviest), -300.0))
        particles.roots[index], support.weights[index] = root, root * root
    copy_words(state_at(support, 0), address_of(pool.states, 0), count * pool.words)
    support.count = count
    for action in range(len(pool.allowed)):
        support.allowed[action] = pool.allowed[action]
    offset = heaviest + math.log(publish(support, particles.call, as_bool(False)))
    for index in range(count):
        log_weights[index] -= offset


@kernel
def _advance_reserve(particles: Particles, action: int, deadline: int) -> None:
    """Step the reserve. Where a state ends or cannot take the action, one from the belief joins."""
    call, support, words = particles.call, particles.support, particles.support.words
    begin(particles.timer, deadline)
    size = len(particles.reserve) // words
    for index in range(size):
        state = address_of(particles.reserve, index * words)
        simulated = address_of(particles.simulated, 0)
        if action == NO_ACTION:
            model.initial(call, state)
        elif (
            index >= particles.reserve_count
            or not model.step(call, state, action, state, simulated)
            or call.done
        ):
            copy_words(state, state_at(support, locate(support, draw(call.rng))), words)
        if spend(particles.timer, 1):
            size = index + 1
            break
    particles.reserve_count = size


@kernel
def update(particles: Particles, action: int, observed: bool, draws: int, deadline: int) -> bool:
    """Returns whether the evidence was impossible. NO_ACTION starts from the prior."""
    began = now()
    eighth = (deadline - began) // 8
    particles.attempts = 0
    if action == NO_ACTION:
        particles.planned, particles.incomplete, particles.steps = draws, False, 0
        first = _PRIOR
    else:
        _plan(particles, draws)
        first = _BELIEF
    found = _gather(particles, first, action, observed, max(began + 4 * eighth, now() + eighth))
    recovered = not found
    for source in range(_NEARBY, _PRIOR + 1):
        if not found and action != NO_ACTION and (source != _NEARBY or particles.call.has_perturb):
            found = _gather(particles, source, action, observed, began + (4 + source) * eighth)
    if not found:
        found = _gather(particles, first, action, as_bool(False), deadline)
    if found:
        _adopt_pool(particles)
    if action == NO_ACTION and 16 * particles.support.count > particles.attempts:
        particles.incomplete = True
    _advance_reserve(particles, action, now() + eighth // 2)
    return recovered
