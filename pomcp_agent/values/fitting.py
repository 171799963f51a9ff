"""Fitted value iteration, for models with too many states to list.

Many walkers each try several actions from their state, with the same random numbers. A fresh step
with the best one gives the target for the value, so luck does not inflate it (van Hasselt, 2010).
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.model.rare_draws import RareDraws, build_rare_gain, has_ranges
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.jit import as_int, inline, kernel, vectorised
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import Rng, draw, draw_index, scramble
from pomcp_agent.native.struct import Flags, Floats, Indices, Singles, Struct, Words
from pomcp_agent.native.words import address_of, copy_words, same_words, words_at
from pomcp_agent.values.effort import Effort
from pomcp_agent.values.exploration import Explored
from pomcp_agent.values.features import choose_encoding, feature_count
from pomcp_agent.values.network import (
    NARROW,
    WIDE,
    FittedValues,
    ValueNetwork,
    add_narrow_rows,
    add_to_narrow_rows,
    add_to_wide_rows,
    aligned,
    dot_narrow_rows,
    evaluate,
    initial_weights,
)

_WALKERS, _BATCH, _PATH = 1024, 64, 6
_ALL_ACTIONS, _FAVOURITES, _OTHERS = 16, 3, 5  # with more actions than the first, these are tried
_RATE, _DECAY, _WARM_UP = 3e-3, 0.01, 400  # batches
_FIRST_MOMENT, _SECOND_MOMENT = np.float32(0.9), np.float32(0.995)
_FOLLOWING = np.float32(0.1)  # how fast the lookahead's weights follow the learner's
_LAMBDA, _ADVANTAGE_WEIGHT = 0.5, 0.2
_TRUST = 0.5  # in the network, against one noisy step, when the best action is chosen
_RANDOM_SHARE, _RESTART_SHARE = 0.6, 0.25  # after each path
_MOST_ERROR = 2.0  # reward scales, as in Huber's loss
_ROW_NS, _ROUND_NS = 2.5, 10_000_000
_PATH_STEP = np.dtype([("count", "i8"), ("value", "f8")])


class _Fit(Struct):
    call: Call
    rare: RareDraws
    rng: Rng
    network: ValueNetwork  # for the state that learns
    lookahead: ValueNetwork  # for its successors
    timed: bool  # the steps left are part of a state
    episode_steps: int
    per_unit: float
    lifetime: float  # the discounted length of the longest episode
    extremes: Floats  # the lowest and highest reward met, on steps that go on and then on last ones
    walkers: Words  # (_WALKERS * (words + 1))
    turn: int
    archive: Words
    paid: Words
    scratch: Words  # two rows, and an observation
    # For the actions tried, and before them the value.
    width: int
    states: Words
    path: Annotated[NDArray[Any], _PATH_STEP]
    heads: Indices
    targets: Floats
    errors: Singles
    narrow_errors: Singles
    unit_errors: Singles
    wide_errors: Singles
    gradients: Singles  # laid out like the weights
    first_moments: Singles
    second_moments: Singles
    touched: Flags  # (features)
    # Tallies.
    steps: int
    rows: int  # of weights, that were read or written


@inline
def _restart(fit: _Fit, state: int) -> None:
    words, chance = fit.call.state_words + 1, draw(fit.rng)
    if chance < 0.35:
        model.initial(fit.call, state)
        words_at(state)[words - 1] = fit.episode_steps
    else:
        rows = fit.archive if chance < 0.9 else fit.paid
        copy_words(state, address_of(rows, draw_index(fit.rng, len(rows) // words) * words), words)


@inline
def _choose_actions(fit: _Fit, state: int, heads: Indices) -> int:
    """List their heads after the value's, and return the length of the list."""
    call, outputs, count = fit.call, fit.lookahead.outputs, 1
    model.find_legal(call, state)
    for action in range(call.action_count):
        heads[count] = 1 + action
        count += call.legal[action] != 0
    if count <= 1 + _ALL_ACTIONS:
        return count
    for place in range(1, 1 + _FAVOURITES + _OTHERS):
        pick = place + draw_index(fit.rng, count - place)
        for other in range(place, count if place <= _FAVOURITES else 0):
            pick = other if outputs[heads[other]] > outputs[heads[pick]] else pick
        heads[place], heads[pick] = heads[pick], heads[place]
    return 1 + _FAVOURITES + _OTHERS


