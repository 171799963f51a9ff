"""A robot searches a house for objects, and must announce each one from beside it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pomcp_agent.worlds import pictures
from pomcp_agent.worlds.geometry import DX, DY, check_plan

import pomcp_agent as pa

HOUSE = (
    "...............",
    "...............",
    "....#.....#....",
    "....#.....#....",
    "....#.....#....",
    "....#..........",
    "....#..........",
    "######...######",
    "...............",
    "...............",
    *[".......#......."] * 5,
)
MAX_CELLS, MAX_OBJECTS = 2500, 64


class Hunt(NamedTuple):
    cell: int
    objects: NDArray[Any]  # a cell each
    found: NDArray[Any]


@dataclass(frozen=True)
class ObjectSearch(pa.Model):
    """A camera looks along the last move. It reports each object's cell, or -1 if unseen."""

    count: int = 2
    plan: Sequence[str] = HOUSE

    actions = ("north", "east", "south", "west", "find")
    discount = 0.98
    max_steps = 200

    def __post_init__(self) -> None:
        check_plan("plan", self.plan, MAX_CELLS)
        if not isinstance(self.count, int) or not 1 <= self.count <= MAX_OBJECTS:
            raise pa.ModelError(f"count must be from 1 to {MAX_OBJECTS}, not {self.count!r}")

    @cached_property
    def places(self) -> NDArray[Any]:
        return np.argwhere(np.array([[c == "." for c in row] for row in self.plan]).T)

    @cached_property
    def moves(self) -> NDArray[Any]:
        index = {tuple(place): i for i, place in enumerate(self.places)}
        return np.array(
            [
                [index.get((x + DX[a], y + DY[a]), i) for a in range(4)]
                for (x, y), i in index.items()
            ]
        )

    @cached_property
    def near(self) -> NDArray[Any]:
        return np.hypot(*(self.places[:, None] - self.places).T) <= 1.5

    @cached_property
    def sees(self) -> NDArray[Any]:
        """By cell, action and other cell: within 4 cells and 45 degrees, with no wall between."""
        sees = np.zeros((len(self.places), 5, len(self.places)), np.bool_)
        for i, here in enumerate(self.places):
            for j, (dx, dy) in enumerate(self.places - here):
                line = np.rint(here + np.linspace(0, 1, 10)[:, None] * (dx, dy)).astype(int)
                if math.hypot(dx, dy) <= 4 and all(self.plan[y][x] == "." for x, y in line):
                    sees[i, :4, j] = dy >= abs(dx), dx >= abs(dy), -dy >= abs(dx), -dx >= abs(dy)
        return sees

    def initial(self, rng: pa.Rng) -> Hunt:
        objects = np.zeros(self.count, np.int64)
        for i in range(self.count):
            objects[i] = rng.integers(len(self.places))
        return Hunt(0, objects, np.zeros(self.count, np.bool_))

    def step(self, state: Hunt, action: int, rng: pa.Rng) -> tuple[Hunt, Any, float, bool]:
        cell, seen, gained = (
            state.cell if action == 4 else self.moves[state.cell, action],
            np.full(self.count, -1),
            0.0,
        )
        for i in range(self.count):
            if action == 4 and not state.found[i] and self.near[cell, state.objects[i]]:
                state.found[i] = True
                gained += 100.0
            if self.sees[cell, action, state.objects[i]] and rng.random() < 0.8:
                seen[i] = state.objects[i]
        reward = -1.0 if action < 4 else gained if gained else -100.0
        return Hunt(cell, state.objects, state.found), seen, reward, bool(state.found.all())

    def draw(self, ax: Any, trail: list[Any], belief: Any, weights: NDArray[np.float64]) -> None:
        walls = np.array([[symbol == "#" for symbol in row] for row in self.plan]).T
        x, y = np.moveaxis(self.places[belief.objects], 2, 0)
        chances = pictures.chances_of(walls.shape, x, y, weights[:, None] * (belief.found == 0))
        legend = "blue: belief in objects    orange: robot    red: to find    green: found"
        pictures.shade(ax, chances, walls, legend)
        pictures.path(ax, self.places[[state.cell for state in trail]], pictures.ORANGE)
        for state in trail[-1:]:
            colours = np.where(state.found, pictures.GREEN, pictures.RED)
            ax.scatter(*self.places[state.objects].T, 160, colours, marker="*", edgecolors="white")
