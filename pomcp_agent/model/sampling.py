"""Runs a model in bulk for the checker. Each row of an array here is one state or observation."""

import math

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.native.jit import as_int, kernel
from pomcp_agent.native.rng import draw
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.native.words import address_of

_OF_A_STATE = (
    model.INITIAL_OBSERVATION,
    model.STATE_VALUE,
    model.PERTURB,
    model.SUCCESS,
    model.HYPOTHESIS,
)


@kernel
def random_walk(
    call: Call, states: Words, scratch: Words, present: NDArray[np.bool_], max_steps: int
) -> None:
    """Fill `states` from random walks, calling each of the methods that are present."""
    words, steps, action = call.state_words, 0, 0
    spare, observation = address_of(scratch, 0), address_of(scratch, words)
    for row in range(len(states)):
        state = address_of(states, row * words)
        if steps:
            model.find_legal(call, address_of(states, (row - 1) * words))
            # Repeating an action takes a walk to the edges, where the bad indices are.
            keep = draw(call.rng) < 0.5
            while not (keep and call.legal[action]):
                action, keep = int(draw(call.rng) * call.action_count), True
            model.step(call, address_of(states, (row - 1) * words), action, state, observation)
            if call.done and present[model.SUCCESS]:
                model.ask(call, as_int(model.SUCCESS), state, action, spare, observation)
            if call.done or steps > max_steps:
                steps = 0
        if not steps:
            model.initial(call, state)
        steps += 1
        for request in _OF_A_STATE:
            if present[request] and (request != model.INITIAL_OBSERVATION or steps == 1):
                model.ask(call, request, state, action, spare, observation)


@kernel
def repeat_step(
    call: Call, state: int, action: int, after: Words, seen: Words, fits: Floats
) -> int:
    """Take one step many times. Returns how many did not end the episode; those fill the arrays."""
    count = 0
    for _ in range(len(fits)):
        reached = address_of(after, count * call.state_words)
        observation = address_of(seen, count * call.observation_words)
        model.step(call, state, action, reached, observation)
        if not call.done:
            fits[count] = model.log_likelihood(call, action, reached, observation)
            count += 1
    return count


@kernel
def tabulate_likelihood(
    call: Call, action: int, states: Words, observations: Words, table: Floats
) -> None:
    for row in range(len(states)):
        state = address_of(states, row * call.state_words)
        for column in range(len(observations)):
            observation = address_of(observations, column * call.observation_words)
            table[row, column] = math.exp(model.log_likelihood(call, action, state, observation))
