"""What every POMDP solver offers to the code that drives it."""

import abc
from collections.abc import Iterator
from typing import NamedTuple

from pomcp_agent.offline.alpha import AlphaPolicy
from pomcp_agent.offline.problem import Problem

Bounds = tuple[float | None, float | None]


class Limits(NamedTuple):
    precision: float
    deadline: int  # on the clock of `time.perf_counter_ns`
    memory: int  # bytes
    work: int  # rough nanoseconds, counted alike on every machine


class OutOfRoom(Exception):
    """A solver has reached its memory limit. What it found so far still holds."""


class Solver(abc.ABC):
    """Once built, a solver has a policy, and keeps one wherever `run` is interrupted."""

    def __init__(self, problem: Problem, limits: Limits) -> None:
        self.problem, self.limits = problem, limits

    @abc.abstractmethod
    def run(self) -> Iterator[None]:
        """Yields after each short piece of work, and returns when there is none left to do."""

    @abc.abstractmethod
    def bounds(self) -> Bounds:
        """On the optimal value at the start."""

    @abc.abstractmethod
    def policy(self) -> AlphaPolicy: ...
