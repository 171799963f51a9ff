"""Bare models with momentum, hidden maps and far-off information.

They check that a change is general. The defaults were tuned with the first four, and never with
the last three.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import pomcp_agent as pa

DX, DY = (0, 1, 0, -1, 0), (1, 0, -1, 0, 0)
COMPASS = ("north", "east", "south", "west")


def log_normal(value: float, mean: float, deviation: float) -> float:
    return -0.5 * ((value - mean) / deviation) ** 2 - math.log(deviation * math.sqrt(math.tau))


@dataclass(frozen=True)
class Puck(pa.Model):
    """It is pushed, slides on, and must pass a gap in a wall. Its place is read with noise."""

    actions = (*COMPASS, "coast")
    discount = 0.98
    max_steps = 150

    def initial(self, rng: pa.Rng) -> Any:
        return rng.normal(2.0, 0.3), rng.normal(2.0, 0.3), 0.0, 0.0

    def step(self, state: Any, action: int, rng: pa.Rng) -> Any:
        x, y, u, v = state
        u = 0.9 * u + 0.15 * DX[action] + rng.normal(0.0, 0.02)
        v = 0.9 * v + 0.15 * DY[action] + rng.normal(0.0, 0.02)
        walled = (x < 6) != (x + u < 6) and not 8 < y + v < 10
        if walled or not (0 < x + u < 12 and 0 < y + v < 12):
            u = v = 0.0
        x, y = x + u, y + v
        there = math.hypot(x - 10, y - 2) < 0.8
        seen = rng.normal(x, 0.3), rng.normal(y, 0.3)
        return (x, y, u, v), seen, 100.0 if there else -1.0, there

    def log_likelihood(self, action: int, state: Any, seen: Any) -> float:
        return log_normal(seen[0], state[0], 0.3) + log_normal(seen[1], state[1], 0.3)


@dataclass(frozen=True)
class Traveller(pa.Model):
    """It crosses a field whose blocked cells it sees only from beside them."""

    actions = COMPASS
    observations = 16
    discount = 0.98
    max_steps = 100

    def initial(self, rng: pa.Rng) -> Any:
        blocked = np.ones((12, 12), np.bool_)
        for x in range(1, 11):
            for y in range(1, 11):
                blocked[x, y] = 4 < x + y < 18 and rng.random() < 0.2
        return 1, 1, blocked

    def step(self, state: Any, action: int, rng: pa.Rng) -> Any:
        x, y, blocked = state
        if not blocked[x + DX[action], y + DY[action]]:
            x, y = x + DX[action], y + DY[action]
        seen = 0
        for side in range(4):
            seen |= int(blocked[x + DX[side], y + DY[side]]) << side
        return (x, y, blocked), seen, 100.0 if x + y == 20 else -1.0, x + y == 20


@dataclass(frozen=True)
class Beacon(pa.Model):
    """Light-Dark on a plane, where the light lies far from the goal."""

    actions = (*COMPASS, "stop")
    discount = 0.98
    max_steps = 100

    def initial(self, rng: pa.Rng) -> Any:
        return rng.uniform(0.0, 5.0), rng.uniform(0.0, 5.0)

    def deviation(self, state: Any) -> float:
        return 0.1 if state[0] > 10 else 30.0

    def step(self, state: Any, action: int, rng: pa.Rng) -> Any:
        if action == 4:
            return state, (0.0, 0.0), 100.0 if math.hypot(state[0], state[1]) < 1 else -100.0, True
        x, y = rng.normal(state[0] + DX[action], 0.03), rng.normal(state[1] + DY[action], 0.03)
        spread = self.deviation((x, y))
        return (x, y), (rng.normal(x, spread), rng.normal(y, spread)), -0.5, False

    def log_likelihood(self, action: int, state: Any, seen: Any) -> float:
        spread = self.deviation(state)
        return log_normal(seen[0], state[0], spread) + log_normal(seen[1], state[1], spread)


@dataclass(frozen=True)
class Oracle(pa.Model):
    """One end of the top corridor pays and one costs. A sign at the far end of another tells."""

    actions = COMPASS
    discount = 0.98
    max_steps = 100

    def initial(self, rng: pa.Rng) -> Any:
        return 0, 0, 2 * rng.integers(2) - 1

    def sign(self, state: Any) -> float:
        return float(state[2]) if state[0] == 5 else 0.0

    def step(self, state: Any, action: int, rng: pa.Rng) -> Any:
        x, y, side = state
        u, v = x + DX[action], y + DY[action]
        free = (u == 0 and abs(v) <= 3) or (v == 3 and abs(u) <= 3) or (v == -3 and 0 <= u <= 5)
        if free and rng.random() < 0.9:
            x, y = u, v
        ended = y == 3 and abs(x) == 3
        reward = 100.0 * side * x / 3 if ended else -1.0
        return (x, y, side), rng.normal(self.sign((x, y, side)), 0.3), reward, ended

    def log_likelihood(self, action: int, state: Any, seen: float) -> float:
        return log_normal(seen, self.sign(state), 0.3)


@dataclass(frozen=True)
class Hill(pa.Model):
    """A car of unknown power must rock its way out of a valley, and reads only its place."""

    actions = ("back", "coast", "forward")
    discount = 0.98
    max_steps = 150

    def initial(self, rng: pa.Rng) -> Any:
        return rng.uniform(-0.6, -0.4), 0.0, rng.uniform(0.0008, 0.0014)

    def step(self, state: Any, action: int, rng: pa.Rng) -> Any:
        x, v, power = state
        for _ in range(4):
            v = min(max(v + power * (action - 1) - 0.0025 * math.cos(3 * x), -0.07), 0.07)
            x, v = (x + v, v) if x + v > -1.2 else (-1.2, 0.0)
        v += rng.normal(0.0, 0.0003)
        return (x, v, power), rng.normal(x, 0.05), 100.0 if x > 0.5 else -1.0, x > 0.5

    def log_likelihood(self, action: int, state: Any, seen: float) -> float:
        return log_normal(seen, state[0], 0.05)


@dataclass(frozen=True)
class Gaps(pa.Model):
    """Four walls each have one hidden gap, which shows from the cell before it."""

    actions = COMPASS
    observations = ("shut", "open")
    discount = 0.98
    max_steps = 150

    def initial(self, rng: pa.Rng) -> Any:
        return 0, 4, rng.integers(9, size=4)

    def is_free(self, x: int, y: int, gaps: Any) -> bool:
        return x >= 0 and 0 <= y < 9 and (x % 3 != 2 or gaps[x // 3] == y)

    def step(self, state: Any, action: int, rng: pa.Rng) -> Any:
        x, y, gaps = state
        if self.is_free(x + DX[action], y + DY[action], gaps):
            x, y = x + DX[action], y + DY[action]
        there = x == 12
        return (x, y, gaps), int(self.is_free(x + 1, y, gaps)), 100.0 if there else -1.0, there


@dataclass(frozen=True)
class Signpost(pa.Model):
    """One of three docks is the right one. A sign, the other way, names it."""

    actions = COMPASS
    discount = 0.98
    max_steps = 100

    def initial(self, rng: pa.Rng) -> Any:
        return rng.normal(0.0, 0.2), rng.normal(0.0, 0.2), rng.integers(3)

    def sign(self, state: Any) -> float:
        return 1.0 + state[2] if math.hypot(state[0] + 6, state[1] - 2) < 1.5 else 0.0

    def step(self, state: Any, action: int, rng: pa.Rng) -> Any:
        x, y = rng.normal(state[0] + DX[action], 0.1), rng.normal(state[1] + DY[action], 0.1)
        after, reward, docked = (x, y, state[2]), -0.5, False
        for dock in range(3):
            if math.hypot(x - 5, y - 4 * (dock - 1)) < 1:
                reward, docked = 100.0 if dock == state[2] else -100.0, True
        seen = rng.normal(x, 0.3), rng.normal(y, 0.3), rng.normal(self.sign(after), 0.2)
        return after, seen, reward, docked

    def log_likelihood(self, action: int, state: Any, seen: Any) -> float:
        place = log_normal(seen[0], state[0], 0.3) + log_normal(seen[1], state[1], 0.3)
        return place + log_normal(seen[2], self.sign(state), 0.2)
