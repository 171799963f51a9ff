"""Our worlds as pomdp-py problems. Their steps still run compiled."""

import math
import random
from typing import Any

import numpy as np
import pomdp_py

from pomcp_agent.model import call as requests
from pomcp_agent.model.contract import Model
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import Stream, stream_seed


class _Keyed:
    key: Any

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return self.key == getattr(other, "key", None)

    def __deepcopy__(self, memo: Any) -> Any:
        return self  # it never changes


class Action(_Keyed, pomdp_py.Action):
    def __init__(self, index: int, name: str) -> None:
        self.key, self.name = index, name

    def __repr__(self) -> str:
        return str(self.name)


class Observation(_Keyed, pomdp_py.Observation):
    def __init__(self, runtime: Runtime, words: bytes) -> None:
        self._runtime, self.key = runtime, words

    @property
    def value(self) -> Any:
        return self._runtime.observation.read(np.frombuffer(self.key, "i8").ctypes.data)

    def __repr__(self) -> str:
        return self._runtime.show_observation(self.value)


class State(_Keyed, pomdp_py.State):
    """One step gives the state, observation and reward together, so it carries the other two."""

    def __init__(
        self, runtime: Runtime, words: bytes, terminal: bool, seen: bytes, reward: float
    ) -> None:
        self._runtime, self.key, self.seen, self.reward = runtime, (words, terminal), seen, reward
        self.terminal, self.steps = terminal, 0

    @property
    def value(self) -> Any:
        return self._runtime.state.read(np.frombuffer(self.key[0], "i8").ctypes.data)

    def __repr__(self) -> str:
        return self._runtime.show_state(self.value)


class Dynamics(pomdp_py.TransitionModel):
    def __init__(self, runtime: Runtime, seed: int) -> None:
        self.runtime, self.connection = runtime, Connection(runtime, seed)
        self._words = np.zeros(runtime.state.words + runtime.observation.words + 1, np.int64)
        self._bytes, self._split = self._words.view(np.uint8).data, WORD * runtime.state.words
        self._state = self._words.ctypes.data
        self.nothing = bytes(WORD * runtime.observation.words)

    def ask(self, request: int, state: bytes, action: int = 0, seen: bytes = b"") -> Any:
        self._bytes[: len(state) + len(seen)] = state + seen
        return self.connection.ask(
            request, self._state, action, self._state, self._state + self._split
        )

    def _result(self, terminal: bool, reward: float) -> State:
        held = self._bytes.tobytes()
        return State(self.runtime, held[: self._split], terminal, held[self._split : -WORD], reward)

    def initial(self) -> State:
        self.ask(requests.INITIAL, b"")
        if self.runtime.has("initial_observation"):
            self.ask(requests.INITIAL_OBSERVATION, b"")
        return self._result(False, 0.0)

    def sample(self, state: State, action: Action) -> State:
        """Nothing happens after the end, or after an illegal action."""
        if not state.terminal:
            call = self.ask(requests.STEP, state.key[0], action.key)
            if call.allowed:
                last = state.steps + 1 == self.runtime.declaration.horizon
                after = self._result(bool(call.done) or last, call.reward)
                after.steps = state.steps + 1
                return after
        return State(self.runtime, state.key[0], state.terminal, self.nothing, 0.0)

    def observation(self, value: Any) -> Observation:
        self.runtime.write_observation(self._state + self._split, value)
        return Observation(self.runtime, self._result(False, 0.0).seen)


class _Sensor(pomdp_py.ObservationModel):
    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = dynamics

    def sample(self, next_state: State, action: Action) -> Observation:
        return Observation(self._dynamics.runtime, next_state.seen)

    def probability(self, observation: Observation, next_state: State, action: Action) -> float:
        if not self._dynamics.runtime.has("log_likelihood"):
            raise NotImplementedError("the model has no log_likelihood")
        asked = (requests.LOG_LIKELIHOOD, next_state.key[0], action.key, observation.key)
        return math.exp(self._dynamics.ask(*asked).value)


class _Rewards(pomdp_py.RewardModel):
    def sample(self, state: State, action: Action, next_state: State) -> float:
        return next_state.reward


class _Policy(pomdp_py.RolloutPolicy):
    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics, names = dynamics, dynamics.runtime.declaration.actions.names
        self._actions = [Action(index, name) for index, name in enumerate(names)]
        self._restricted = dynamics.runtime.has("legal")

    def get_all_actions(self, state: State | None = None, history: Any = None) -> list[Action]:
        if state is None or state.terminal or not self._restricted:
            return self._actions
        legal = self._dynamics.ask(requests.LEGAL, state.key[0]).legal.tolist()
        return [action for action in self._actions if legal[action.key]]

    def rollout(self, state: State, history: Any = None) -> Action:
        return random.choice(self.get_all_actions(state))


def agent_for(dynamics: Dynamics, particles: int, first: Observation | None) -> Any:
    """Its particles are those that gave the first observation, if any did."""
    states = [dynamics.initial() for _ in range(particles * (1 if first is None else 30))]
    fitting = [state for state in states if first is not None and state.seen == first.key]
    belief = pomdp_py.Particles((fitting or states)[:particles])
    return pomdp_py.Agent(belief, _Policy(dynamics), dynamics, _Sensor(dynamics), _Rewards())


def as_problem(world: Model, *, particles: int = 1000, seed: int | None = None) -> Any:
    """A `pomdp_py.POMDP`. States and observations give the model's own as `.value`."""
    runtime = Runtime(world)
    truth, imagined = (
        Dynamics(runtime, stream_seed(seed, s)) for s in (Stream.WORLD, Stream.SEARCH)
    )
    start = truth.initial()
    first = Observation(runtime, start.seen) if runtime.has("initial_observation") else None
    environment = pomdp_py.Environment(start, truth, _Rewards())
    return pomdp_py.POMDP(
        agent_for(imagined, particles, first), environment, runtime.declaration.name
    )
