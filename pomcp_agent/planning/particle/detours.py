"""Finds a way to information that lies too far off for short rollouts to come upon.

One state of the belief is supposed true. Its rivals are the states that would lose most by its best
actions before any observation told them apart. A breadth-first search then looks for the plan with
the least `regret + stake * confusion`, where the confusion is the rivals' mean likelihood ratio.
Every step takes the median of each random draw, after Platt and others (2010).
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.belief.weighted_states import golden_quantile, locate, state_at
from pomcp_agent.model import call as model
from pomcp_agent.native.clock import now, spend
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.novelty import Novelty, are_near, forget, is_new
from pomcp_agent.native.rng import draw_index
from pomcp_agent.native.struct import Floats, Struct, Words, allocate
from pomcp_agent.native.words import address_of, copy_words, singles_at
from pomcp_agent.planning.particle import particles as sets
from pomcp_agent.planning.particle.state import Rollouts

_RIVALS, _MOST_NODES, _MOST_BYTES = 2, 8192, 4 << 20
_MOST_COMPARED = 1024
_TOLD_APART = 5.0  # log likelihood ratio
_LEAST_GAIN = 0.25  # of the stake, that a detour must have over any single action
_NODE = np.dtype(
    [
        ("parent", "i4"),
        ("action", "i4"),
        ("depth", "i8"),
        ("weight", "f8"),  # the discount so far
        ("earned", "f8"),
        ("regret", "f8"),
    ]
)


class Detours(Struct):
    novelty: Novelty
    least_stake: float
    stake: float
    losses: Floats  # (candidates for rivals)
    ratios: Floats  # (candidates): the log likelihood ratio against each
    nodes: Annotated[NDArray[Any], _NODE]
    states: Words  # for each node, the supposed state and then the rivals
    node_ratios: Floats  # (nodes * _RIVALS)
    plan: Words  # (most steps)
    length: int
    # The evidence so far: the detour's return less that of the short rollouts' choice.
    trials: float
    gains: float
    squares: float
    followed: bool  # in the last search
    stepped: bool  # since then
    pause: int  # searches to go without looking for one
    next_pause: int

    def __init__(self, novelty: Novelty, words: int, candidates: int, steps: int) -> None:
        nodes = max(min(_MOST_NODES, _MOST_BYTES // (8 * words * (1 + _RIVALS))), 2)
        super().__init__(
            novelty=novelty,
            losses=allocate(candidates, np.float64),
            ratios=allocate(candidates, np.float64),
            nodes=allocate(nodes, _NODE),
            states=allocate(nodes * (1 + _RIVALS) * words, np.int64),
            node_ratios=allocate(nodes * _RIVALS, np.float64),
            plan=allocate(steps, np.int64),
        )

    def forget(self) -> None:
        self.trials = self.gains = self.squares = 0.0
        self.followed, self.pause, self.next_pause = False, 0, 0


@inline
def _state(detours: Detours, rollouts: Rollouts, node: int, member: int) -> int:
    return address_of(detours.states, (node * (1 + _RIVALS) + member) * rollouts.belief.words)


@kernel
def _median_step(rollouts: Rollouts, state: int, action: int, after: int, seen: int) -> bool:
    call, tape = rollouts.particles.call, rollouts.medians
    call.rng.state, call.rng.tape, call.rng.taped = rollouts.seed, address_of(tape, 0), len(tape)
    allowed = model.step(call, state, action, after, seen)
    call.rng.taped = 0
    spend(rollouts.timer, 1)
    return allowed


@inline
def _value_after(rollouts: Rollouts, state: int, depth: int) -> float:
    """Of the state that the last step led to."""
    particles = rollouts.particles
    particles.steps_left = rollouts.steps_left - depth
    ended = particles.call.done or particles.steps_left == 0
    return 0.0 if ended else sets.value_of(particles, state)


@inline
def _best_action(rollouts: Rollouts, state: int, depth: int) -> int:
    particles = rollouts.particles
    particles.steps_left = rollouts.steps_left - depth
    values = singles_at(sets.values_of(particles, state))
    for action in range(len(particles.advantages)):
        particles.advantages[action] = max(values[1 + action], -1e30)
    return sets.greedy_action(particles, state)


@kernel
def _measure_losses(detours: Detours, rollouts: Rollouts, deadline: int) -> None:
    """Play the supposed state's best actions in each candidate, for as long as it is mistakable."""
    particles, losses, ratios = rollouts.particles, detours.losses, detours.ratios
    call, truth, weight = particles.call, address_of(rollouts.truth, 0), 1.0
    seen, simulated = (
        address_of(rollouts.truth, call.state_words),
        sets.observation_of(particles, 0),
    )
    for index in range(len(losses)):
        losses[index] = ratios[index] = 0.0
        particles.fits[index] = sets.value_of(particles, sets.state_of(particles, index))
    for depth in range(min(len(detours.plan), rollouts.steps_left)):
        action, mistakable = _best_action(rollouts, truth, depth), 0
        _median_step(rollouts, truth, action, truth, seen)
        ended = call.done
        own = 0.0 if ended else sets.log_fit(call, action, truth, seen, seen)
        for index in range(len(losses)):
            state, ratio = sets.state_of(particles, index), ratios[index]
            ratios[index] = math.inf
            if ratio < _TOLD_APART and _median_step(rollouts, state, action, state, simulated):
                value = _value_after(rollouts, state, depth + 1)
                regret = particles.fits[index] - call.reward - call.discount * value
                losses[index] += weight * regret * math.exp(-max(ratio, 0.0))
                if not (ended or call.done):
                    ratios[index] = ratio + own - sets.log_fit(call, action, state, simulated, seen)
                particles.fits[index], mistakable = value, mistakable + 1
        weight *= call.discount
        if ended or not mistakable or rollouts.timer.expired or now() > deadline:
            return


