"""Battleship (Silver and Veness, 2010)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pomcp_agent.worlds import pictures

import pomcp_agent as pa


class Sea(NamedTuple):
    afloat: int
    ships: NDArray[Any]
    fired: NDArray[Any]


@dataclass(frozen=True)
class Battleship(pa.Model):
    """Ships of 5, 4, 3 and 2 cells that do not touch. A shot costs 1; the last hit pays 100."""

    actions = 100
    observations = ("miss", "hit")
    discount = 1.0
    horizon = 100

    def initial(self, rng: pa.Rng) -> Sea:
        ships = np.zeros((10, 10), np.bool_)
        for length in (5, 4, 3, 2):
            while True:
                w, h = (length, 1) if rng.random() < 0.5 else (1, length)
                x, y = rng.integers(11 - w), rng.integers(11 - h)
                if not ships[max(x - 1, 0) : x + w + 1, max(y - 1, 0) : y + h + 1].any():
                    ships[x : x + w, y : y + h] = True
                    break
        return Sea(14, ships, np.zeros((10, 10), np.bool_))

    def legal(self, state: Sea, action: int) -> bool:
        return not state.fired[action // 10, action % 10]

    def step(self, state: Sea, action: int, rng: pa.Rng) -> tuple[Sea, int, float, bool]:
        state.fired[action // 10, action % 10] = True
        hit = int(state.ships[action // 10, action % 10])
        afloat = state.afloat - hit
        return Sea(afloat, state.ships, state.fired), hit, -1.0 if afloat else 99.0, afloat == 0

    def draw(self, ax: Any, trail: list[Any], belief: Any, weights: NDArray[np.float64]) -> None:
        chances, fired = np.tensordot(weights, belief.ships, 1), belief.fired[0] != 0
        legend = "blue: belief in a ship    red: hit    dot: miss    orange: true ships"
        pictures.shade(ax, chances * ~fired, False, legend)
        ax.plot(*np.nonzero(fired & (chances > 0.5)), "X", color=pictures.RED, ms=12)
        ax.plot(*np.nonzero(fired & (chances <= 0.5)), ".", color=pictures.INK)
        for state in trail[-1:]:
            ax.plot(*np.nonzero(state.ships), "s", mfc="none", mec=pictures.ORANGE, ms=23, mew=2)
