"""New particles from the rules alone: change a trace's draws, and live through the history again.

`renew` is resample-move (Gilks and Berzuini, 2001), with Metropolis moves on the draws (Wingate,
Stuhlmueller and Goodman, 2011), and keeps every state of each chain (Dau and Chopin, 2022).
`repair` anneals on the mismatches, for when no particle fits.
"""

import math

import numpy as np

from pomcp_agent.belief import accumulator
from pomcp_agent.belief import history as histories
from pomcp_agent.belief.evidence import goes_on, is_weighed, log_fit, matches
from pomcp_agent.belief.history import UNTRACED
from pomcp_agent.belief.particles import Particles, adopt_pool
from pomcp_agent.belief.weighted_states import effective_size, golden_quantile, locate, restrict
from pomcp_agent.native.clock import begin, now, spend
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import draw, draw_index, scramble
from pomcp_agent.native.struct import Floats, Indices, Struct, Words, allocate
from pomcp_agent.native.value_index import candidate, find_slot
from pomcp_agent.native.words import (
    address_of,
    copy_words,
    hash_words,
    same_words,
    word_at,
    words_at,
)

# Kinds of move. Each one after these shifts the draws by up to a quarter of the one before.
_REDRAW, _NOISE, _DIFFERENCE, _FIRST_SHIFT = range(4)
_KINDS = _FIRST_SHIFT + 12
_LONGEST_RUN = 4  # neighbouring draws, which often describe one thing
# In a chain. Short moves of real numbers only look new, so those chains first forget their start.
_LEAST_MOVES, _LEAST_REAL_MOVES, _MOST_MOVES = 16, 64, 1024
_HOPELESS = 40.0  # log odds behind the chain's trace, at which a replay is given up
_RETRIES = 8
# A repair begins anew after so many moves with no gain. Every other one may also go uphill.
_COLD_MOVES, _WARM_MOVES, _TEMPERATURE = 6000, 1500, 0.25
_CURRENT, _PROPOSED, _BEFORE, _AFTER = range(4)


class Replay(Struct):
    particles: Particles
    tapes: Words  # (4 * tape words): the chain's, the proposal, and scratch
    starts: Words  # (2 * state words): what `initial` makes of the first two
    states: Words  # (4 * state words): where they lead, and scratch
    serials: Indices  # (2 * most steps): of their steps' seeds
    scores: Floats  # (2 * most steps): their log likelihoods so far
    visits: Floats  # (capacity): by chains, to each state of the pool
    tried: Floats  # (_KINDS)
    accepted: Floats  # (_KINDS)
    draws: int  # that the chain's tape gives to `initial`
    score: float
    effort: int  # model steps left
    moves: int
    # For a repair.
    restarts: int
    least: float  # mismatches since the last restart
    missed: int  # a hash of the observations that the proposal gives in place of the real ones
    chain_missed: int
    place: int  # on the tape, of the last move
    suspect: int  # the place of the last move that changed what was missed

    def __init__(self, particles: Particles) -> None:
        history, words = particles.history, particles.posterior.words
        super().__init__(
            particles=particles,
            tapes=allocate(4 * history.tape_words, np.int64),
            starts=allocate(2 * words, np.int64),
            states=allocate(4 * words, np.int64),
            serials=allocate(2 * len(history.actions), np.int32),
            scores=allocate(2 * len(history.actions), np.float64),
            visits=allocate(len(particles.traces), np.float64),
            tried=np.zeros(_KINDS),
            accepted=np.zeros(_KINDS),
        )


@inline
def _tape(replay: Replay, which: int) -> int:
    return address_of(replay.tapes, which * replay.particles.history.tape_words)


@inline
def _state(replay: Replay, which: int) -> int:
    return address_of(replay.states, which * replay.particles.pool.words)


@inline
def _start(replay: Replay, which: int) -> int:
    return address_of(replay.starts, which * replay.particles.pool.words)


@inline
def _spend(replay: Replay, steps: int) -> bool:
    replay.effort -= steps
    return spend(replay.particles.timer, steps) or replay.effort <= 0


