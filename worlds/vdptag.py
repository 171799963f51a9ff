"""Van der Pol Tag (Sunberg and Kochenderfer, 2018), with barriers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pomcp_agent.worlds import pictures
from pomcp_agent.worlds.geometry import DX, DY, log_normal, sector

import pomcp_agent as pa

State = tuple[float, float, float, float]  # x and y of the robot, and then of the target


def van_der_pol(x: float, y: float) -> tuple[float, float]:
    return 2 * (x - x**3 / 3 - y), x / 2


@dataclass(frozen=True)
class VdpTag(pa.Model):
    """Twenty headings, each with or without a costly look."""

    actions = 40
    discount = 0.95
    max_steps = 100

    def initial(self, rng: pa.Rng) -> State:
        return 0.0, 0.0, rng.uniform(-4.0, 4.0), rng.uniform(-4.0, 4.0)

    def beam(self, look: bool, state: State, beam: int) -> tuple[float, float]:
        dx, dy = state[2] - state[0], state[3] - state[1]
        return (math.hypot(dx, dy), 0.1 if look else 5.0) if beam == sector(dx, dy) else (1.0, 5.0)

    def move(
        self, state: State, heading: float, look: bool, rng: pa.Rng
    ) -> tuple[State, Any, float, bool]:
        x, y, u, v = state
        for _ in range(5):
            a, b = van_der_pol(u, v)
            c, d = van_der_pol(u + 0.05 * a, v + 0.05 * b)
            e, f = van_der_pol(u + 0.05 * c, v + 0.05 * d)
            g, h = van_der_pol(u + 0.1 * e, v + 0.1 * f)
            u, v = u + (a + 2 * c + 2 * e + g) / 60, v + (b + 2 * d + 2 * f + h) / 60
        dx, dy, share = 0.5 * math.cos(heading), 0.5 * math.sin(heading), 1.0
        if x * (x + dx) < 0 and 0.2 <= abs(y - dy * x / dx) <= 3:
            share = min(share, -x / dx * 0.999999)
        if y * (y + dy) < 0 and 0.2 <= abs(x - dx * y / dy) <= 3:
            share = min(share, -y / dy * 0.999999)
        after = (
            x + share * dx,
            y + share * dy,
            u + rng.normal(0.0, 0.05),
            v + rng.normal(0.0, 0.05),
        )
        readings = np.zeros(8)
        for beam in range(8):
            mean, deviation = self.beam(look, after, beam)
            readings[beam] = rng.normal(mean, deviation)
        caught = math.hypot(after[0] - after[2], after[1] - after[3]) < 0.1
        return after, readings, (100.0 if caught else -1.0) - (5.0 if look else 0.0), caught

    def step(self, state: State, action: int, rng: pa.Rng) -> tuple[State, Any, float, bool]:
        return self.move(state, (action % 20 + 0.5) * math.pi / 10, action >= 20, rng)

    def log_likelihood(self, action: int, next_state: State, observation: Any) -> float:
        total = 0.0
        for beam in range(8):
            mean, deviation = self.beam(action >= 20, next_state, beam)
            total += log_normal(observation[beam], mean, deviation)
        return total

    def draw(self, ax: Any, trail: list[Any], belief: Any, weights: NDArray[np.float64]) -> None:
        pictures.frame(
            ax, (-4, -4), (4, 4), "blue: belief in the target    orange: robot    red: target"
        )
        for dx, dy in zip(DX[:4], DY[:4], strict=True):
            ax.plot((0.2 * dx, 3 * dx), (0.2 * dy, 3 * dy), color=pictures.INK, linewidth=3)
        sizes = 30 * np.sqrt(weights / weights.max())
        ax.scatter(belief[2], belief[3], sizes, color=pictures.BLUE, alpha=0.4, linewidths=0)
        pictures.chase(ax, trail)
