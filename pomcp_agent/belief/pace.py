"""How much of a tick a filter may take, and how many states that pays for."""

import collections
import statistics
from typing import NamedTuple

from pomcp_agent.native.clock import NEVER, now

# Shares of the budget.
USUAL_SHARE, SPARE_SHARE, MOST_SHARE, _BACKLOG_SHARE = 0.25, 0.45, 0.6, 0.88
LEAST_WINDOW_NS = 30_000  # however short the budget


class Allowance(NamedTuple):
    deadline: int  # work stops here, and goes on in the next tick
    spare: int  # work that merely improves the belief stops here
    window: int  # the ns of a tick by which a step is sized

    @classmethod
    def of(cls, began: int, budget: int, window: int) -> "Allowance":
        deadline = began + max(int(_BACKLOG_SHARE * budget), LEAST_WINDOW_NS)
        return cls(deadline, began + int(SPARE_SHARE * budget), max(window, LEAST_WINDOW_NS))


UNLIMITED = Allowance(NEVER, NEVER, NEVER)


def start_deadline(budget: float | None) -> int:
    """For drawing the prior. `reset` is no tick, but a slow model must not stall it for long."""
    return NEVER if budget is None else now() + int(max(40 * budget, 0.2) * 1e9)


class StateCost:
    """The ns that one state's update takes. It is a median, which a pause does not move."""

    def __init__(self) -> None:
        self._recent: collections.deque[float] = collections.deque(maxlen=7)
        self.ns = 50.0

    def measure(self, elapsed: int, states: int) -> None:
        if states >= 512 or elapsed > 2 * LEAST_WINDOW_NS:  # or else it is mostly overhead
            self._recent.append(elapsed / max(states, 1))
            self.ns = statistics.median_low([*self._recent, self.ns][:7])

    def replace(self, ns: float) -> None:
        self._recent.clear()
        self.ns = ns

    def affordable(self, window: int, share: float) -> int:
        return NEVER if window == NEVER else int(share * window / self.ns)
