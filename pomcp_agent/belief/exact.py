"""The exact Bayes filter for finite models. Its cost follows the states that are still possible."""

import numpy as np

from pomcp_agent.belief.base import Belief
from pomcp_agent.belief.evidence import Step
from pomcp_agent.belief.pace import UNLIMITED, USUAL_SHARE, Allowance
from pomcp_agent.belief.weighted_states import LEAST_WEIGHT, WeightedStates, locate, publish
from pomcp_agent.model.call import NO_ACTION, Call
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.model.sparse import Matrix, probability_of
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.jit import as_bool, inline, kernel
from pomcp_agent.native.rng import draw
from pomcp_agent.native.struct import Flags, Floats, Indices, Struct, Words, allocate

NO_OBSERVATION = -1
_STRETCH = 2048  # entries between readings of the clock
_LEAST_STATES = 64
# The stages of a step. Each of the first four is tried if those before it left nothing possible.
_BELIEF, _FROM_RESERVE, _FROM_ANYWHERE, _UNOBSERVED, _RESERVE, _PUBLISH = range(6)


class Bayes(Struct):
    call: Call
    dynamics: Matrix
    sensing: Matrix
    first_sensing: Matrix
    allowed: Flags  # (states * actions)
    terminal: Flags  # (states)
    posterior: WeightedStates
    reserve: WeightedStates  # what the actions alone imply
    anywhere: WeightedStates
    start: WeightedStates
    result: WeightedStates
    predicted: Floats  # (states), zero between stages
    touched: Indices  # (states + 1)

    # The step in hand.
    action: int
    observation: int
    limit: int  # the most states that a stage may start from
    offset: float
    stage: int
    spread: int  # states of the source whose successors are in `predicted`
    touched_count: int
    weighed: int
    recovered: bool
    visited: int  # states, over all stages


@inline
def _predict(bayes: Bayes, source: WeightedStates, deadline: int) -> bool:
    """A source with too many states is thinned by systematic sampling."""
    predicted, touched, dynamics, action = (
        bayes.predicted,
        bayes.touched,
        bayes.dynamics,
        bayes.action,
    )
    size, count, work = len(predicted), bayes.touched_count, 0
    thinned, total = source.count > bayes.limit, min(source.count, bayes.limit)
    while bayes.spread < total and (work < _STRETCH or now() < deadline):
        index, work = bayes.spread, work % _STRETCH + 1
        index = locate(source, (index + bayes.offset) / total) if thinned else index
        state = source.states[index]
        weight = 1.0 if thinned else max(source.weights[index], LEAST_WEIGHT)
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
                work += 1
        bayes.spread += 1
    bayes.touched_count = count
    return bayes.spread == total


@inline
def _weigh(bayes: Bayes, target: WeightedStates, observation: int, deadline: int) -> bool:
    predicted, action, first = bayes.predicted, bayes.action, bayes.weighed
    sensing = bayes.first_sensing if action == NO_ACTION else bayes.sensing
    first_row, kept = max(action, 0) * len(predicted), target.count if first else 0
    for index in range(first, bayes.touched_count):
        if index > first and index % _STRETCH == 0 and now() >= deadline:
            bayes.weighed, target.count = index, kept
            return False
        state = bayes.touched[index]
        weight, predicted[state] = predicted[state], 0.0
        if observation != NO_OBSERVATION:
            weight *= probability_of(sensing, first_row + state, observation)
        if weight > 0.0 and (action == NO_ACTION or not bayes.terminal[state]):
            target.states[kept], target.weights[kept] = state, weight
            kept += 1
    bayes.visited += bayes.spread + bayes.touched_count
    target.count, bayes.spread, bayes.touched_count, bayes.weighed = kept, 0, 0, 0
    return True


@inline
def _copy(source: WeightedStates, target: WeightedStates, call: Call, legality: bool) -> None:
    if source.count:
        for index in range(source.count):
            target.states[index], target.weights[index] = (
                source.states[index],
                source.weights[index],
            )
        target.count = source.count
        publish(target, call, legality)


