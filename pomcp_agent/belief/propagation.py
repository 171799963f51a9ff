"""Moves the particles through one step, in stretches that the clock may end at any draw."""

import math

from pomcp_agent.belief import accumulator
from pomcp_agent.belief import history as histories
from pomcp_agent.belief.evidence import goes_on, is_weighed, log_fit, matches
from pomcp_agent.belief.history import UNTRACED
from pomcp_agent.belief.particles import VARIES, Particles
from pomcp_agent.belief.weighted_states import (
    GOLDEN,
    effective_size,
    golden_quantile,
    locate,
    restrict,
    state_at,
)
from pomcp_agent.model import call as model
from pomcp_agent.model.call import NO_ACTION
from pomcp_agent.native.clock import begin, now, spend
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.rng import draw, draw_index
from pomcp_agent.native.value_index import candidate, find_slot
from pomcp_agent.native.words import address_of, copy_words, hash_words, word_at

# Where candidates come from, in the order in which recovery tries them.
BELIEF, NEARBY, RESERVE, PRIOR = range(4)
_MAX_PASSES, _THRESHOLD_PASSES = 16, 4
SURE = 500  # agreeing draws, after which an action is taken to have one outcome
_RECHECKED = 8  # draws that test that again, in each step
_COVERED = 8  # draws for each state found, at which none is likely to be missing
_NEIGHBOUR_SHARE = 16  # one draw in this many goes to perturbed states, once states have been lost
# Their weight falls with each step, or over a long run they would wash out what has been learned.
_NEIGHBOUR_MASS, _LEAST_NEIGHBOUR_MASS = 1e-3, 1e-8


@inline
def _plan_each_once(particles: Particles, draws: int) -> None:
    """The few draws that are left over go to particles by weight."""
    posterior, parents, offset = particles.posterior, particles.parents, draw(particles.rng)
    for index in range(posterior.count):
        parent, particles.draws[index] = parents[index], index
        parent.share, parent.copies, parent.outcome = posterior.weights[index], 1, 0
        parent.settled = -1
    for turn in range(posterior.count, draws):
        index = particles.draws[turn] = locate(posterior, golden_quantile(offset, turn))
        parents[index].copies += 1
        parents[index].share = posterior.weights[index] / parents[index].copies
    particles.planned = draws


@inline
def _plan_distinct(particles: Particles, draws: int) -> int:
    """For an action with one outcome, a second draw of a particle would be wasted.

    Those from a threshold up are kept, and the lighter ones are thinned to that weight, which loses
    least (Fearnhead and Clifford, 2003). Returns how many are planned.
    """
    count, weights, threshold = particles.posterior.count, particles.posterior.weights, 0.0
    if count > draws:
        threshold, particles.incomplete = 1.0 / draws, True
        for _ in range(_THRESHOLD_PASSES):
            heavy, rest = 0, 0.0
            for index in range(count):
                heavy += weights[index] >= threshold
                rest += weights[index] if weights[index] < threshold else 0.0
            threshold = rest / max(draws - heavy, 1)
    position, planned = draw(particles.rng), 0
    for index in range(count):
        position += 1.0 if weights[index] >= threshold else weights[index] / threshold
        parent, particles.draws[planned] = particles.parents[index], index
        parent.share, parent.copies = max(weights[index], threshold), 1
        parent.outcome, parent.settled = 0, -1
        planned = min(int(position), planned + 1, draws)
    return planned


@inline
def _plan_copies(particles: Particles, draws: int) -> int:
    """Share out the draws by systematic sampling, with weights that keep the belief unbiased.

    While there is room, or the effective sample size is healthy, every particle is drawn at least
    once and nothing is lost. The rest favour light particles, which later evidence may revive.
    """
    posterior, rng, root_total = particles.posterior, particles.rng, 0.0
    count, weights = posterior.count, posterior.weights
    if 2 * count <= draws:
        floor = draws / (2 * count)
    elif count <= draws and (not particles.incomplete or 2 * effective_size(posterior) >= count):
        floor = 1.0
    else:
        floor, particles.incomplete = draws / (4 * count), True
    for index in range(count):
        root_total += math.sqrt(weights[index])
    shared = 0.5 * (draws - floor * count)
    per_root, position, planned = shared / root_total, draw(rng), 0
    for index in range(count):
        expected = floor + shared * weights[index] + per_root * math.sqrt(weights[index])
        position += expected
        parent, copies = particles.parents[index], min(int(position), draws) - planned
        for copy in range(copies):
            particles.draws[planned + copy] = index
        planned += copies
        parent.share = weights[index] / (copies if expected >= 1.0 and copies else expected)
        parent.copies, parent.outcome, parent.settled = copies, 0, -1
    return planned


