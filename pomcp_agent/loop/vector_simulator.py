"""Many simulated worlds that step together, for learning."""

import numpy as np

from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.rng import Stream, stream_seed
from pomcp_agent.native.struct import Flags, Floats, Words
from pomcp_agent.native.words import address_of


@inline
def _note_legal(call: Call, state: int, legal: Flags, world: int) -> None:
    model.find_legal(call, state)
    for action in range(call.action_count):
        legal[world, action] = call.legal[action]


@kernel
def _start(
    call: Call, worlds: Words, observed: bool, states: Words, seen: Words, legal: Flags
) -> None:
    for world in worlds:
        state = address_of(states, world * call.state_words)
        model.initial(call, state)
        if observed:
            model.initial_observation(call, state, address_of(seen, world * call.observation_words))
        _note_legal(call, state, legal, world)


@kernel
def _step(
    call: Call,
    worlds: Words,
    actions: Words,
    states: Words,
    seen: Words,
    legal: Flags,
    rewards: Floats,
    terminal: Flags,
) -> None:
    for world in worlds:
        state = address_of(states, world * call.state_words)
        if model.step(
            call, state, actions[world], state, address_of(seen, world * call.observation_words)
        ):
            rewards[world], terminal[world] = call.reward, call.done
        if not terminal[world]:
            _note_legal(call, state, legal, world)


class VectorSimulator:
    """A world whose episode has `ended` stands still, with no reward, until it is restarted."""

    def __init__(self, runtime: Runtime, count: int, seed: int) -> None:
        self._runtime, self._connection = (
            runtime,
            Connection(runtime, stream_seed(seed, Stream.WORLD)),
        )
        self.states = np.zeros((count, runtime.state.words), np.int64)
        self.observations = np.zeros((count, runtime.observation.words), np.int64)
        self.legal = np.ones((count, len(runtime.declaration.actions)), np.uint8)
        self.rewards, self.steps = np.zeros(count), np.zeros(count, np.int64)
        self.observed, self.terminal = np.zeros(count, bool), np.zeros(count, bool)
        self.max_steps = runtime.declaration.episode_steps
        self.restart(np.ones(count, bool))

    @property
    def ended(self) -> np.typing.NDArray[np.bool_]:
        return self.terminal | (self.steps >= self.max_steps)

    def restart(self, which: np.typing.NDArray[np.bool_]) -> None:
        worlds, observed = np.flatnonzero(which), self._runtime.has("initial_observation")
        tables = (self.states, self.observations, self.legal)
        self._connection.run(_start, self._connection.call, worlds, observed, *tables)
        self.steps[worlds], self.terminal[worlds], self.observed[worlds] = 0, False, observed

    def step(self, actions: Words) -> None:
        worlds, self.rewards[:] = np.flatnonzero(~self.ended), 0.0
        tables = (self.states, self.observations, self.legal, self.rewards, self.terminal)
        self._connection.run(
            _step, self._connection.call, worlds, actions.astype(np.int64), *tables
        )
        self.steps[worlds] += 1
        self.observed[worlds] = True
        if horizon := self._runtime.declaration.horizon:
            self.terminal |= self.steps >= horizon
