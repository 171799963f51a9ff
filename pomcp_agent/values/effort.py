"""The work that preparation may do. It is counted, so that the result repeats."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native import jit
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.values.step_cost import step_ns

_COUNTED_SHARE = 0.7  # of the time, so that a slower machine finishes the same work
_CLOCK_SHARE = 0.95  # the rest is for storing the result
_AROUND_A_STEP_NS = 40.0
Report = Callable[[float], None]


def ignore(progress: float) -> None:
    pass


class Effort:
    """Work is in nanoseconds of a usual core. Only where it is `timed` may the clock end it sooner.

    `report` is told the progress, from 0 to 1, and may raise to end the work. `late` is the
    seconds already gone.
    """

    def __init__(
        self,
        runtime: Runtime,
        seconds: float,
        timed: bool = False,
        report: Report = ignore,
        late: float = 0.0,
    ) -> None:
        self.step_ns = step_ns(runtime) + _AROUND_A_STEP_NS
        self._work, self._spent = _COUNTED_SHARE * seconds * 1e9, 0.0
        self._began, self._span, self._timed = (
            now() - int(late * 1e9),
            _CLOCK_SHARE * seconds * 1e9,
            timed,
        )
        self._report = report
        self.completed = 1.0  # the least share of its counted work that the clock left to a stage

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """A first run compiles, which is no part of the time allowed."""
        began = now()
        yield
        self._began += now() - began

    def load(self, kernel: Any, *arguments: Any) -> None:
        with self.compiling():
            jit.load(kernel, *arguments)

    @property
    def progress(self) -> float:
        """Of the whole, by the count."""
        return self._spent / self._work

    def spend(self, nanoseconds: float) -> None:
        self._spent += nanoseconds
        self._report(min(max(self.progress, self._clock), 1.0))

    def spend_steps(self, steps: int) -> None:
        self.spend(steps * self.step_ns)

    @property
    def _clock(self) -> float:
        return (now() - self._began) / self._span if self._timed else 0.0

    def stage(self, share: float) -> Callable[[], float]:
        """For a share of the work left: a function that gives the part done, from 0 to 1.

        The clock counts only once the count can no longer finish in time.
        """
        first, length = self.progress, share * max(1 - self.progress, 1e-9)
        end = self._clock + share * (1 - self._clock)
        last_stretch = max(0.3 * (end - self._clock), 1e-9)

        def done() -> float:
            counted = (self.progress - first) / length
            by_clock = 1 - (end - self._clock) / last_stretch if self._timed else 0.0
            if by_clock > counted:
                self.completed = min(self.completed, max(counted / min(by_clock, 1.0), 0.0))
            return min(max(counted, by_clock), 1.0)

        return done

    @property
    def work_left(self) -> float:
        return max(self._work - self._spent, 0.0)

    def model_steps(self, share: float) -> int:
        """That a share of the work left pays for."""
        return int(share * self.work_left / self.step_ns)

    def deadline_for(self, share: float) -> int:
        left = self._began + self._span - now()
        return now() + int(share * left) if self._timed else NEVER

    def check_deadline(self, deadline: int) -> None:
        """Note it if the clock may have ended a kernel."""
        self.completed = min(self.completed, 0.5 if now() > deadline else 1.0)
