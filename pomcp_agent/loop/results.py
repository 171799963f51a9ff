"""What a run measured."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_BINS_PER_OCTAVE = 512  # tick times are kept to 0.14%
_OCTAVES = 48


class Episode(NamedTuple):
    discounted_return: float
    total_reward: float
    steps: int
    success: bool | None  # None if the world has no goal


class TickTimes:
    """A histogram, so that an endless run takes no more memory than a short one."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS_PER_OCTAVE * _OCTAVES, np.int64)
        self.count = self._longest_ns = 0
        self.seconds = 0.0

    def add(self, nanoseconds: int) -> None:
        self._counts[int(math.log2(nanoseconds + 1) * _BINS_PER_OCTAVE)] += 1
        self.count, self.seconds = self.count + 1, self.seconds + nanoseconds / 1e9
        self._longest_ns = max(self._longest_ns, nanoseconds)

    def sparse(self) -> list[list[int]]:
        """Rows of a bin and its count, then the longest tick."""
        bins = np.flatnonzero(self._counts)
        return [bins.tolist(), self._counts[bins].tolist(), [self._longest_ns]]

    def merge(self, sparse: list[list[int]]) -> None:
        bins, counts, (longest,) = sparse
        self._counts[bins] += np.array(counts, np.int64)
        self.count, self._longest_ns = self.count + sum(counts), max(self._longest_ns, longest)

    def milliseconds(self) -> dict[str, float | None]:
        percents = {"p50": 50, "p99": 99, "p99.5": 99.5, "max": 100}
        return {
            name: 1e3 * self.percentile(p) if self.count else None for name, p in percents.items()
        }

    def percentile(self, percent: float) -> float:
        """In seconds; NaN before the first tick."""
        if not self.count:
            return math.nan
        rank = max(1, math.ceil(percent / 100 * self.count))
        if rank == self.count:
            return self._longest_ns / 1e9
        found = int(np.searchsorted(np.cumsum(self._counts), rank))
        return float(min(2 ** ((found + 0.5) / _BINS_PER_OCTAVE), self._longest_ns) / 1e9)


@dataclass
class Results:
    """`episodes` holds the finished ones. The tick counts also cover one cut short by Ctrl-C."""

    episodes: list[Episode] = field(default_factory=list)
    ticks: TickTimes = field(default_factory=TickTimes)
    missed_deadlines: int = 0
    fallbacks: int = 0
    recoveries: int = 0
    backlogged: int = 0
    degraded: int = 0
    simulations: int = 0
    interrupted: bool = False

    @property
    def returns(self) -> list[float]:
        return [episode.discounted_return for episode in self.episodes]

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns)) if self.episodes else math.nan

    @property
    def stderr(self) -> float:
        count = len(self.episodes)
        return float(np.std(self.returns, ddof=1)) / math.sqrt(count) if count > 1 else math.nan

    @property
    def success_rate(self) -> float | None:
        known = [episode.success for episode in self.episodes if episode.success is not None]
        return sum(known) / len(known) if known else None

    def summary(self) -> dict[str, Any]:
        """Plain values for JSON. A figure that needs more episodes or ticks is None."""

        def known(figure: float) -> float | None:
            return None if math.isnan(figure) else figure

        finished = len(self.episodes)
        return {
            "episodes": finished,
            "mean_return": known(self.mean_return),
            "stderr": known(self.stderr),
            "success_rate": self.success_rate,
            "mean_steps": sum(e.steps for e in self.episodes) / finished if finished else None,
            "ticks": self.ticks.count,
            "tick_ms": self.ticks.milliseconds(),
            "missed_deadlines": self.missed_deadlines,
            "simulations_per_tick": self.simulations / max(self.ticks.count, 1),
            "fallbacks": self.fallbacks,
            "recoveries": self.recoveries,
            "backlogged": self.backlogged,
            "degraded": self.degraded,
            "interrupted": self.interrupted,
            "returns": self.returns,
        }
