"""Light-Dark (Sunberg and Kochenderfer, 2018): the robot sees where it is only near the light."""

import math
from dataclasses import dataclass

import pomcp_agent as pa

MOVES = (-10, -1, 0, 1, 10)


@dataclass(frozen=True)
class LightDark(pa.Model):
    light: int = 10
    edge: int = 60
    discount: float = 0.95
    max_steps: int = 100

    actions = tuple(map(str, MOVES))

    @property
    def state_count(self) -> int:
        return 2 * self.edge + 1

    def deviation(self, position: int) -> float:
        return abs(position - self.light) + 0.0001

    def initial(self, rng: pa.Rng) -> int:
        return rng.integers(-(self.edge // 2), self.edge // 2 + 1)

    def step(self, position: int, action: int, rng: pa.Rng) -> tuple[int, float, float, bool]:
        if MOVES[action] == 0:
            return position, 0.0, 100.0 if position == 0 else -100.0, True
        after = min(max(position + MOVES[action], -self.edge), self.edge)
        return after, rng.normal(after, self.deviation(after)), -1.0, False

    def log_likelihood(self, action: int, position: int, observation: float) -> float:
        deviation = self.deviation(position)
        return -0.5 * ((observation - position) / deviation) ** 2 - math.log(
            deviation * math.sqrt(math.tau)
        )

    def state_value(self, position: int) -> float:
        tens, ones = divmod(abs(position), 10)
        left = self.discount ** (tens + min(ones, 11 - ones))
        return 100 * left - (1 - left) / (1 - self.discount)

    def success(self, position: int) -> bool:
        return position == 0