@inline
def _step(fit: _Fit, state: int, action: int, after: int, gain: float) -> bool:
    """Adds `gain` to the reward. Returns whether the episode goes on."""
    call, words, extremes = fit.call, fit.call.state_words, fit.extremes
    model.step(call, state, action, after, address_of(fit.scratch, 2 * words + 2))
    words_at(after)[words], call.reward = words_at(state)[words] - 1, call.reward + gain
    fit.steps += 1
    kind, reward = 2 * call.done, call.reward * fit.per_unit
    extremes[kind] = min(extremes[kind], reward)
    extremes[kind + 1] = max(extremes[kind + 1], reward)
    return not call.done and not (fit.timed and words_at(after)[words] == 0)


@kernel
def _value(fit: _Fit, state: int) -> float:
    evaluate(fit.lookahead, state, as_int(1))
    fit.rows += 3 * fit.lookahead.feature_count + fit.lookahead.unit_count + 40
    fit.rows += len(fit.lookahead.features.rules)
    return fit.lookahead.outputs[0]


@inline
def _rare_value(fit: _Fit, state: int) -> float:
    """`scratch` already ends with the steps left."""
    copy_words(address_of(fit.scratch, 0), state, fit.call.state_words)
    return _value(fit, address_of(fit.scratch, 0)) / fit.per_unit


_rare_gain = build_rare_gain(_rare_value)


@kernel
def _target(fit: _Fit, state: int, action: int, after: int, value: float) -> float:
    """r + discount V(s'), where `value` is that of the state itself."""
    call, extremes, gain, onward = fit.call, fit.extremes, 0.0, 0.0
    if has_ranges(fit.rare, action):
        fit.scratch[call.state_words] = words_at(state)[call.state_words] - 1
        gain, fit.steps = _rare_gain(fit.rare, fit, state, action), fit.steps + 2
    if _step(fit, state, action, after, gain):
        moved = fit.timed or not same_words(state, after, call.state_words)
        onward = _value(fit, after) if moved else value
        onward = max(onward, fit.lifetime * extremes[0] + extremes[2])
        onward = min(onward, fit.lifetime * extremes[1] + extremes[3])
    return call.reward * fit.per_unit + call.discount * onward


@inline
def _add_gradient(fit: _Fit, heads: int, count: int) -> None:
    network, gradients, weights = fit.network, fit.gradients, fit.network.weights
    errors = address_of(fit.errors, 0)
    narrow, features = address_of(fit.narrow_errors, 0), network.features
    hidden = address_of(network.narrow, 0)
    add_to_narrow_rows(hidden, address_of(gradients, network.heads), heads, errors, count)
    fit.narrow_errors[:NARROW].fill(0)
    add_narrow_rows(narrow, address_of(weights, network.heads), heads, errors, count)
    for unit in range(NARROW):
        fit.narrow_errors[unit] *= network.narrow[unit] > 0
    fit.narrow_errors[NARROW - 1] = 0.0
    units, count = address_of(network.units, 0), network.unit_count
    levels, errors = address_of(network.levels, 0), address_of(fit.unit_errors, 0)
    add_to_narrow_rows(narrow, address_of(gradients, network.second), units, levels, count)
    dot_narrow_rows(narrow, address_of(weights, network.second), units, errors, count - 1)
    fit.wide_errors[:WIDE].fill(0)
    for place in range(count - 1):
        fit.wide_errors[network.units[place]] = fit.unit_errors[place]
    active, amounts = address_of(features.active, 0), address_of(features.amounts, 0)
    wide = address_of(fit.wide_errors, 0)
    add_to_wide_rows(wide, address_of(gradients, 0), active, amounts, network.feature_count)
    for place in range(network.feature_count):
        fit.touched[features.active[place]] = True
    fit.rows += 6 * network.feature_count + 4 * count + len(network.outputs) + 100


