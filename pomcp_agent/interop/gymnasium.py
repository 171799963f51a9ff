"""Any world as a Gymnasium environment."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pomcp_agent.errors import import_extra
from pomcp_agent.loop.simulator import Simulator
from pomcp_agent.model.contract import Model
from pomcp_agent.native.flat import numbers_in, numbers_of

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = import_extra("gymnasium", "learn")

_LARGEST = float(np.finfo(np.float32).max)


class Env(gymnasium.Env[Any, Any]):
    """Emits observations, never states. `info["action_mask"]` marks the legal actions.

    Listed observations are indices, and one more index stands for "nothing yet" if the world gives
    no first observation. Others are flat arrays, zero before the first. An illegal action changes
    nothing, pays nothing, and sets `info["illegal"]`.
    """

    def __init__(self, world: Model) -> None:
        self._simulator = Simulator(world)
        self._runtime = runtime = self._simulator.runtime
        self._listed = listed = runtime.declaration.observations
        self.action_space = gymnasium.spaces.Discrete(len(runtime.declaration.actions))
        if listed:
            silent = not runtime.has("initial_observation")
            self.observation_space = gymnasium.spaces.Discrete(len(listed) + silent)
        else:
            shape = (len(numbers_in(runtime.observation)),)
            self.observation_space = gymnasium.spaces.Box(-_LARGEST, _LARGEST, shape, np.float32)

    def _emitted(self, illegal: bool) -> tuple[Any, dict[str, Any]]:
        simulator, words = self._simulator, self._simulator.words()[1]
        observed = simulator.steps > 0 or simulator.first_observation is not None
        info = {"action_mask": simulator.legal_actions().astype(np.int8), "illegal": illegal}
        if self._listed:
            return int(words[0]) if observed else len(self._listed), info
        numbers = numbers_of(self._runtime.observation, words[None])[0]
        return (np.nan_to_num(numbers).clip(-_LARGEST, _LARGEST) * observed).astype(
            np.float32
        ), info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._simulator.seed(int(self.np_random.integers(1 << 62)))
        self._simulator.reset()
        self._steps = 0
        return self._emitted(False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        simulator, declared = self._simulator, self._runtime.declaration
        legal = bool(simulator.legal_actions()[declared.actions.index(action)])
        reward, self._steps = simulator.step(action)[1] if legal else 0.0, self._steps + 1
        terminated = simulator.terminal or self._steps == declared.horizon
        truncated = not terminated and self._steps >= simulator.episode_steps
        observation, info = self._emitted(not legal)
        return observation, reward, terminated, truncated, info
