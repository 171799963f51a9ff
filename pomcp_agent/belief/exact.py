"""The exact Bayes filter for finite models. Its cost follows the states that are still possible."""

import numpy as np

from pomcp_agent.belief.base import Belief
from pomcp_agent.belief.weighted_states import WeightedStates, publish
from pomcp_agent.model.call import NO_ACTION, Call
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.model.sparse import Matrix, probability_of
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.jit import as_bool, as_int, kernel
from pomcp_agent.native.struct import Flags, Floats, Indices, Struct, Words, allocate

NO_OBSERVATION = -1
_FLOOR = 1e-250  # a state that is merely unlikely must never underflow into an impossible one


class Bayes(Struct):
    call: Call
    dynamics: Matrix
    sensing: Matrix
    first_sensing: Matrix
    allowed: Flags  # (states * actions)
    terminal: Flags  # (states)
    belief: WeightedStates
    reserve: WeightedStates  # what the actions alone imply
    anywhere: WeightedStates
    start: WeightedStates
    predicted: Floats  # (states), zero between calls
    touched: Indices  # (states + 1)


@kernel
def _propagate(
    bayes: Bayes, source: WeightedStates, target: WeightedStates, action: int, observation: int
) -> bool:
    """Make `target` the posterior of `source`. False, and no change, if nothing is possible."""
    predicted, touched, dynamics = bayes.predicted, bayes.touched, bayes.dynamics
    size, count = len(predicted), 0
    for index in range(source.count):
        state, weight = source.states[index], max(source.weights[index], _FLOOR)
        if action == NO_ACTION:
            touched[count], predicted[state] = state, weight
            count += 1
        elif bayes.allowed[state * bayes.call.action_count + action] and not bayes.terminal[state]:
            row = action * size + state
            for entry in range(dynamics.offsets[row], dynamics.offsets[row + 1]):
                after = dynamics.columns[entry]
                touched[count] = after
                count += predicted[after] == 0.0
                predicted[after] += max(weight * dynamics.probabilities[entry], 1e-300)

    sensing = bayes.first_sensing if action == NO_ACTION else bayes.sensing
    first_row, kept, total = max(action, 0) * size, 0, 0.0
    for index in range(count):
        state = touched[index]
        weight, predicted[state] = predicted[state], 0.0
        if observation != NO_OBSERVATION:
            weight *= probability_of(sensing, first_row + state, observation)
        if weight > 0.0 and (action == NO_ACTION or not bayes.terminal[state]):
            target.states[kept], target.weights[kept] = state, weight
            total += weight
            kept += 1
    for index in range(kept):
        target.weights[index] /= total
    if kept:
        target.count = kept
    return kept > 0


@kernel
def _update(bayes: Bayes, action: int, observation: int) -> bool:
    belief, reserve = bayes.belief, bayes.reserve
    source = bayes.start if action == NO_ACTION else belief
    if action == NO_ACTION:
        _propagate(bayes, source, reserve, action, as_int(NO_OBSERVATION))
    recovered = not _propagate(bayes, source, belief, action, observation)
    if recovered and not (
        _propagate(bayes, reserve, belief, action, observation)
        or _propagate(bayes, bayes.anywhere, belief, action, observation)
    ):
        _propagate(bayes, source, belief, action, as_int(NO_OBSERVATION))
    if action != NO_ACTION:
        _propagate(bayes, reserve, reserve, action, as_int(NO_OBSERVATION))
    publish(belief, bayes.call, as_bool(True))
    return recovered


def _fill(support: WeightedStates, states: Words | Indices, weights: Floats) -> WeightedStates:
    support.count = len(states)
    support.states[: len(states)], support.weights[: len(states)] = states, weights
    return support


def worst_update_seconds(model: TableModel) -> float:
    """A machine-independent estimate for a belief spread over every state, with recovery."""
    entries = np.diff(model.dynamics.offsets[:: model.state_count]).max()
    legality = len(model.actions) if model.legal is not None else 0
    return float(4e-9 * entries + (30e-9 + 1e-9 * legality) * model.state_count)


class ExactBelief(Belief):
    kind = "exact"

    def __init__(self, runtime: Runtime, model: TableModel, seed: int | None) -> None:
        size = model.state_count
        super().__init__(runtime, size, seed)
        start = model.start
        self._bayes = Bayes(
            call=self._connection.call,
            dynamics=Matrix.of(model.dynamics),
            sensing=Matrix.of(model.sensing),
            first_sensing=Matrix.of(getattr(model, "first_sensing", model.sensing)),
            allowed=model.allowed.astype(np.uint8).ravel(),
            terminal=model.is_terminal.astype(np.uint8),
            belief=self.support,
            reserve=WeightedStates(size, 1, 0),
            anywhere=_fill(WeightedStates(size, 1, 0), np.arange(size), np.full(size, 1 / size)),
            start=_fill(WeightedStates(size, 1, 0), start.columns, start.probabilities),
            predicted=allocate(size, np.float64),
            touched=allocate(size + 1, np.int32),
        )

    def _start(self, observed: bool) -> bool:
        return self._advance(NO_ACTION, observed, 0)

    def _advance(self, action: int, observed: bool, deadline: int) -> bool:
        observation = int(self._evidence[0]) if observed else NO_OBSERVATION
        return bool(self._connection.run(_update, self._bayes, action, observation))

    def _replace(self, states: Words, weights: Floats) -> None:
        _fill(self._bayes.reserve, states[:, 0], weights)
        _fill(self.support, states[:, 0], weights)
        self._connection.run(publish, self.support, self._connection.call, True)