@inline
def _plan(particles: Particles, draws: int) -> None:
    posterior, rng, action = particles.posterior, particles.rng, particles.action
    perturbs, count = particles.incomplete and particles.call.has_perturb, posterior.count
    neighbours = draws // _NEIGHBOUR_SHARE if perturbs else 0
    draws -= neighbours
    if count <= draws < count + count // 4 and not particles.incomplete:
        _plan_each_once(particles, draws)
        return
    weighed = particles.evidence == 0 or particles.call.has_likelihood
    settled = weighed and particles.agreements[action] >= SURE and not particles.constant_count
    if settled and _RECHECKED < draws < 2 * count:
        planned = _plan_distinct(particles, draws - _RECHECKED)
        for turn in range(min(_RECHECKED, planned)):
            index = particles.draws[planned + turn] = particles.draws[draw_index(rng, planned)]
            parent = particles.parents[index]
            parent.share *= parent.copies / (parent.copies + 1)
            parent.copies += 1
        planned += min(_RECHECKED, planned)
    else:
        planned = _plan_copies(particles, draws)
    for neighbour in range(neighbours):
        particles.draws[planned + neighbour] = ~locate(posterior, draw(rng))
    particles.planned = max(planned + neighbours, 1)
    mass = max(_NEIGHBOUR_MASS / particles.steps, _LEAST_NEIGHBOUR_MASS)
    particles.neighbour_weight = mass / max(neighbours, 1)


@kernel
def begin_step(particles: Particles, action: int, evidence: int, source: int, draws: int) -> None:
    """Nothing of the posterior changes until the pool is adopted, so a step may begin again."""
    particles.action, particles.evidence, particles.source = action, evidence, source
    particles.passes = particles.drawn = particles.turn = particles.survivors = 0
    particles.noisy, particles.planned, particles.call.rng.taped = False, draws, 0
    histories.write_step(particles.history, particles.steps, action, evidence)
    accumulator.clear(particles.pool, 2 * draws + 1024)
    if source == BELIEF:
        _plan(particles, draws)


@inline
def _coprime_stride(count: int) -> int:
    stride = int(count * GOLDEN) | 1
    while math.gcd(stride, count) != 1:
        stride += 2
    return stride % count


@inline
def _other_origin(particles: Particles, turn: int) -> tuple[int, float, int, int]:
    """A state that is no particle of the posterior: its address, weight, tape and node."""
    call, posterior, history = particles.call, particles.posterior, particles.history
    spare, serial = address_of(particles.spare, 0), histories.new_serial(history)
    call.rng.state = histories.seed_of(history, serial)
    if particles.source == PRIOR:
        model.initial(call, spare)
        return spare, 1.0, -serial, 0 if particles.action == NO_ACTION else UNTRACED
    if particles.source == RESERVE:
        row = turn % particles.reserve_count
        return address_of(particles.reserve, row * posterior.words), 1.0, -serial, UNTRACED
    index, weight, moves = locate(posterior, draw(particles.rng)), 1.0, 1 + turn % 4
    if particles.source == BELIEF:
        index, weight, moves = as_int(~particles.draws[turn]), particles.neighbour_weight, 1
    origin = state_at(posterior, index)
    for _ in range(moves):
        model.perturb(call, origin, spare)
        origin = spare
    return origin, weight, -serial, UNTRACED


@inline
def _note_changes(particles: Particles, index: int, origin: int, state: int) -> None:
    """Learn whether the action's outcome varies, and which real numbers are no constants."""
    parent, agreements, action = particles.parents[index], particles.agreements, particles.action
    if parent.copies > 1 and agreements[action] != VARIES:
        outcome = hash_words(state, particles.pool.words) | 1
        if parent.outcome:
            agreements[action] = agreements[action] + 1 if outcome == parent.outcome else VARIES
        parent.outcome = outcome
    for place in range(particles.constant_count - 1, -1, -1):
        word = as_int(particles.constants[place])
        if word_at(origin, word) != word_at(state, word):
            particles.constant_count -= 1
            particles.constants[place] = particles.constants[particles.constant_count]


