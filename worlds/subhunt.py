"""Sub Hunt (Sunberg and Kochenderfer, 2018): a ping finds the target, but warns it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pomcp_agent.worlds import pictures
from pomcp_agent.worlds.geometry import DX, DY, log_normal, sector

import pomcp_agent as pa

State = tuple[int, int, int, int, int, int]


@dataclass(frozen=True)
class SubHunt(pa.Model):
    """The state is (x, y, target's x, target's y, its heading, whether it is aware)."""

    actions = ("north", "east", "south", "west", "ping", "engage")
    discount = 0.99
    max_steps = 100

    def initial(self, rng: pa.Rng) -> State:
        heading, along = int(rng.integers(4)), int(rng.integers(1, 21))
        edge = 1 if heading < 2 else 20
        return (
            (10, 10, edge, along, heading, 0) if heading % 2 else (10, 10, along, edge, heading, 0)
        )

    def beam(self, action: int, state: State, beam: int) -> tuple[float, float]:
        dx, dy = state[2] - state[0], state[3] - state[1]
        distance = math.hypot(dx, dy)
        if beam == sector(dx, dy) and (action == 4 or distance <= 3):
            return distance, 0.5
        return (20.0, 0.5) if action == 4 else (3.0, 5.0)

    def step(self, state: State, action: int, rng: pa.Rng) -> tuple[State, Any, float, bool]:
        x, y, u, v, heading, aware = state
        readings = np.zeros(8)
        if action == 5 and math.hypot(u - x, v - y) <= 2 and (not aware or rng.random() < 0.6):
            return state, readings, 100.0, True
        if action < 4:
            x, y = min(max(x + 3 * DX[action], 1), 20), min(max(y + 3 * DY[action], 1), 20)
        luck = rng.random()
        also = heading if luck < 0.5 else (heading + 1) % 4 if luck < 0.75 else (heading + 3) % 4
        u, v = (
            min(max(u + DX[heading] + DX[also], 1), 20),
            min(max(v + DY[heading] + DY[also], 1), 20),
        )
        after = (x, y, u, v, heading, 1 if action == 4 else aware)
        for beam in range(8):
            mean, deviation = self.beam(action, after, beam)
            readings[beam] = rng.normal(mean, deviation)
        return after, readings, 0.0, (u if heading % 2 else v) == (20 if heading < 2 else 1)

    def log_likelihood(self, action: int, next_state: State, observation: Any) -> float:
        total = 0.0
        for beam in range(8):
            mean, deviation = self.beam(action, next_state, beam)
            total += log_normal(observation[beam], mean, deviation)
        return total

    def draw(self, ax: Any, trail: list[Any], belief: Any, weights: NDArray[np.float64]) -> None:
        chances = pictures.chances_of((20, 20), belief[2] - 1, belief[3] - 1, weights)
        pictures.shade(
            ax, chances, False, "blue: belief in the target    orange: robot    red: target"
        )
        pictures.chase(ax, trail, shift=1)
