"""RockSample (Smith and Simmons, 2004): a rover checks rocks from afar and samples good ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import pomcp_agent as pa

MOVES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
SAMPLE, FIRST_CHECK = 4, 5
NONE, GOOD, BAD = range(3)
PRIZE = 10.0
MAX_SIZE, MAX_ROCKS = 200, 62
_EXIT, _EDGE = -1, -2

# The first two are the usual benchmark layouts; the third is the one that Silver's program draws.
# fmt: off
LAYOUTS = {
    7: ((2, 0), (0, 1), (3, 1), (6, 3), (2, 4), (3, 4), (5, 5), (1, 6)),
    11: ((0, 3), (0, 7), (1, 8), (2, 4), (3, 3), (3, 8), (4, 3), (5, 8), (6, 1), (9, 3), (9, 9)),
    15: ((1, 13), (10, 12), (10, 8), (12, 1), (1, 9), (7, 2), (4, 5), (1, 8), (6, 0), (1, 7),
         (8, 11), (9, 12), (5, 2), (13, 2), (10, 7)),
}
# fmt: on


class State(NamedTuple):
    cell: int  # x * size + y
    good: int  # bit i: rock i is good and not yet sampled
    sampled: int  # bit i: rock i has been sampled


@dataclass(frozen=True)
class RockSample(pa.Model):
    """`rocks` is a list of (x, y), or a count to place at random from `layout_seed`."""

    size: int = 7
    rocks: int | Sequence[Sequence[int]] | None = None
    layout_seed: int = 0
    half_efficiency_distance: float = 20.0
    discount: float = 0.95
    max_steps: int = 90
    bounds_check: bool = True

    prior = Path(__file__).with_suffix(".safetensors")  # for the default layout
    observations = ("none", "good", "bad")

    def __post_init__(self) -> None:
        if not isinstance(self.size, int | np.integer) or not 1 <= self.size <= MAX_SIZE:
            raise pa.ModelError(
                f"size must be a whole number from 1 to {MAX_SIZE}, not {self.size!r}"
            )
        if not self.half_efficiency_distance > 0:
            raise pa.ModelError("half_efficiency_distance must be positive")
        places = self.places.tolist()
        if len(places) > MAX_ROCKS:
            raise pa.ModelError(f"there are {len(places)} rocks; the limit is {MAX_ROCKS}")
        for x, y in places:
            if not (0 <= x < self.size and 0 <= y < self.size):
                raise pa.ModelError(
                    f"the rock at ({x}, {y}) lies off the {self.size} by {self.size} grid"
                )
            if places.count([x, y]) > 1:
                raise pa.ModelError(f"two rocks lie at ({x}, {y})")

    @cached_property
    def places(self) -> NDArray[np.int64]:
        """(rocks, 2): where each rock lies."""
        if self.rocks is None or isinstance(self.rocks, int):
            standard = LAYOUTS.get(self.size, ())
            count = (
                (len(standard) or min(self.size, MAX_ROCKS)) if self.rocks is None else self.rocks
            )
            if standard and len(standard) == count and not self.layout_seed:
                return np.array(standard)
            if not 0 <= count <= self.size**2:
                raise pa.ModelError(
                    f"{count} rocks do not fit on a {self.size} by {self.size} grid"
                )
            cells = np.random.default_rng(self.layout_seed).choice(
                self.size**2, count, replace=False
            )
            return np.column_stack(np.divmod(cells, self.size))
        for rock in self.rocks:
            if np.shape(rock) != (2,) or np.asarray(rock).dtype.kind not in "iu":
                raise pa.ModelError(
                    f"a rock is a pair of whole numbers such as [2, 0], not {rock!r}"
                )
        return np.array(self.rocks, np.int64).reshape(-1, 2)

    @property
    def actions(self) -> tuple[str, ...]:
        return (*MOVES, "sample", *(f"check-{rock}" for rock in range(len(self.places))))

    @property
    def state_count(self) -> int:
        """Cells times rock qualities, as the literature counts them."""
        return self.size**2 * 2 ** len(self.places)

    @cached_property
    def rock_cells(self) -> NDArray[np.int64]:
        return self.places[:, 0] * self.size + self.places[:, 1]

    @cached_property
    def _offsets(self) -> NDArray[np.int64]:
        """(cells, rocks, 2): from each cell to each rock."""
        cells = np.column_stack(np.divmod(np.arange(self.size**2), self.size))
        return self.places - cells[:, None]

    @cached_property
    def destination(self) -> NDArray[np.int64]:
        """(cells, actions): the next cell, _EXIT or _EDGE."""
        cells = np.arange(self.size**2)
        table = np.repeat(cells[:, None], len(self.actions), axis=1)
        for action, (east, north) in enumerate(MOVES.values()):
            x, y = cells // self.size + east, cells % self.size + north
            table[:, action] = np.where(
                (x < 0) | (y < 0) | (y == self.size), _EDGE, x * self.size + y
            )
            table[x == self.size, action] = _EXIT
        return table

    @cached_property
    def target(self) -> NDArray[np.int64]:
        """(cells, actions): the bit of the rock that the action samples or checks, or 0."""
        bits = 1 << np.arange(len(self.places))
        table = np.zeros((self.size**2, len(self.actions)), np.int64)
        table[:, FIRST_CHECK:], table[self.rock_cells, SAMPLE] = bits, bits
        return table

    @cached_property
    def accuracy(self) -> NDArray[np.float64]:
        """(cells, actions): the chance that a check is right."""
        table = np.ones((self.size**2, len(self.actions)))
        distance = np.linalg.norm(self._offsets, axis=2)
        table[:, FIRST_CHECK:] = (1 + 2 ** (-distance / self.half_efficiency_distance)) / 2
        return table

    @cached_property
    def travel(self) -> NDArray[np.float64]:
        """(cells, rocks): the discount for driving to a rock."""
        return self.discount ** np.abs(self._offsets).sum(axis=2).astype(np.float64)

    @cached_property
    def exit_value(self) -> NDArray[np.float64]:
        """(cells): the return of driving straight out."""
        return PRIZE * self.discount ** (self.size - 1.0 - np.arange(self.size**2) // self.size)

    @cached_property
    def tour_values(self) -> NDArray[np.float64]:
        """(sets of good rocks, rocks): the best return after sampling a rock, with that set left.

        It is empty beyond 16 rocks, where `state_value` follows the nearest good rock instead.
        """
        count = len(self.places)
        if count > 16:
            return np.zeros((0, count))
        sets = np.arange(1 << count)
        table = np.tile(self.exit_value[self.rock_cells], (len(sets), 1))
        for members in range(1, count + 1):
            layer = sets[np.bitwise_count(sets) == members]
            for rock in range(count):
                having = layer[layer >> rock & 1 == 1]
                onward = PRIZE + self.discount * table[having ^ 1 << rock, rock]
                by_way_of = onward[:, None] * self.travel[self.rock_cells, rock]
                table[having] = np.maximum(table[having], by_way_of)
        return table

    def initial(self, rng: pa.Rng) -> State:
        return State(self.size // 2, rng.integers(1 << len(self.rock_cells)), 0)

    def legal(self, state: State, action: int) -> bool:
        rock = self.target[state.cell, action]
        usable = ((rock & ~state.sampled) != 0) | (action < SAMPLE)
        return usable & (self.destination[state.cell, action] != _EDGE)

    def step(self, state: State, action: int, rng: pa.Rng) -> tuple[State, int, float, bool]:
        # Tables in place of branches: in a random rollout the processor cannot predict the action.
        cell, rock = self.destination[state.cell, action], self.target[state.cell, action]
        if cell == _EXIT:
            return state, NONE, PRIZE, True
        is_good = (state.good & rock) != 0
        if action == SAMPLE:
            after = State(cell, state.good & ~rock, state.sampled | rock)
            return after, NONE, PRIZE if is_good else -PRIZE, False
        right = rng.random() < self.accuracy[state.cell, action]
        reading = (GOOD if is_good == right else BAD) * (action >= FIRST_CHECK)
        return State(cell, state.good, state.sampled), reading, 0.0, False

    def log_likelihood(self, action: int, next_state: State, observation: int) -> float:
        if action < FIRST_CHECK or observation == NONE:
            return 0.0 if (action < FIRST_CHECK) == (observation == NONE) else -math.inf
        accuracy = self.accuracy[next_state.cell, action]
        is_good = (next_state.good & self.target[next_state.cell, action]) != 0
        chance = accuracy if is_good == (observation == GOOD) else 1 - accuracy
        return math.log(chance) if chance > 0 else -math.inf

    def perturb(self, state: State, rng: pa.Rng) -> State:
        flipped = 1 << rng.integers(max(1, len(self.rock_cells))) & (1 << len(self.rock_cells)) - 1
        return State(state.cell, state.good ^ flipped & ~state.sampled, state.sampled)

    def state_value(self, state: State) -> float:
        if len(self.tour_values) == 0:
            return self._nearest_first_value(state.cell, state.good)
        best = self.exit_value[state.cell]
        for rock in range(len(self.rock_cells)):
            onward = PRIZE + self.discount * self.tour_values[state.good & ~(1 << rock), rock]
            best = max(best, (state.good >> rock & 1) * self.travel[state.cell, rock] * onward)
        return best

    def _nearest_first_value(self, cell: int, good: int) -> float:
        collected, weight, best = 0.0, 1.0, self.exit_value[cell]
        while good:
            nearest, reach = 0, -1.0
            for rock in range(len(self.rock_cells)):
                if good >> rock & 1 and self.travel[cell, rock] > reach:
                    nearest, reach = rock, self.travel[cell, rock]
            collected += weight * reach * PRIZE
            weight *= reach * self.discount
            cell, good = self.rock_cells[nearest], good & ~(1 << nearest)
            best = max(best, collected + weight * self.exit_value[cell])
        return best

    def guide(self) -> pa.Guide:
        return RockGuide(self)


@dataclass(frozen=True)
class RockGuide(pa.Guide):
    """Keeps each rock's chance of being good, and values a greedy tour of the promising ones."""

    world: RockSample

    @property
    def most_simulations(self) -> float:
        """Among many rocks a greedy tour is poor, and a long search gains from the exact one."""
        return 1500 if 12 < len(self.world.places) <= 16 else math.inf

    def initial_memory(self) -> NDArray[np.float64]:
        return np.zeros(len(self.world.places))

    def absorb(self, chances: Any, state: State, weight: float) -> Any:
        for rock in range(len(chances)):
            chances[rock] += weight * (state.good >> rock & 1)
        return chances

    def reward(self, chances: Any, state: State, action: int) -> float:
        if action == SAMPLE:
            for rock in range(len(chances)):
                if self.world.rock_cells[rock] == state.cell:
                    return PRIZE * (2 * chances[rock] - 1)
        return PRIZE if self.world.destination[state.cell, action] == _EXIT else 0.0

    def advance(self, chances: Any, action: int, observation: int, state: State) -> Any:
        if action >= FIRST_CHECK and observation != NONE:
            accuracy = self.world.accuracy[state.cell, action]
            if_good = accuracy if observation == GOOD else 1 - accuracy
            chance = chances[action - FIRST_CHECK]
            total = chance * if_good + (1 - chance) * (1 - if_good)
            chances[action - FIRST_CHECK] = chance * if_good / total if total > 0 else if_good
        return chances

    def value(self, chances: Any, state: State) -> float:
        world, cell, visited = self.world, state.cell, state.sampled
        collected, weight, best = 0.0, 1.0, world.exit_value[cell]
        while True:
            chosen, top, gain, delay = -1, 0.0, 0.0, 1.0
            for rock in range(len(chances)):
                # On arrival, either sample at once, or check first and sample only a good rock.
                chance, reach = chances[rock], world.travel[cell, rock]
                blind, careful = PRIZE * (2 * chance - 1), PRIZE * world.discount * chance
                pause = world.discount * (
                    1 if blind > careful else 1 - chance * (1 - world.discount)
                )
                rate = reach * max(blind, careful) / (1.0001 - reach * pause)
                if rate > top and chance > 0.25 and not visited >> rock & 1:
                    chosen, top, gain, delay = (
                        rock,
                        rate,
                        reach * max(blind, careful),
                        reach * pause,
                    )
            if chosen < 0:
                return best
            collected += weight * gain
            weight *= delay
            cell, visited = world.rock_cells[chosen], visited | 1 << chosen
            best = max(best, collected + weight * world.exit_value[cell])