@inline
def _draw(particles: Particles, turn: int) -> None:
    call, pool, history = particles.call, particles.pool, particles.history
    action, evidence = particles.action, particles.evidence
    index = as_int(particles.draws[turn]) if particles.source == BELIEF else -1
    if index < 0:
        origin, weight, tape, node = _other_origin(particles, turn)
    elif particles.parents[index].settled == particles.passes:
        return
    else:
        origin, weight = state_at(particles.posterior, index), particles.parents[index].share
        tape, node = as_int(particles.traces[index].tape), as_int(particles.traces[index].node)
    state, simulated = candidate(pool), address_of(particles.simulated, 0)
    serial = histories.new_serial(history)
    seed = call.rng.state = histories.seed_of(history, serial)
    alive, noisy = goes_on(call, origin, action, state, simulated), call.rng.state != seed
    particles.attempts += 1
    varies = noisy or particles.source != BELIEF
    if index >= 0:
        if alive:
            _note_changes(particles, index, origin, state)
        if not noisy:
            weight *= particles.parents[index].copies
            particles.parents[index].settled = particles.passes
        elif evidence == 0 or is_weighed(call, action, evidence):
            varies = not alive or particles.agreements[action] == VARIES
            noisy = varies or particles.agreements[action] == 0
    particles.noisy |= varies
    if not (alive and matches(call, action, simulated, evidence)):
        return
    slot = find_slot(pool)
    entry = pool.slots[slot] - 1
    if entry >= 0:
        pool.weights[entry] += weight
        # Of the traces that meet in a state, one is kept, with a chance that follows its weight.
        kept = history.replayable and draw(particles.rng) * pool.weights[entry] < weight
    else:
        fit, kept = log_fit(call, action, state, evidence), True
        if fit == -math.inf:
            return
        restrict(pool.allowed, call, state)
        entry = accumulator.insert(pool, slot, weight, fit)
    particles.survivors += 1
    if kept:
        pool.traces[entry].tape = tape
        if noisy:
            node = histories.add_seed(history, node, particles.steps, serial)
        pool.traces[entry].node = node


@inline
def _wants_another_pass(particles: Particles) -> bool:
    if particles.action == NO_ACTION:
        enough = max(particles.planned, 2 * _COVERED * particles.pool.count)
    else:
        enough = particles.planned // 4 + 1
    return particles.noisy and particles.survivors < enough and particles.passes < _MAX_PASSES


@kernel
def gather(particles: Particles, deadline: int, spare: int) -> bool:
    """Fill the pool with successors that fit the evidence. False if there is more to do.

    The first pass is always finished. Further ones stop at the time `spare`, once any state fits.
    """
    pool, timer, planned = particles.pool, particles.timer, particles.planned
    # A scattered order keeps a pass unbiased wherever it is cut.
    stride = _coprime_stride(planned)
    begin(timer, deadline)
    while pool.count < pool.room:
        if particles.drawn == planned:
            particles.drawn, particles.passes = 0, particles.passes + 1
            if not _wants_another_pass(particles):
                break
        if particles.passes and pool.count and (timer.expired or timer.last_read > spare):
            break
        if timer.expired and now() >= deadline:
            return False
        _draw(particles, particles.turn)
        particles.turn += stride if particles.turn + stride < planned else stride - planned
        particles.drawn += 1
        spend(timer, 1)
    particles.incomplete |= particles.noisy and particles.survivors < _COVERED * pool.count
    return True


@kernel
def advance_reserve(particles: Particles, size: int) -> None:
    """Step the reserve. Where a state ends or cannot take the action, one from the belief joins."""
    call, posterior, action = particles.call, particles.posterior, particles.action
    words, simulated = posterior.words, address_of(particles.simulated, 0)
    size, call.rng.state = min(size, len(particles.reserve) // words), particles.rng.state + 1
    for index in range(size):
        state = address_of(particles.reserve, index * words)
        if action == NO_ACTION:
            model.initial(call, state)
        elif index >= particles.reserve_count or not goes_on(call, state, action, state, simulated):
            copy_words(state, state_at(posterior, locate(posterior, draw(particles.rng))), words)
    particles.reserve_count = size
    particles.attempts += size
