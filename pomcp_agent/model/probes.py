"""Tells whether two models share a layout, by what their steps do to the same states.

A layout is what is legal and where a step can lead. Rewards, the ends of episodes, sensors, real
numbers and the chances of the outcomes are no part of it.
"""

import numpy as np

from pomcp_agent.errors import ModelError
from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.flat import real_words
from pomcp_agent.native.jit import as_int, kernel
from pomcp_agent.native.rng import draw_index, scramble
from pomcp_agent.native.struct import Words
from pomcp_agent.native.words import address_of, copy_words, word_at

_MOST_PROBES, _MOST_WORDS, _DRAWS, _WALK = 4096, 16_384, 32, 64
_TIME_NS = 100_000_000
_USUAL = 0.75  # of the draws
# For each word of the next state: a bit for each value met, and the bit of the usual value.
_MET, _LIKELY = range(2)
_ILLEGAL, _ENDS = 0, -1  # in place of the bits met


@kernel
def _walk(call: Call, probes: Words, scratch: Words, deadline: int) -> int:
    """Each row is a state on a random walk, and then an action. Returns the rows filled."""
    words, state, alive = call.state_words, address_of(scratch, 0), False
    for row in range(len(probes) // (words + 1)):
        if not alive or row % _WALK == 0:
            model.initial(call, state)
        copy_words(address_of(probes, row * (words + 1)), state, words)
        action = probes[row * (words + 1) + words] = draw_index(call.rng, call.action_count)
        legal = model.step(call, state, action, state, address_of(scratch, words))
        alive = not (legal and call.done)
        if now() > deadline:
            return row + 1
    return len(probes) // (words + 1)


@kernel
def _try(call: Call, probes: Words, outcomes: Words, scratch: Words, deadline: int) -> int:
    words, after = call.state_words, address_of(scratch, 0)
    votes = scratch[len(scratch) - 64 * words :]
    for row in range(len(probes) // (words + 1)):
        origin, action = address_of(probes, row * (words + 1)), probes[row * (words + 1) + words]
        found, ends = outcomes[2 * words * row : 2 * words * (row + 1)], False
        votes.fill(0)
        for turn in range(_DRAWS):
            call.rng.state = scramble(row * _DRAWS + turn)
            if not model.step(call, origin, action, after, address_of(scratch, words)):
                break
            ends |= call.done
            for word in range(words):
                bit = as_int(scramble(word_at(after, word)) >> 1) % 63
                votes[64 * word + bit] += 1
                found[2 * word + _MET] |= 1 << bit
                if votes[64 * word + bit] >= _USUAL * _DRAWS:
                    found[2 * word + _LIKELY] = 1 << bit
        if ends:
            found.fill(_ENDS)
        if now() > deadline:
            return row + 1
    return len(probes) // (words + 1)


def _scratch(runtime: Runtime) -> Words:
    return np.zeros(65 * runtime.state.words + runtime.observation.words + 1, np.int64)


def _outcomes(runtime: Runtime, probes: Words, deadline: int) -> Words:
    connection = Connection(runtime, 0)
    outcomes = np.zeros((len(probes), runtime.state.words, 2), np.int64)
    arguments = probes.ravel(), outcomes.ravel(), _scratch(runtime), deadline
    return outcomes[: connection.run(_try, connection.call, *arguments)]


def take(runtime: Runtime) -> tuple[Words, Words]:
    """Rows of a state and an action, and what came of each."""
    connection, words = Connection(runtime, 0), runtime.state.words
    probes = np.zeros((min(_MOST_PROBES, _MOST_WORDS // words + 1), words + 1), np.int64)
    _outcomes(runtime, probes[:0], NEVER)  # both kernels compile, off the clock
    connection.run(_walk, connection.call, probes[:0].ravel(), _scratch(runtime), NEVER)
    arguments = probes.ravel(), _scratch(runtime), now() + _TIME_NS // _DRAWS
    probes = probes[: connection.run(_walk, connection.call, *arguments)]
    outcomes = _outcomes(runtime, probes, now() + _TIME_NS)
    return probes[: len(outcomes)], outcomes


def compare(runtime: Runtime, probes: Words, then: Words) -> str:
    """How this model differs from the one that gave these outcomes. Empty if it does not."""
    words, actions = runtime.state.words, runtime.declaration.actions.names
    forms = (probes.shape[1:], then.shape, probes.dtype, then.dtype)
    if forms != ((words + 1,), (len(probes), words, 2), np.int64, np.int64):
        return "its states have another form"
    try:
        found = _outcomes(runtime, probes, NEVER)
    except ModelError as error:
        return f"a state of that world fails here ({str(error).splitlines()[0]})"
    met, met_then = found[..., _MET], then[..., _MET]
    impossible = ((then[..., _LIKELY] & ~met) | (found[..., _LIKELY] & ~met_then)) != 0
    impossible[:, real_words(runtime.state)] = False
    legality = (met[:, 0] == _ILLEGAL) != (met_then[:, 0] == _ILLEGAL)
    differs = legality | (impossible.any(axis=1) & (met[:, 0] != _ENDS) & (met_then[:, 0] != _ENDS))
    if not differs.any():
        return ""
    probe = probes[row := int(differs.argmax())]
    state = runtime.show_state(runtime.state.read(probe.ctypes.data))
    effect = "is legal in only one of them" if legality[row] else "leads elsewhere"
    return f"from the state {state[:100]}, {actions[probe[-1]]!r} {effect}"
