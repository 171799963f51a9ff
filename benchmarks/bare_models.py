"""Rules alone, for the rows of launch/rules-alone.yaml that are not bundled worlds."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pomcp_agent.worlds.geometry import DX, DY

import pomcp_agent as pa


@dataclass(frozen=True)
class Rocks(pa.Model):
    """RockSample. The state is (x, y, good rocks, taken rocks), the last two as bits."""

    size: int
    rocks: Any

    observations = ("none", "good", "bad")
    discount = 0.95
    max_steps = 90

    @property
    def actions(self) -> tuple[str, ...]:
        return (
            "north",
            "east",
            "south",
            "west",
            "sample",
            *(f"check-{i}" for i in range(len(self.rocks))),
        )

    @cached_property
    def rock_at(self) -> NDArray[Any]:
        grid = np.full((self.size, self.size), -1)
        for i, place in enumerate(self.rocks):
            grid[tuple(place)] = i
        return grid

    @cached_property
    def accuracy(self) -> NDArray[Any]:
        x, y = np.indices((self.size, self.size))
        return np.stack(
            [(1 + 2 ** (-np.hypot(x - rx, y - ry) / 20)) / 2 for rx, ry in self.rocks], 2
        )

    def initial(self, rng: pa.Rng) -> Any:
        return 0, self.size // 2, int(rng.integers(1 << len(self.rocks))), 0

    def legal(self, state: Any, action: int) -> bool:
        x, y, _, taken = state
        if action < 4:
            return action == 1 or (x + DX[action] >= 0 and 0 <= y + DY[action] < self.size)
        rock = self.rock_at[x, y] if action == 4 else action - 5
        return rock >= 0 and not taken >> rock & 1

    def step(self, state: Any, action: int, rng: pa.Rng) -> tuple[Any, int, float, bool]:
        x, y, good, taken = state
        if action < 4:
            if x + DX[action] == self.size:
                return state, 0, 10.0, True
            return (x + DX[action], y + DY[action], good, taken), 0, 0.0, False
        if action == 4:
            bit = 1 << self.rock_at[x, y]
            return (x, y, good & ~bit, taken | bit), 0, 10.0 if good & bit else -10.0, False
        right = rng.random() < self.accuracy[x, y, action - 5]
        return state, 1 if (good >> (action - 5) & 1 == 1) == right else 2, 0.0, False

    def log_likelihood(self, action: int, next_state: Any, observation: int) -> float:
        if action < 5 or observation == 0:
            return 0.0 if action < 5 and observation == 0 else -math.inf
        x, y, good, _ = next_state
        chance = self.accuracy[x, y, action - 5]
        chance = chance if (good >> (action - 5) & 1 == 1) == (observation == 1) else 1 - chance
        return math.log(chance) if chance > 0 else -math.inf


@dataclass(frozen=True)
class Courier(pa.Model):
    """A far goal on a slippery plane, with a noisy position fix. Only arriving pays."""

    reach: float = 20.0

    actions = ("north", "east", "south", "west")
    discount = 0.98
    max_steps = 150

    def initial(self, rng: pa.Rng) -> Any:
        return rng.normal(0.0, 1.0), rng.normal(0.0, 1.0)

    def step(self, state: Any, action: int, rng: pa.Rng) -> tuple[Any, Any, float, bool]:
        x, y = (
            state[0] + DX[action] + rng.normal(0.0, 0.1),
            state[1] + DY[action] + rng.normal(0.0, 0.1),
        )
        there = math.hypot(x - 0.6 * self.reach, y - 0.8 * self.reach) < 1.5
        return (
            (x, y),
            (x + rng.normal(0.0, 0.5), y + rng.normal(0.0, 0.5)),
            100.0 if there else -1.0,
            there,
        )

    def log_likelihood(self, action: int, next_state: Any, observation: Any) -> float:
        return -2 * (
            (next_state[0] - observation[0]) ** 2 + (next_state[1] - observation[1]) ** 2
        ) - math.log(math.pi / 2)


@dataclass(frozen=True)
class Bridge(pa.Model):
    """From DESPOT's paper. Walking on is best, for -7.395, though no simple rollout does."""

    actions = ("back", "forward", "rescue")
    observations = 1
    discount = 0.95

    def initial(self, rng: pa.Rng) -> Any:
        return rng.integers(2)

    def step(self, place: int, action: int, rng: pa.Rng) -> Any:
        if action == 2:
            return place, 0, -20.0 - place, True
        if action == 1 and place == 9:
            return place, 0, 0.0, True
        return max(place + 2 * action - 1, 0), 0, -1.0, False


@dataclass(frozen=True)
class Adventurer(pa.Model):
    """From DESPOT's paper. Never moving is best, though a few lucky samples say otherwise."""

    actions = ("left", "right", "stay")
    observations = 50
    discount = 0.95
    horizon = 5

    def initial(self, rng: pa.Rng) -> Any:
        return 0, rng.integers(50)

    def step(self, state: Any, action: int, rng: pa.Rng) -> tuple[Any, int, float, bool]:
        cell, treasure = state
        seen = treasure if rng.random() < 0.7 else (treasure + 1 + rng.integers(49)) % 50
        if action == 2:
            return state, seen, 101.0 + treasure if cell == 4 else 0.0, cell == 4
        if rng.random() < 0.5:
            return state, seen, -10.0, True
        return (min(max(cell + 2 * action - 1, 0), 4), treasure), seen, 0.0, False
