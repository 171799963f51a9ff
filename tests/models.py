"""Small class models that several test files share, so that each is compiled once."""

import math
from dataclasses import dataclass

import numpy as np

import pomcp_agent as pa


@dataclass(frozen=True)
class Tiger(pa.Model):
    accuracy: float = 0.85
    scale: float = 1.0

    actions = ("listen", "open-left", "open-right")
    observations = ("hear-left", "hear-right")
    discount = 0.95

    def initial(self, rng):
        return rng.integers(2)

    def step(self, state, action, rng):
        if action == 0:
            heard = state if rng.random() < self.accuracy else 1 - state
            return state, heard, -self.scale, False
        reward = -100.0 if action - 1 == state else 10.0
        return rng.integers(2), rng.integers(2), reward * self.scale, False


@dataclass(frozen=True)
class WeightedTiger(Tiger):
    """Its likelihood agrees with `step` only with the defaults."""

    right: float = 0.85
    wrong: float = 0.15

    def log_likelihood(self, action, next_state, observation):
        chance = 0.5 if action else self.right if observation == next_state else self.wrong
        return math.log(chance) if chance else -math.inf


@dataclass(frozen=True)
class Corridor(pa.Model):
    """The robot sees its cell exactly, and the last cell ends the episode."""

    length: int = 6
    spread: int = 1  # it starts in one of this many cells

    actions = ("back", "ahead", "stay")
    discount = 0.9

    def initial(self, rng):
        return rng.integers(self.spread)

    def legal(self, state, action):
        return action != 0 or state > 0

    def step(self, state, action, rng):
        if not 0 <= state < self.length - 1 or (state == 0 and action == 0):
            raise ValueError("stepped from a terminal state, or with an illegal action")
        after = state + (-1, 1, 0)[action]
        done = after == self.length - 1
        return after, after, 10.0 if done else -1.0, done

    def success(self, state):
        return state == self.length - 1


@dataclass(frozen=True)
class Scanner(pa.Model):
    """360 noisy beams all measure one position."""

    noise: float = 2.0

    actions = ("wait",)
    discount = 0.9

    def initial(self, rng):
        return rng.normal(0.0, 1.0)

    def step(self, state, action, rng):
        return state, rng.normal(state, self.noise, 360), 0.0, False

    def log_likelihood(self, action, next_state, observation):
        total = 0.0
        for beam in observation:
            total -= 0.5 * ((beam - next_state) / self.noise) ** 2 + 2.0
        return total


@dataclass(frozen=True)
class Faulty(pa.Model):
    """Goes wrong, in the chosen way, only on reaching state 3."""

    fault: int
    table: tuple = (0.0, 1.0, 2.0)

    actions = ("go",)
    observations = ("nothing",)
    discount = 0.9

    def initial(self, rng):
        return 0

    def step(self, state, action, rng):
        reward, observation = 0.0, 0
        if state == 3:
            if self.fault == 0:
                reward = math.nan
            elif self.fault == 1:
                reward = np.array(self.table)[state]
            elif self.fault == 2:
                observation = 7
            elif self.fault == 3:
                reward = 1 / (state - 3)
        return min(state + 1, 3), observation, reward, False

    def log_likelihood(self, action, next_state, observation):
        return math.nan if self.fault == 4 and next_state == 3 else 0.0