@inline
def _choose_rivals(detours: Detours, rollouts: Rollouts, deadline: int) -> None:
    particles, losses, words = rollouts.particles, detours.losses, rollouts.belief.words
    sets.draw_from(particles, rollouts.belief, len(losses), rollouts.steps_left)
    copy_words(address_of(particles.spare, 0), sets.state_of(particles, 0), len(losses) * words)
    supposed = sets.state_of(particles, draw_index(particles.rng, len(losses)))
    copy_words(_state(detours, rollouts, 0, 0), supposed, words)
    copy_words(address_of(rollouts.truth, 0), supposed, words)
    _measure_losses(detours, rollouts, deadline)
    detours.stake = 0.0
    for rival in range(_RIVALS):
        worst = 0
        for index in range(len(losses)):
            worst = index if losses[index] > losses[worst] else worst
        origin = address_of(particles.spare, worst * words)
        copy_words(_state(detours, rollouts, 0, 1 + rival), origin, words)
        detours.stake += losses[worst] / _RIVALS
        losses[worst], detours.node_ratios[rival] = -math.inf, 0.0


@inline
def _step_rivals(detours: Detours, rollouts: Rollouts, parent: int, child: int) -> float:
    """Returns the confusion."""
    call, action, confusion = rollouts.particles.call, as_int(detours.nodes[child].action), 0.0
    seen = address_of(rollouts.truth, call.state_words)
    simulated = sets.observation_of(rollouts.particles, 0)
    own = sets.log_fit(call, action, _state(detours, rollouts, child, 0), seen, seen)
    for rival in range(_RIVALS):
        before, ratio = detours.node_ratios[parent * _RIVALS + rival], math.inf
        state, after = (
            _state(detours, rollouts, parent, 1 + rival),
            _state(detours, rollouts, child, 1 + rival),
        )
        if before < math.inf and _median_step(rollouts, state, action, after, simulated):
            if call.done:  # no way to find out
                return math.inf
            ratio = before + own - sets.log_fit(call, action, after, simulated, seen)
        detours.node_ratios[child * _RIVALS + rival] = ratio
        confusion += math.exp(-max(ratio, 0.0)) / _RIVALS
    return confusion


@kernel
def find_detour(detours: Detours, rollouts: Rollouts, most_steps: int, deadline: int) -> None:
    """Fill in the plan. Its length is 0 if no information is both far off and worth fetching."""
    _choose_rivals(detours, rollouts, deadline)
    detours.length, call, nodes = 0, rollouts.particles.call, detours.nodes
    if detours.stake < detours.least_stake:
        return
    forget(detours.novelty)
    call.done, seen = False, address_of(rollouts.truth, call.state_words)
    start = _value_after(rollouts, _state(detours, rollouts, 0, 0), 0)
    nodes[0].depth, nodes[0].weight, nodes[0].earned, nodes[0].regret = 0, 1.0, 0.0, 0.0
    least = near = detours.stake
    count, best, last_action, index = 1, -1, 0, 0
    while index < count and most_steps > 0 and not rollouts.timer.expired and now() < deadline:
        parent = nodes[index]
        for action in range(call.action_count if parent.regret < least else 0):
            if count == len(nodes) or rollouts.timer.expired:
                break
            child, state = nodes[count], _state(detours, rollouts, count, 0)
            origin, most_steps = _state(detours, rollouts, index, 0), most_steps - 1
            if not _median_step(rollouts, origin, action, state, seen) or call.done:
                continue
            child.parent, child.action, child.depth = index, action, parent.depth + 1
            child.weight = parent.weight * call.discount
            child.earned = parent.earned + parent.weight * call.reward
            onward = child.weight * _value_after(rollouts, state, child.depth)
            child.regret = max(start - child.earned - onward, 0.0)
            confusion = _step_rivals(detours, rollouts, index, count)
            score = child.regret + detours.stake * confusion
            if score < least:
                least, best, last_action = score, index, action
            near = least if index == 0 else near
            deep = child.depth >= min(len(detours.plan), rollouts.steps_left - 1)
            count += confusion < math.inf and not deep and is_new(detours.novelty, state)
        index += 1
    if best >= 0 and (detours.followed or least < near - _LEAST_GAIN * detours.stake):
        detours.length = nodes[best].depth + 1
        for step in range(detours.length - 1, -1, -1):
            detours.plan[step] = last_action
            last_action, best = as_int(nodes[best].action), as_int(nodes[best].parent)


@kernel
def go_on(detours: Detours, rollouts: Rollouts) -> bool:
    """Drop the plan's first step. False if that ends it, or the belief has strayed from it."""
    belief, supposed = rollouts.belief, _state(detours, rollouts, 0, 0)
    seen = address_of(rollouts.truth, belief.words)
    _median_step(rollouts, supposed, as_int(detours.plan[0]), supposed, seen)
    detours.length -= 1
    for step in range(detours.length):
        detours.plan[step] = detours.plan[step + 1]
    if detours.length and belief.allowed[detours.plan[0]]:
        for turn in range(min(2 * belief.count + 16, _MOST_COMPARED)):
            state = state_at(belief, locate(belief, golden_quantile(0.5, turn)))
            if are_near(detours.novelty, supposed, state):
                return True
            if spend(rollouts.timer, 1):
                break
    return False
