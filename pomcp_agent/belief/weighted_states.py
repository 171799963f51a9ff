"""Distinct weighted states: what every filter publishes and the search draws from."""

import numpy as np

from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.native.jit import as_int, inline, kernel
from pomcp_agent.native.struct import Flags, Floats, Indices, Struct, Words, allocate
from pomcp_agent.native.words import address_of

_LEGALITY_SAMPLES = 64
GOLDEN = 0.6180339887498949
LEAST_WEIGHT = 1e-250  # a state that is merely unlikely must never underflow into an impossible one


class WeightedStates(Struct):
    count: int
    words: int
    states: Words  # (capacity * words)
    weights: Floats  # (capacity), totalling 1
    cumulative: Floats  # (capacity)
    cutpoints: Indices  # (capacity): where to start looking for each equal slice of [0, 1)
    allowed: Flags  # (actions): legal in every state, or else the likeliest to be legal
    votes: Indices  # (actions)

    def __init__(self, capacity: int, words: int, actions: int) -> None:
        super().__init__(
            words=words,
            states=allocate(capacity * words, np.int64),
            weights=allocate(capacity, np.float64),
            cumulative=allocate(capacity, np.float64),
            cutpoints=allocate(capacity, np.int32),
            allowed=np.ones(actions, np.uint8),
            votes=np.zeros(actions, np.int32),
        )

    def show(self, other: "WeightedStates") -> None:
        """Share another's arrays, so that all who hold this struct see the other's states."""
        if self.states is not other.states:
            self.states, self.weights, self.allowed = other.states, other.weights, other.allowed
            self.cumulative, self.cutpoints = other.cumulative, other.cutpoints
        self.count = other.count


@inline
def state_at(support: WeightedStates, index: int) -> int:
    return address_of(support.states, index * support.words)


@inline
def golden_quantile(offset: float, turn: int) -> float:
    """frac(offset + turn / phi): a sequence of which every prefix covers [0, 1) evenly."""
    position = offset + turn * GOLDEN
    return position - np.floor(position)


@inline
def locate(support: WeightedStates, quantile: float) -> int:
    """The index of the state at a quantile in [0, 1), in constant expected time."""
    index = as_int(support.cutpoints[int(quantile * support.count)])
    while support.cumulative[index] <= quantile:
        index += 1
    return index


@inline
def effective_size(support: WeightedStates) -> float:
    """1 / sum of w^2 (Kish, 1965)."""
    squares = 0.0
    for weight in support.weights[: support.count]:
        squares += weight * weight
    return 1.0 / squares


@inline
def restrict(allowed: Flags, call: Call, state: int) -> None:
    """Strike out the actions that are illegal in a state."""
    if call.has_legal:
        model.find_legal(call, state)
        legal = call.legal
        for action in range(len(allowed)):
            allowed[action] &= legal[action]


@inline
def _allow_likeliest(support: WeightedStates, call: Call) -> None:
    votes, most = support.votes, 0
    votes.fill(0)
    for sample in range(_LEGALITY_SAMPLES):
        state = state_at(support, locate(support, (sample + 0.5) / _LEGALITY_SAMPLES))
        model.find_legal(call, state)
        legal = call.legal
        for action in range(len(votes)):
            votes[action] += legal[action]
            most = max(most, votes[action])
    for action in range(len(votes)):
        support.allowed[action] = votes[action] == most


@kernel
def measure_effective_size(support: WeightedStates) -> float:
    return effective_size(support)


@kernel
def label_states(call: Call, support: WeightedStates, labels: Words) -> None:
    for index in range(support.count):
        labels[index] = model.hypothesis(call, state_at(support, index))


@kernel
def publish(support: WeightedStates, call: Call, check_legality: bool) -> float:
    """Normalise the weights and index them for sampling. Returns their former total.

    A filter that has already struck out illegal actions, state by state, passes False.
    """
    count, weights, total = support.count, support.weights, 0.0
    for index in range(count):
        total += weights[index]
    cutpoints, running, scale = support.cutpoints, 0.0, 1.0 / total
    for index in range(count):
        cutpoints[index] = 0
    for index in range(count):
        weights[index] *= scale
        running += weights[index]
        support.cumulative[index] = running
        # The states that end before a slice begins can be skipped by every search in it.
        following = int(running * count) + 1
        if following < count:
            cutpoints[following] = min(index + 1, count - 1)
    support.cumulative[count - 1] = 2.0
    for index in range(1, count):
        cutpoints[index] = max(cutpoints[index], cutpoints[index - 1])

    if call.has_legal:
        if check_legality:
            support.allowed.fill(1)
            for index in range(count):
                restrict(support.allowed, call, state_at(support, index))
        shared = 0
        for action in range(call.action_count):
            shared += support.allowed[action]
        if shared == 0:
            _allow_likeliest(support, call)
    return total