@inline
def _try_actions(fit: _Fit, state: int, place: int) -> None:
    """Take the best action from a state of the path, which gives the next one."""
    call, outputs, step = fit.call, fit.lookahead.outputs, fit.path[place]
    heads, targets = fit.heads[place * fit.width :], fit.targets[place * fit.width :]
    after = state + WORD * (call.state_words + 1)
    evaluate(fit.lookahead, state, len(outputs))
    step.count, step.value = _choose_actions(fit, state, heads), outputs[0]
    seed, best, highest = scramble(int(draw(fit.rng) * 2.0**53)), 1, -math.inf
    for tried in range(1, step.count):
        call.rng.state = seed
        merit = targets[tried] = _target(fit, state, as_int(heads[tried] - 1), after, step.value)
        stays = not (call.done or fit.timed) and same_words(state, after, call.state_words)
        if stays and call.rng.state == seed:  # worth only what repeating it for ever earns
            merit = call.reward * fit.per_unit / (1 - call.discount)
        elif call.rng.state != seed:
            merit += _TRUST * (step.value + outputs[heads[tried]] - merit)
        if merit > highest:
            best, highest = tried, merit
    highest = targets[best]
    for tried in range(1, step.count):
        targets[tried] -= highest
    call.rng.state = ~seed
    targets[0] = _target(fit, state, as_int(heads[best] - 1), after, step.value)


@inline
def _learn(fit: _Fit, state: int, place: int) -> None:
    heads, targets = fit.heads[place * fit.width :], fit.targets[place * fit.width :]
    outputs, count = fit.network.outputs, as_int(fit.path[place].count)
    evaluate(fit.network, state, len(outputs))
    for tried in range(count):
        error = min(max(outputs[heads[tried]] - targets[tried], -_MOST_ERROR), _MOST_ERROR)
        fit.errors[tried] = error * (_ADVANTAGE_WEIGHT if tried else 1.0)
    _add_gradient(fit, address_of(heads, 0), count)


