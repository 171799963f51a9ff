"""Simulations in which QMDP acts on the carried particles. Equal turns meet equal scenarios."""

import math

from pomcp_agent.belief.weighted_states import golden_quantile, locate, state_at
from pomcp_agent.model import call as model
from pomcp_agent.model.rare_draws import has_ranges
from pomcp_agent.native.clock import spend
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import scramble
from pomcp_agent.native.struct import Words
from pomcp_agent.native.words import address_of, copy_words
from pomcp_agent.planning.particle import particles as sets
from pomcp_agent.planning.particle.state import Rollouts

_LEAST_WEIGHT = 0.02
_PATIENCE, _PROGRESS = 8, 0.005  # steps in which the particles' value must rise by this share


@inline
def _lifetime(discount: float, steps: int) -> float:
    return (1 - discount**steps) / (1 - discount) if discount < 1 else float(steps)


@inline
def begin_rollout(rollouts: Rollouts, turn: int) -> None:
    particles = rollouts.particles
    particles.rng.state = scramble(rollouts.seed + turn)
    sets.draw_from(particles, rollouts.belief, rollouts.count, rollouts.steps_left)


@inline
def reseed(rollouts: Rollouts, turn: int, depth: int) -> int:
    seed = scramble(scramble(rollouts.seed + turn) + depth)
    rollouts.particles.rng.state = ~seed
    return seed


@kernel
def short_rollout(rollouts: Rollouts, action: int, turn: int) -> float:
    """The return less the mean V of the start: the discounted sum of the actions' advantages.

    Each term is a mean over the particles, and one of them gives the next observation. So it
    varies little, but doubt lifts sooner than it would with more particles.
    """
    particles, total, weight = rollouts.particles, 0.0, 1.0
    exact, discount = particles.guide.advantages_are_exact, particles.call.discount
    begin_rollout(rollouts, turn)
    sets.appraise(particles)
    for depth in range(rollouts.depth):
        sets.move(particles, action, reseed(rollouts, turn, depth), rollouts.medians[:0])
        advantage = particles.advantages[action]
        if not exact or advantage < -1e20:
            advantage = particles.reward - particles.value
            for index in range(particles.count):
                value = sets.value_of(particles, sets.state_of(particles, index))
                advantage += discount * particles.survival * particles.weights[index] * value
        total, weight = total + weight * advantage, weight * discount * particles.survival
        expired = spend(rollouts.timer, rollouts.count)
        if expired or weight < _LEAST_WEIGHT or (depth and sets.all_alike(particles)):
            return total
        sets.weigh(particles, action, sets.observation_of(particles, sets.pick(particles)))
        sets.resample(particles, rollouts.count)
        sets.appraise(particles)
        action = sets.greedy_action(particles, sets.state_of(particles, 0))
    last = particles.advantages[action]
    return total + weight * last if -1e20 < last < 0 else total


@kernel
def long_rollout(rollouts: Rollouts, plan: Words, turn: int) -> float:
    """The return of a plan and then QMDP, in a world whose state is none of the particles.

    Nothing is learned by luck here. After its first step, the plan meets the median noise that it
    was made for, since the real agent would correct its course.
    """
    particles, belief, total, weight = rollouts.particles, rollouts.belief, 0.0, 1.0
    call, truth = particles.call, address_of(rollouts.truth, 0)
    seen = address_of(rollouts.truth, belief.words)
    origin = state_at(belief, locate(belief, golden_quantile(rollouts.quantile, turn)))
    copy_words(truth, origin, belief.words)
    begin_rollout(rollouts, turn)
    end, highest, since, reward = min(rollouts.max_depth, rollouts.steps_left), -math.inf, 0, 0.0
    for depth in range(end):
        model.find_legal(call, truth)
        if depth < len(plan) and call.legal[plan[depth]]:
            action = plan[depth]
        else:
            sets.appraise(particles)
            action = sets.greedy_action(particles, truth)
            if particles.value > highest + _PROGRESS * abs(particles.value) or reward > 0:
                highest, since = particles.value, depth
            if depth - since == _PATIENCE:  # it hovers, and will earn the same to the end
                return total + weight * reward * _lifetime(call.discount, end - depth)
        seed, tape = reseed(rollouts, turn, depth), rollouts.medians
        tape = tape if 0 < depth < len(plan) else tape[:0]
        call.rng.state = seed
        if has_ranges(particles.rare, action):
            total += weight * sets.rare_gain(particles, truth, action)
        call.rng.tape, call.rng.taped = address_of(tape, 0), len(tape)
        model.step(call, truth, action, truth, seen)
        total, weight, call.rng.taped = total + weight * call.reward, weight * call.discount, 0
        reward = call.reward
        if call.done or spend(rollouts.timer, rollouts.count) or weight < _LEAST_WEIGHT:
            break
        sets.move(particles, action, seed + 1, tape)
        if particles.count == 0:
            break
        sets.weigh(particles, action, seen)
        sets.resample(particles, rollouts.count)
    return total
