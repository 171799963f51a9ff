"""Pocman (Silver and Veness, 2010)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pomcp_agent.worlds import pictures
from pomcp_agent.worlds.geometry import DX, DY

import pomcp_agent as pa

# Top row first. '.' may hold food, 'o' is a power pill, ' ' is empty.
POCMAN_MAZE = (
    ".................",
    ".##.###.#.###.##.",
    "o...............o",
    ".##.#.#####.#.##.",
    "....#...#...#....",
    "###.###.#.###.###",
    "###.#       #.###",
    "###.# #   # #.###",
    "   .# #   # #.   ",
    "###.# ##### #.###",
    "###.#       #.###",
    "###.#.#####.#.###",
    ".................",
    ".##.###.#.###.##.",
    "o.#...........#.o",
    "#.#.#.#####.#.#.#",
    "....#...#...#....",
    ".######.#.######.",
    ".................",
)


class Board(NamedTuple):
    x: int
    y: int
    power: int
    left: int
    ghosts: NDArray[Any]  # x, y, heading
    food: NDArray[Any]  # a row of bits for each x


@dataclass(frozen=True)
class Pocman(pa.Model):
    """Partially observable Pac-Man, under the rules of DESPOT's example."""

    actions = ("north", "east", "south", "west")
    observations = 1024
    discount = 0.95
    max_steps = 90

    @cached_property
    def maze(self) -> NDArray[Any]:
        return np.array([["# .o".index(c) for c in row] for row in reversed(POCMAN_MAZE)]).T.copy()

    def open(self, x: int, y: int) -> bool:
        return 0 <= x < 17 and 0 <= y < 19 and self.maze[x, y] > 0

    def ahead(self, x: int, y: int, heading: int) -> tuple[int, int]:
        nx, ny = x + DX[heading], y + DY[heading]
        nx = nx % 17 if ny == 10 else nx
        return (nx, ny) if self.open(nx, ny) else (-1, -1)

    def initial(self, rng: pa.Rng) -> Board:
        ghosts, food, left = np.full((4, 3), -1, np.int16), np.zeros(17, np.int32), 0
        for g in range(4):
            ghosts[g, 0], ghosts[g, 1] = 8 + g % 2, 10 + g // 2
        for x in range(17):
            for y in range(19):
                if self.maze[x, y] == 3 or (self.maze[x, y] == 2 and rng.random() < 0.5):
                    food[x] |= 1 << y
                    left += 1
        return Board(8, 6, 0, left, ghosts, food)

    def legal(self, state: Board, action: int) -> bool:
        return self.ahead(state.x, state.y, action)[0] >= 0

    def move_ghost(self, ghosts: Any, g: int, x: int, y: int, power: int, rng: pa.Rng) -> None:
        gx, gy, heading = int(ghosts[g, 0]), int(ghosts[g, 1]), int(ghosts[g, 2])
        near = abs(gx - x) + abs(gy - y) < 6
        if near and power > 0 and rng.random() < 0.25 and heading >= 0:
            ghosts[g, 2] = -1
        elif near and (power > 0 or rng.random() <= 0.75):
            best, ghosts[g, 2] = 0 if power > 0 else 36, -1
            for d in range(4):
                along = (gx - x) * DX[d] + (gy - y) * DY[d]
                nx, ny = self.ahead(gx, gy, d)
                if (
                    (along >= best if power > 0 else along <= best)
                    and nx >= 0
                    and (d + 2) % 4 != heading
                ):
                    best, ghosts[g, 0], ghosts[g, 1], ghosts[g, 2] = along, nx, ny, d
        else:
            while True:
                d = int(rng.integers(4))
                nx, ny = self.ahead(gx, gy, d)
                if nx >= 0 and (d + 2) % 4 != heading:
                    break
            ghosts[g, 0], ghosts[g, 1], ghosts[g, 2] = nx, ny, d

    def sense(self, x: int, y: int, ghosts: Any, food: Any) -> int:
        bits = 0
        for d in range(4):
            bits |= int(self.ahead(x, y, d)[0] >= 0) << d + 4
            ex, ey = x + DX[d], y + DY[d]
            while self.open(ex, ey):
                for g in range(4):
                    bits |= int(ghosts[g, 0] == ex and ghosts[g, 1] == ey) << d
                ex, ey = ex + DX[d], ey + DY[d]
            bits |= int(abs(ghosts[d, 0] - x) + abs(ghosts[d, 1] - y) <= 2) << 9
        for column in range(max(x - 1, 0), min(x + 2, 17)):
            bits |= int(int(food[column]) << 1 >> y & 7 != 0) << 8
        return bits

    def step(self, state: Board, action: int, rng: pa.Rng) -> tuple[Board, int, float, bool]:
        ghosts, food, left, power, reward, hit = (
            state.ghosts,
            state.food,
            state.left,
            max(state.power - 1, 0),
            -1.0,
            -1,
        )
        x, y = self.ahead(state.x, state.y, action)
        for g in range(4):
            hit = g if ghosts[g, 0] == x and ghosts[g, 1] == y else hit
            self.move_ghost(ghosts, g, x, y, power, rng)
            hit = g if ghosts[g, 0] == x and ghosts[g, 1] == y else hit
        if hit >= 0:
            if power == 0:
                return state, 0, reward - 100, True
            reward += 25
            ghosts[hit, 0], ghosts[hit, 1], ghosts[hit, 2] = 8, 10, -1
        seen = self.sense(x, y, ghosts, food)
        if food[x] >> y & 1:
            food[x] ^= 1 << y
            left -= 1
            reward += 10 if left else 1000
            power = 15 if self.maze[x, y] == 3 else power
        return Board(x, y, power, left, ghosts, food), seen, reward, left == 0

    def draw(self, ax: Any, trail: list[Any], belief: Any, weights: NDArray[np.float64]) -> None:
        x, y = belief.ghosts[:, :, 0], belief.ghosts[:, :, 1]
        chances = pictures.chances_of(self.maze.shape, x, y, weights[:, None])
        legend = "blue: belief in ghosts    green: in food    orange: Pocman"
        pictures.shade(ax, chances, self.maze == 0, legend)
        food = np.tensordot(weights, belief.food.astype(int)[..., None] >> np.arange(19) & 1, 1)
        sizes = 16 * food * np.where(self.maze == 3, 4, 1)
        ax.scatter(*np.indices(food.shape), sizes, color=pictures.GREEN, linewidths=0)
        for state in trail[-1:]:
            pictures.path(ax, [(state.x, state.y)], pictures.ORANGE)
            ax.plot(*state.ghosts[:, :2].T, "X", color=pictures.RED, ms=10, mec="white")
