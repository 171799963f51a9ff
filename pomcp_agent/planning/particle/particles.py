"""The weighted particles that one simulation carries, and a step of their filter."""

import math

from pomcp_agent.belief.weighted_states import WeightedStates, locate, state_at
from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.model.rare_draws import RareDraws, build_rare_gain, has_ranges
from pomcp_agent.native.jit import inline, kernel, vectorised
from pomcp_agent.native.rng import Rng, draw, scramble
from pomcp_agent.native.struct import Floats, Singles, Struct, Words, allocate
from pomcp_agent.native.words import address_of, copy_words, same_words, singles_at
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.guide import GuideCall

_WORST_ADVANTAGE = -1e30  # stands for an illegal action


class ParticleSet(Struct):
    call: Call
    guide: GuideCall
    rare: RareDraws
    rng: Rng
    count: int
    steps_left: int  # before the horizon
    states: Words  # (room * state words)
    spare: Words  # (room * state words)
    observations: Words  # (room * observation words)
    weights: Floats  # (room), totalling 1
    fits: Floats  # (room): log likelihoods
    # Means over the particles, as if each one's state were visible.
    value: float
    advantages: Floats  # (actions)
    # Of the last step.
    reward: float
    survival: float  # the weight of the particles whose episode goes on

    def __init__(self, call: Call, guide: GuideCall, rare: RareDraws, room: int) -> None:
        super().__init__(
            call=call,
            guide=guide,
            rare=rare,
            rng=Rng(),
            states=allocate(room * call.state_words, "i8"),
            spare=allocate(room * call.state_words, "i8"),
            observations=allocate(room * call.observation_words + 1, "i8"),
            weights=allocate(room, "f8"),
            fits=allocate(room, "f8"),
            advantages=allocate(call.action_count, "f8"),
        )


@inline
def state_of(particles: ParticleSet, index: int) -> int:
    return address_of(particles.states, index * particles.call.state_words)


@inline
def observation_of(particles: ParticleSet, index: int) -> int:
    return address_of(particles.observations, index * particles.call.observation_words)


@inline
def draw_from(particles: ParticleSet, belief: WeightedStates, count: int, steps_left: int) -> None:
    """One from each of `count` equal slices of the belief."""
    for index in range(count):
        state = state_at(belief, locate(belief, (index + draw(particles.rng)) / count % 1.0))
        copy_words(state_of(particles, index), state, belief.words)
        particles.weights[index] = 1.0 / count
    particles.count, particles.steps_left = count, steps_left


@inline
def values_of(particles: ParticleSet, state: int) -> int:
    """The address of V, and then each Q - V."""
    return guides.state_values(particles.guide, state, particles.steps_left)


@inline
def value_of(particles: ParticleSet, state: int) -> float:
    return singles_at(values_of(particles, state))[0]


_rare_gain = build_rare_gain(value_of)


@kernel
def rare_gain(particles: ParticleSet, state: int, action: int) -> float:
    return _rare_gain(particles.rare, particles, state, action)


@vectorised
def _add_advantages(advantages: Floats, values: Singles, weight: float) -> None:
    for action in range(len(advantages)):
        advantage = values[1 + action]
        advantages[action] += weight * (
            advantage if advantage > _WORST_ADVANTAGE else _WORST_ADVANTAGE
        )


@inline
def appraise(particles: ParticleSet) -> None:
    particles.advantages.fill(0.0)
    particles.value = 0.0
    for index in range(particles.count):
        values = singles_at(values_of(particles, state_of(particles, index)))
        particles.value += particles.weights[index] * values[0]
        _add_advantages(particles.advantages, values, particles.weights[index])


@inline
def greedy_action(particles: ParticleSet, state: int) -> int:
    """The best by the mean advantage (QMDP: Littman and others, 1995) that is legal in a state."""
    call, best, chosen = particles.call, -math.inf, 0
    model.find_legal(call, state)
    for action in range(call.action_count):
        if call.legal[action] and particles.advantages[action] > best:
            best, chosen = particles.advantages[action], action
    return chosen


@inline
def _normalise(particles: ParticleSet) -> float:
    total = 0.0
    for index in range(particles.count):
        total += particles.weights[index]
    for index in range(particles.count):
        particles.weights[index] /= total
    return total


@inline
def move(particles: ParticleSet, action: int, seed: int, tape: Words) -> None:
    """Step each particle, with its first draws from `tape`, and drop those whose episode ends."""
    call, kept, legal, reward = particles.call, 0, 0.0, 0.0
    particles.steps_left -= 1
    risky = has_ranges(particles.rare, action) and not len(tape)
    for index in range(particles.count):
        call.rng.state, weight = scramble(seed + index), particles.weights[index]
        gain = rare_gain(particles, state_of(particles, index), action) if risky else 0.0
        call.rng.tape, call.rng.taped = address_of(tape, 0), len(tape)
        after, seen = state_of(particles, kept), observation_of(particles, kept)
        if model.step(call, state_of(particles, index), action, after, seen):
            legal, reward = legal + weight, reward + weight * (call.reward + gain)
            particles.weights[kept] = weight
            kept += not call.done and particles.steps_left > 0
    particles.count, call.rng.taped = kept, 0
    particles.reward = reward / (legal or 1.0)
    particles.survival = _normalise(particles) / (legal or 1.0)


@inline
def log_fit(call: Call, action: int, state: int, simulated: int, seen: int) -> float:
    if call.has_likelihood:
        return model.log_likelihood(call, action, state, seen)
    return 0.0 if same_words(seen, simulated, call.observation_words) else -math.inf


@inline
def weigh(particles: ParticleSet, action: int, seen: int) -> None:
    """An observation that fits no particle is ignored."""
    fits, weights, best = particles.fits, particles.weights, -math.inf
    for index in range(particles.count):
        state, simulated = state_of(particles, index), observation_of(particles, index)
        fits[index] = log_fit(particles.call, action, state, simulated, seen)
        best = max(best, fits[index])
    for index in range(particles.count):
        if fits[index] != best:
            weights[index] *= math.exp(fits[index] - best)
    _normalise(particles)


@inline
def pick(particles: ParticleSet) -> int:
    rest, index = draw(particles.rng), 0
    while index < particles.count - 1 and rest >= particles.weights[index]:
        rest, index = rest - particles.weights[index], index + 1
    return index


@inline
def resample(particles: ParticleSet, count: int) -> None:
    """Systematically, once the effective size is below half of `count`."""
    weights, words, squares, kept = particles.weights, particles.call.state_words, 0.0, 0
    for index in range(particles.count):
        squares += weights[index] ** 2
    position, even = draw(particles.rng), squares * count > 2.0
    for index in range(particles.count):
        position += count * weights[index] if even else weights[index] > 1e-9
        while kept < min(int(position), count):
            copy_words(address_of(particles.spare, kept * words), state_of(particles, index), words)
            particles.fits[kept] = 1.0 / count if even else weights[index]
            kept += 1
    particles.count = kept
    copy_words(state_of(particles, 0), address_of(particles.spare, 0), kept * words)
    copy_words(address_of(weights, 0), address_of(particles.fits, 0), kept)


@inline
def all_alike(particles: ParticleSet) -> bool:
    for index in range(1, particles.count):
        if not same_words(
            state_of(particles, index), state_of(particles, 0), particles.call.state_words
        ):
            return False
    return True
