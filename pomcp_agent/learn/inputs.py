"""Turns observations into a network's inputs."""

import warnings

import numpy as np

from pomcp_agent.errors import PomcpError
from pomcp_agent.loop.vector_simulator import VectorSimulator
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.flat import numbers_of
from pomcp_agent.native.struct import Singles, Words

MAX_OBSERVATIONS = 200_000
_WORLDS, _STEPS = 128, 40


class Encoder:
    """A listed observation picks a row of a table. Any other gives numbers, which are standardised.

    A number that the model's `coarse` stand-in leaves out is ignored: the search never has it.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, listed = runtime, runtime.declaration.observations
        self.rows = len(listed) + 1 if listed else 2
        if self.rows > MAX_OBSERVATIONS:
            raise PomcpError(f"a network takes at most {MAX_OBSERVATIONS:,} listed observations")
        worlds, rng, seen, rewards = (
            VectorSimulator(runtime.for_search, _WORLDS, 0),
            np.random.default_rng(0),
            [],
            [],
        )
        for _ in range(_STEPS):
            worlds.step((rng.random(worlds.legal.shape) * worlds.legal).argmax(axis=1))
            seen.append(self.encode(worlds.observations, np.ones(_WORLDS, bool))[1])
            rewards.append(worlds.rewards.copy())
            worlds.restart(worlds.ended)
        numbers = np.ma.masked_invalid(np.concatenate(seen))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            self.mean = numbers.mean(axis=0).filled(0).astype(np.float32)
            spread = numbers.std(axis=0)  # one that has not varied yet may do so far from the start
            self.scale = (1 / np.ma.where(spread > 1e-9, spread, 1)).filled(0).astype(np.float32)
        self.reward_size = float(np.sqrt(np.mean(np.square(rewards)))) or 1.0

    def __deepcopy__(self, memo: object) -> "Encoder":
        return self  # copies of a network share it

    def encode(self, words: Words, present: np.typing.NDArray[np.bool_]) -> tuple[Words, Singles]:
        """From observations, one a row of words."""
        if self.runtime.declaration.observations:
            return np.where(present, words[:, 0], -1), np.zeros((len(words), 0), np.float32)
        numbers = numbers_of(self.runtime.observation, words)
        return np.where(present, 0, -1), np.where(present[:, None], numbers, np.nan).astype(
            np.float32
        )