@inline
def _play_initial(replay: Replay) -> int:
    particles, tape = replay.particles, _tape(replay, _PROPOSED)
    draws = histories.play_initial(
        particles.history, particles.call, tape, _start(replay, _PROPOSED)
    )
    _spend(replay, 1 + draws // 8)
    return draws


@inline
def _accept(replay: Replay, draws: int, score: float) -> None:
    words, tape_words = replay.particles.pool.words, replay.particles.history.tape_words
    copy_words(_tape(replay, _CURRENT), _tape(replay, _PROPOSED), tape_words)
    copy_words(_start(replay, _CURRENT), _start(replay, _PROPOSED), words)
    copy_words(_state(replay, _CURRENT), _state(replay, _PROPOSED), words)
    replay.draws, replay.score = draws, score


@inline
def _propose(replay: Replay, kind: int, place: int) -> None:
    """Symmetric, but for the choice of a place on the tape, which is made here if it is 0."""
    particles = replay.particles
    history, rng, tape = particles.history, particles.rng, words_at(_tape(replay, _PROPOSED))
    copy_words(_tape(replay, _PROPOSED), _tape(replay, _CURRENT), history.tape_words)
    if kind == _NOISE:
        tape[0] = scramble(tape[0] + histories.new_serial(history))
    elif kind == _DIFFERENCE:  # follows the shape of the posterior (ter Braak, 2006)
        for which in (_BEFORE, _AFTER):
            trace = particles.traces[locate(particles.posterior, draw(rng))]
            histories.read_tape(history, as_int(trace.tape), _tape(replay, which))
        for word in range(1, history.tape_words):
            gap = word_at(_tape(replay, _BEFORE), word) - word_at(_tape(replay, _AFTER), word)
            tape[word] += gap >> 1
    else:
        first = replay.place = place or 1 + draw_index(rng, max(replay.draws, 1))
        length = 1 if draw(rng) < 0.5 else 1 + draw_index(rng, _LONGEST_RUN)
        for word in range(first, min(first + length, history.tape_words)):
            bits = scramble(int(draw(rng) * 2.0**53))
            tape[word] += bits if kind == _REDRAW else bits >> 2 * (kind - _FIRST_SHIFT + 1)


@inline
def _choose_kind(replay: Replay) -> int:
    """Favours the kinds that are accepted about one time in four, as long moves are."""
    rng = replay.particles.rng
    while True:
        kind = max(draw_index(rng, _KINDS + 3) - 3, _REDRAW)
        rate = (replay.accepted[kind] + 0.5) / (replay.tried[kind] + 1.0)
        if draw(rng) < 0.02 + 9 * rate * (1 - rate) ** 3:
            return kind


@kernel
def _log_likelihood(replay: Replay, compared: bool) -> float:
    """Of the whole history, for the proposal. Minus infinity too if time or effort runs out."""
    particles = replay.particles
    call, history, simulated = particles.call, particles.history, address_of(particles.simulated, 0)
    origin, state, total = _start(replay, _PROPOSED), _state(replay, _PROPOSED), 0.0
    tape, proposed = _tape(replay, _PROPOSED), len(history.actions)
    for step in range(history.steps):
        action, evidence = as_int(history.actions[step]), histories.evidence_at(history, step)
        call.rng.state = histories.step_seed(history, tape, step, as_int(replay.serials[step]))
        alive = goes_on(call, origin, action, state, simulated)
        if _spend(replay, 1) or not (alive and matches(call, action, simulated, evidence)):
            return -math.inf
        total += log_fit(call, action, state, evidence)
        if total == -math.inf or (compared and total < replay.scores[step] - _HOPELESS):
            return -math.inf
        origin, replay.scores[proposed + step] = state, total
    return total


@inline
def _keep_scores(replay: Replay) -> None:
    history = replay.particles.history
    proposed = address_of(replay.scores, len(history.actions))
    copy_words(address_of(replay.scores, 0), proposed, history.steps)


@inline
def _move(replay: Replay) -> bool:
    """One Metropolis step. Returns whether the chain's state may have changed."""
    particles, kind = replay.particles, _choose_kind(replay)
    _propose(replay, kind, as_int(0))
    draws, score = _play_initial(replay), replay.score
    same = same_words(_start(replay, _CURRENT), _start(replay, _PROPOSED), particles.pool.words)
    replayed = kind == _NOISE or not same
    if replayed:
        score = _log_likelihood(replay, replayed)
    odds = 1.0 if kind in (_NOISE, _DIFFERENCE) else max(replay.draws, 1) / max(draws, 1)
    accepted = draw(particles.rng) < odds * math.exp(min(score - replay.score, 50.0))
    replay.tried[kind] = 0.995 * replay.tried[kind] + 1
    replay.accepted[kind] = 0.995 * replay.accepted[kind] + (accepted and replayed)
    if accepted:
        if replayed:
            _keep_scores(replay)
        else:
            copy_words(_state(replay, _PROPOSED), _state(replay, _CURRENT), particles.pool.words)
        _accept(replay, draws, score)
    return accepted and replayed


@inline
def _enter(replay: Replay, node: int, weight: float) -> int:
    """The place of the chain's state in the pool, or -1 if there is no room for it."""
    particles = replay.particles
    pool, state = particles.pool, _state(replay, _CURRENT)
    copy_words(candidate(pool), state, pool.words)
    slot = find_slot(pool)
    if pool.slots[slot]:
        return pool.slots[slot] - 1
    tape = histories.store_tape(particles.history, _tape(replay, _CURRENT))
    if tape < 0 or pool.count == pool.room:
        return -1
    restrict(pool.allowed, particles.call, state)
    entry = accumulator.insert(pool, slot, weight, 0.0)
    pool.traces[entry].tape, pool.traces[entry].node, replay.visits[entry] = tape, node, 0.0
    return entry


@inline
def _load(replay: Replay, quantile: float) -> int:
    """Make a particle's trace the proposal. Returns its node."""
    particles = replay.particles
    trace = particles.traces[locate(particles.posterior, quantile)]
    histories.read_tape(particles.history, as_int(trace.tape), _tape(replay, _PROPOSED))
    histories.read_serials(particles.history, as_int(trace.node), replay.serials)
    return as_int(trace.node)


@inline
def _run_chain(replay: Replay, quantile: float, moves: int) -> None:
    particles, node = replay.particles, _load(replay, quantile)
    draws = _play_initial(replay)
    score = -math.inf if node == UNTRACED else _log_likelihood(replay, node == UNTRACED)
    if score == -math.inf:
        return
    _accept(replay, draws, score)
    _keep_scores(replay)
    entry, burn_in = -1, moves // 2 if particles.constant_count else (moves - _LEAST_MOVES) // 4
    for move in range(moves):
        entry = -1 if _move(replay) else entry
        if particles.timer.expired or replay.effort <= 0:
            return
        if move >= burn_in:
            entry = _enter(replay, node, 0.0) if entry < 0 else entry
            if entry < 0:
                replay.effort = 0
                return
            replay.visits[entry] += 1.0
            replay.moves += 1


@kernel
def renew(replay: Replay, effort: int, deadline: int) -> float:
    """Mix the chains' states into the posterior. Returns the share of them that it lacked."""
    particles = replay.particles
    pool, known, size = particles.pool, particles.pool.count, effective_size(particles.posterior)
    histories.free_other_tapes(particles.history, particles.traces[:known])
    replay.visits[:known].fill(0.0)
    replay.effort, replay.moves = effort, 0
    begin(particles.timer, deadline)
    least = _LEAST_REAL_MOVES if particles.constant_count else _LEAST_MOVES
    moves = int(min(max(2 * _MOST_MOVES / size, least), _MOST_MOVES))
    offset, chain = draw(particles.rng), 0
    while replay.effort > 0 and not particles.timer.expired:
        _run_chain(replay, golden_quantile(offset, chain), moves)
        chain += 1
    if pool.count == known:
        return 0.0
    missing = squares = 0.0
    for entry in range(pool.count):
        replay.visits[entry] /= replay.moves
        missing += replay.visits[entry] if entry >= known else 0.0
        squares += replay.visits[entry] ** 2
    # Both estimate the posterior, so any mixture does. The chains get the share that their
    # effective size earns, but no more than the mass that they found missing.
    share = min(missing, 1.0 / (1.0 + size * squares))
    for entry in range(pool.count):
        pool.weights[entry] += share * (replay.visits[entry] - pool.weights[entry])
    adopt_pool(particles, known)
    return missing


@inline
def _mismatch(replay: Replay, step: int, serial: int) -> float:
    """Step from `_BEFORE` to `_AFTER`. Each word of the observation that differs counts."""
    particles = replay.particles
    call, history, simulated = particles.call, particles.history, address_of(particles.simulated, 0)
    action, evidence = as_int(history.actions[step]), histories.evidence_at(history, step)
    before, after = _state(replay, _BEFORE), _state(replay, _AFTER)
    call.rng.state = histories.step_seed(history, _tape(replay, _PROPOSED), step, serial)
    _spend(replay, 1)
    if not goes_on(call, before, action, after, simulated):
        copy_words(after, before, call.state_words)
        return 2.0
    fits = matches(call, action, simulated, evidence)
    if fits and log_fit(call, action, after, evidence) > -math.inf:
        return 0.0
    cost = 0.5
    for byte in range(0, WORD * call.observation_words, WORD):
        cost += 0.5 * (word_at(simulated + byte, 0) != word_at(evidence + byte, 0))
    return 1.0 if is_weighed(call, action, evidence) else cost


@kernel
def _mismatches(replay: Replay, limit: float) -> float:
    """Of the proposal, up to a limit. A step that does not fit tries other seeds."""
    particles = replay.particles
    history, rng, words = particles.history, particles.call.rng, particles.pool.words
    serials, simulated = replay.serials[len(history.actions) :], address_of(particles.simulated, 0)
    total, replay.missed = 0.0, 0
    copy_words(_state(replay, _PROPOSED), _start(replay, _PROPOSED), words)
    for step in range(history.steps):
        copy_words(_state(replay, _BEFORE), _state(replay, _PROPOSED), words)
        least, serial = math.inf, as_int(serials[step])
        for retry in range(_RETRIES):
            cost = _mismatch(replay, step, serial)
            if cost and not retry:
                seen = hash_words(simulated, particles.call.observation_words)
                replay.missed = scramble(replay.missed ^ seen)
            if cost < least:
                least, serials[step] = cost, serial
                copy_words(_state(replay, _PROPOSED), _state(replay, _AFTER), words)
            seed = histories.step_seed(history, _tape(replay, _PROPOSED), step, serial)
            if cost == 0.0 or rng.state == seed:
                break
            serial = histories.new_serial(history)
        total += least
        if total > limit:
            break
    return total


@kernel
def repair(replay: Replay, deadline: int) -> bool:
    """Look for one trace that fits the whole history, until `effort` is spent. True when done.

    A trace that is found goes into the pool. `moves` and `restarts` must start at 0.
    """
    particles = replay.particles
    history, rng = particles.history, particles.rng
    current, proposed = replay.serials, replay.serials[len(history.actions) :]
    begin(particles.timer, deadline)
    while replay.effort > 0:
        if particles.timer.expired and now() >= deadline:
            return False
        limit, chance = math.inf, draw(rng)
        if replay.moves == 0:
            _load(replay, chance)
            replay.restarts, replay.least, replay.suspect = replay.restarts + 1, math.inf, 0
        else:
            temperature = 0.0 if replay.restarts % 2 else _TEMPERATURE
            limit = replay.score - temperature * math.log(1.0 - draw(rng))
            shift = _FIRST_SHIFT + draw_index(rng, 4)
            kind = _REDRAW if chance < 0.85 else shift if chance < 0.95 else _NOISE
            _propose(replay, kind, replay.suspect if draw(rng) < 0.4 else 0)
        for step in range(history.steps):
            proposed[step] = current[step]
        reseeded = limit < math.inf and (chance >= 0.95 or draw(rng) < 0.2)
        if reseeded:
            back = int(history.steps ** draw(rng))  # recent noise is the likeliest cause
            proposed[history.steps - back] = histories.new_serial(history)
        draws = _play_initial(replay)
        cost = _mismatches(replay, limit)
        replay.moves -= 1
        if cost < replay.least:
            replay.least, replay.moves = cost, _COLD_MOVES if replay.restarts % 2 else _WARM_MOVES
        if cost <= limit:
            if cost == limit and replay.missed != replay.chain_missed and not reseeded:
                replay.suspect = replay.place
            replay.chain_missed = replay.missed
            _accept(replay, draws, cost)
            for step in range(history.steps):
                current[step] = proposed[step]
        if cost == 0.0:
            node = 0
            for step in range(history.steps):
                if current[step]:
                    node = histories.add_seed(history, node, step, as_int(current[step]))
            histories.free_other_tapes(history, particles.traces[:0])
            _enter(replay, node, 1.0)
            break
    return True