@inline
def _walk(fit: _Fit, walker: int) -> int:
    """Follow the best actions for a few steps, and learn their lambda-returns. Returns how many."""
    call, words, length = fit.call, fit.call.state_words + 1, 0
    copy_words(address_of(fit.states, 0), walker, words)
    ended = False
    while length < len(fit.path) and not ended:
        _try_actions(fit, address_of(fit.states, length * words), length)
        length += 1
        ended = call.done or fit.states[(length + 1) * words - 1] <= 0
    beyond = 0.0
    for place in range(length - 1, -1, -1):
        fit.targets[place * fit.width] += _LAMBDA * call.discount * beyond
        beyond = fit.targets[place * fit.width] - fit.path[place].value
        _learn(fit, address_of(fit.states, place * words), place)
    copy_words(walker, address_of(fit.states, length * words), words)
    while not ended and draw(fit.rng) < _RANDOM_SHARE:
        action = draw_index(fit.rng, call.action_count)
        model.find_legal(call, walker)
        if call.legal[action]:
            ended = not _step(fit, walker, action, walker, 0.0)
    if ended or draw(fit.rng) < _RESTART_SHARE:
        _restart(fit, walker)
    elif draw(fit.rng) < 0.05:
        row = draw_index(fit.rng, len(fit.archive) // words // 2 + 1)
        copy_words(address_of(fit.archive, row * words), walker, words)
    return length


@vectorised
def _adam(fit: _Fit, start: int, end: int, rate: np.float32, kept: np.float32) -> None:
    """With decoupled weight decay (Loshchilov and Hutter, 2019)."""
    weights, gradients = fit.network.weights[start:end], fit.gradients[start:end]
    first, second, one = fit.first_moments[start:end], fit.second_moments[start:end], np.float32(1)
    slow = fit.lookahead.weights[start:end]
    for place in range(np.uint64(end - start)):
        gradient = gradients[place] + np.float32(1e-12)  # keeps the moments from going subnormal
        first[place] = _FIRST_MOMENT * first[place] + (one - _FIRST_MOMENT) * gradient
        second[place] = (
            _SECOND_MOMENT * second[place] + (one - _SECOND_MOMENT) * gradient * gradient
        )
        step = first[place] / np.sqrt(second[place] + np.float32(1e-8))
        weights[place], gradients[place] = kept * weights[place] - rate * step, 0.0
        slow[place] += _FOLLOWING * (weights[place] - slow[place])


@kernel
def _train(fit: _Fit, batches: int, rate: float) -> None:
    """A feature's weights change only in the batches that hold it."""
    words, step, kept = fit.call.state_words + 1, np.float32(rate), np.float32(1 - rate * _DECAY)
    for _ in range(batches):
        learned = 0
        while learned < _BATCH:
            state = address_of(fit.walkers, fit.turn % _WALKERS * words)
            if fit.turn < _WALKERS:
                _restart(fit, state)
            learned += _walk(fit, state)
            fit.turn += 1
        for feature in range(len(fit.touched) + 1):
            last = feature == len(fit.touched)
            if last or fit.touched[feature]:
                end = len(fit.gradients) if last else (feature + 1) * WIDE
                _adam(fit, feature * WIDE, end, step, kept)
                fit.rows += (end - feature * WIDE) // 8
        fit.touched.fill(0)


def fit_values(
    runtime: Runtime, explored: Explored, ranges: NDArray[Any], effort: Effort, share: float
) -> FittedValues:
    declaration, connection = runtime.declaration, Connection(runtime, 3)
    actions, words = len(declaration.actions), runtime.state.words + 1
    rules, _ = encoding = choose_encoding(runtime.state, explored, declaration.horizon)
    weights, steps = initial_weights(rules, actions), declaration.horizon or math.inf
    steps = min(steps, 1 / max(1 - declaration.discount, 1e-9))
    scale = explored.reward_scale
    fit = _Fit(
        call=connection.call,
        rare=RareDraws(connection.call, ranges),
        rng=Rng(state=4),
        network=ValueNetwork(encoding, weights, actions),
        lookahead=ValueNetwork(encoding, aligned(weights), actions),
        width=actions + 2,
        states=np.zeros((_PATH + 1) * words, np.int64),
        path=np.zeros(_PATH, _PATH_STEP),
        timed=bool(declaration.horizon),
        episode_steps=declaration.horizon or declaration.episode_steps,
        per_unit=1 / scale,
        lifetime=steps,
        extremes=np.zeros(4),
        walkers=np.zeros(_WALKERS * words, np.int64),
        archive=explored.states.ravel().copy(),
        paid=explored.paid.ravel().copy(),
        scratch=np.zeros(2 * words + runtime.observation.words + 1, np.int64),
        heads=np.zeros(_PATH * (actions + 2), np.int32),
        targets=np.zeros(_PATH * (actions + 2)),
        errors=np.zeros(actions + 1, np.float32),
        narrow_errors=aligned(np.zeros(NARROW)),
        unit_errors=np.zeros(WIDE, np.float32),
        wide_errors=aligned(np.zeros(WIDE)),
        gradients=aligned(np.zeros(len(weights))),
        first_moments=aligned(np.zeros(len(weights))),
        second_moments=aligned(np.zeros(len(weights))),
        touched=np.zeros(feature_count(rules), np.uint8),
    )
    effort.load(_train, fit, 0, 0.0)
    done, rounds = effort.stage(share), 1
    while (left := 1 - done()) > 0:
        rate = _RATE * min(left, (fit.turn * _PATH / _BATCH + 1) / _WARM_UP)
        fit.steps = fit.rows = 0
        connection.run(_train, fit, rounds, rate)
        cost = fit.steps * effort.step_ns + fit.rows * _ROW_NS
        effort.spend(cost)
        rounds = max(int(rounds * _ROUND_NS / cost), 1)
    return FittedValues(encoding, fit.lookahead.weights, scale)
