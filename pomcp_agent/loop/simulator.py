"""A model run as the true world."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.errors import PomcpError
from pomcp_agent.model import call as requests
from pomcp_agent.model.contract import Model, simulated
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import Stream, stream_seed
from pomcp_agent.native.struct import Words


class Simulator:
    """Holds the hidden state. Its random stream is unrelated to an agent's with the same seed."""

    def __init__(self, model: Model, *, seed: int | None = None, compile: bool = True) -> None:
        self.model = model
        self.runtime = runtime = Runtime(simulated(model), compile)
        self._connection = Connection(runtime, 0)
        words = runtime.state.words
        self._memory = np.zeros(2 * words + runtime.observation.words + 1, np.int64)
        self._state = self._memory.ctypes.data
        self._spare, self._observation = self._state + WORD * words, self._state + 2 * WORD * words
        limits = (runtime.declaration.horizon, runtime.declaration.max_steps)
        self._step_limit = min((limit for limit in limits if limit), default=None)
        self.episode_steps = runtime.declaration.episode_steps
        self.seed(seed)
        self.reset()
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        """Restart the random stream. Follow it with `reset` to repeat an episode."""
        self._connection.call.rng.state = stream_seed(seed, Stream.WORLD)

    def reset(self) -> Any:
        """Start an episode. Returns the first observation, or None if the model gives none."""
        self.steps, self.terminal = 0, False
        self._connection.ask(requests.INITIAL, 0, target=self._state)
        self.first_observation = None
        if self.runtime.has("initial_observation"):
            self._connection.ask(requests.INITIAL_OBSERVATION, self._state, 0, 0, self._observation)
            self.first_observation = self.runtime.observation.read(self._observation)
        return self.first_observation

    def step(self, action: int | str) -> tuple[Any, float, bool]:
        """Returns (observation, reward, done). `done` also marks the horizon or `max_steps`."""
        actions = self.runtime.declaration.actions
        index = actions.index(action)
        if self.terminal:
            raise PomcpError("the episode has ended; call reset() to start another")
        call = self._connection.ask(
            requests.STEP, self._state, index, self._spare, self._observation
        )
        if not call.allowed:
            state = self.runtime.show_state(self.state)
            raise PomcpError(
                f"the action {actions.names[index]!r} is not legal in the state {state}"
            )
        self._state, self._spare = self._spare, self._state
        self.steps += 1
        self.terminal = bool(call.done)
        out_of_time = self._step_limit is not None and self.steps >= self._step_limit
        observation = self.runtime.observation.read(self._observation)
        return observation, call.reward, self.terminal or out_of_time

    @property
    def state(self) -> Any:
        """A copy of the true state. Assign to it to place or kidnap the robot."""
        return self.runtime.state.read(self._state)

    @state.setter
    def state(self, state: Any) -> None:
        self.runtime.write_state(self._spare, state)
        self._state, self._spare, self.terminal = self._spare, self._state, False

    def words(self) -> tuple[Words, Words]:
        """Copies of the state and the latest observation, as they lie in memory."""
        size, start = self.runtime.state.words, (self._state - self._memory.ctypes.data) // WORD
        return self._memory[start : start + size].copy(), self._memory[2 * size : -1].copy()

    def legal_actions(self) -> NDArray[np.bool_]:
        """For each action, whether the true state allows it."""
        if self.terminal or not self.runtime.has("legal"):
            return np.ones(len(self.runtime.declaration.actions), bool)
        return self._connection.ask(requests.LEGAL, self._state).legal.astype(bool)

    @property
    def previous_state(self) -> Any:
        """The true state before the last step."""
        return self.runtime.state.read(self._spare)

    @property
    def success(self) -> bool | None:
        """Whether an episode that ended here reached its goal; None if the model has no goal."""
        if not self.runtime.has("success"):
            return None
        return bool(self._connection.ask(requests.SUCCESS, self._state).label)