@kernel
def _begin(bayes: Bayes, action: int, observation: int, limit: int) -> None:
    for state in bayes.touched[: bayes.touched_count]:
        bayes.predicted[state] = 0.0
    bayes.action, bayes.observation, bayes.limit = action, observation, limit
    bayes.offset, bayes.recovered = draw(bayes.call.rng), False
    bayes.stage = bayes.spread = bayes.touched_count = bayes.weighed = bayes.visited = 0


@kernel
def _work(bayes: Bayes, reserved: WeightedStates, deadline: int) -> bool:
    """`reserved` takes the reserve's successors."""
    starting = bayes.action == NO_ACTION
    while bayes.stage < _PUBLISH:
        stage, source = bayes.stage, bayes.start if starting else bayes.posterior
        if stage == _FROM_ANYWHERE:
            source = bayes.anywhere
        elif stage in (_FROM_RESERVE, _RESERVE) and not starting:
            source = bayes.reserve
        target = reserved if stage == _RESERVE else bayes.result
        observation = bayes.observation if stage < _UNOBSERVED else NO_OBSERVATION
        if not (_predict(bayes, source, deadline) and _weigh(bayes, target, observation, deadline)):
            return False
        bayes.recovered |= stage == _BELIEF and not target.count
        bayes.stage = _RESERVE if target.count and stage < _RESERVE else stage + 1
    _copy(reserved, bayes.reserve, bayes.call, as_bool(False))
    _copy(bayes.result, bayes.posterior, bayes.call, as_bool(True))
    return True


def worst_update_seconds(model: TableModel) -> float:
    """A machine-independent estimate for a belief spread over every state, with recovery."""
    entries = np.diff(model.dynamics.offsets[:: model.state_count]).max()
    legality = len(model.actions) if model.legal is not None else 0
    return float(4e-9 * entries + (30e-9 + 1e-9 * legality) * model.state_count)


class ExactBelief(Belief):
    """It drops states only once its backlog has filled, and until they all fit a tick again."""

    kind = "exact"

    def __init__(self, runtime: Runtime, model: TableModel, budget: float | None) -> None:
        size, actions = model.state_count, len(model.actions)
        super().__init__(runtime, size, budget)
        start, self._reserved = model.start, WeightedStates(size, 1, actions)
        self._bayes = Bayes(
            call=self._connection.call,
            dynamics=Matrix.of(model.dynamics),
            sensing=Matrix.of(model.sensing),
            first_sensing=Matrix.of(getattr(model, "first_sensing", model.sensing)),
            allowed=model.allowed.astype(np.uint8).ravel(),
            terminal=model.is_terminal.astype(np.uint8),
            posterior=self._posterior,
            reserve=WeightedStates(size, 1, actions),
            anywhere=self._fill(WeightedStates(size, 1, actions), np.arange(size), np.ones(size)),
            start=self._fill(WeightedStates(size, 1, actions), start.columns, start.probabilities),
            result=WeightedStates(size, 1, actions),
            predicted=allocate(size, np.float64),
            touched=allocate(size + 1, np.int32),
        )

    def _fill(
        self, target: WeightedStates, states: Words | Indices, weights: Floats
    ) -> WeightedStates:
        target.count = len(states)
        target.states[: len(states)], target.weights[: len(states)] = states, weights
        self._connection.run(publish, target, self._connection.call, target is self._posterior)
        return target

    def _start(self, step: Step) -> None:
        self._begin(step, UNLIMITED, False)
        self._work(UNLIMITED)

    def _begin(self, step: Step, allowance: Allowance, strained: bool) -> None:
        limit, self._busy = NEVER, 0
        if strained or self.degraded:
            limit = max(self._cost.affordable(allowance.window, USUAL_SHARE) // 2, _LEAST_STATES)
        self.degraded = limit < self._posterior.count
        observation = NO_OBSERVATION if step.observation is None else int(step.observation[0])
        _begin(self._bayes, step.action, observation, limit)

    def _work(self, allowance: Allowance) -> bool:
        began, bayes = now(), self._bayes
        done = self._connection.run(_work, bayes, self._reserved, allowance.deadline)
        self._busy += now() - began
        if done:
            self._cost.measure(self._busy, bayes.visited)
            self.recovered |= bool(bayes.recovered)
        return bool(done)

    def _replace(self, states: Words, weights: Floats) -> None:
        self._fill(self._bayes.reserve, states[:, 0], weights)
        self._fill(self._posterior, states[:, 0], weights)
