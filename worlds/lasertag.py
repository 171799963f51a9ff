"""Laser Tag (Somani and others, 2013), under the rules of the JuliaPOMDP package."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pomcp_agent.worlds import pictures
from pomcp_agent.worlds.geometry import DX, DY, check_plan

import pomcp_agent as pa

LASER_ROOM = (
    "...........",
    "..#.....#..",
    ".....#.....",
    ".#.......#.",
    "......#....",
    "...#.......",
    "........#..",
)
MAX_CELLS = 100_000
State = tuple[int, int, int, int]  # x and y of the robot, and then of the target


@dataclass(frozen=True)
class LaserTag(pa.Model):
    """Tag with both places hidden and eight noisy, whole-number ranges."""

    room: Sequence[str] = LASER_ROOM

    actions = ("north", "east", "south", "west", "tag")
    discount = 0.95
    max_steps = 90

    def __post_init__(self) -> None:
        check_plan("room", self.room, MAX_CELLS)

    @cached_property
    def free(self) -> NDArray[Any]:
        return np.pad(np.array([[c == "." for c in row] for row in self.room]).T, 1)

    @cached_property
    def cells(self) -> NDArray[Any]:
        return np.argwhere(self.free)

    def initial(self, rng: pa.Rng) -> State:
        me, it = rng.integers(len(self.cells)), rng.integers(len(self.cells))
        return self.cells[me, 0], self.cells[me, 1], self.cells[it, 0], self.cells[it, 1]

    def distance(self, state: State, beam: int) -> float:
        x, y, steps = state[0] + DX[beam], state[1] + DY[beam], 1
        while self.free[x, y] and not (x == state[2] and y == state[3]):
            x, y, steps = x + DX[beam], y + DY[beam], steps + 1
        return steps * (1.0 if beam < 4 else math.sqrt(2))

    def step(self, state: State, action: int, rng: pa.Rng) -> tuple[State, Any, float, bool]:
        x, y, u, v = state
        ranges = np.full(8, 101)
        if action == 4 and x == u and y == v:
            return state, ranges, 10.0, True
        luck, side = rng.random(), 1 if rng.random() < 0.5 else -1
        du = 0 if luck >= 0.4 else side if u == x else 1 if u > x else -1
        dv = 0 if not 0.4 <= luck < 0.8 else side if v == y else 1 if v > y else -1
        if self.free[u + du, v + dv]:
            u, v = u + du, v + dv
        if action < 4 and self.free[x + DX[action], y + DY[action]]:
            x, y = x + DX[action], y + DY[action]
        if x != u or y != v:
            for beam in range(8):
                ranges[beam] = max(
                    0, int(self.distance((x, y, u, v), beam) - abs(rng.normal(0.0, 2.5)))
                )
        return (x, y, u, v), ranges, -10.0 if action == 4 else -1.0, False

    def log_likelihood(self, action: int, next_state: State, observation: Any) -> float:
        met = next_state[0] == next_state[2] and next_state[1] == next_state[3]
        if met or observation[0] == 101:
            return 0.0 if met and observation[0] == 101 else -math.inf
        chance = 1.0
        for beam in range(8):
            far, reading = self.distance(next_state, beam), observation[beam]
            if reading >= far:
                return -math.inf
            below = math.erfc((far - reading) / 3.5355339) if reading else 0.0
            chance *= math.erfc(max(far - reading - 1, 0.0) / 3.5355339) - below
        return math.log(chance)

    def draw(self, ax: Any, trail: list[Any], belief: Any, weights: NDArray[np.float64]) -> None:
        chances = pictures.chances_of(self.free.shape, belief[2], belief[3], weights)
        pictures.shade(
            ax, chances, ~self.free, "blue: belief in the target    orange: robot    red: target"
        )
        pictures.chase(ax, trail)
