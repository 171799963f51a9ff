"""How much of a tick a filter may take, and how many states that pays for."""

import collections
from typing import NamedTuple

from pomcp_agent.native.clock import NEVER, now

# Shares of the budget.
USUAL_SHARE, SPARE_SHARE, MOST_SHARE, _BACKLOG_SHARE = 0.25, 0.45, 0.55, 0.85
LEAST_WINDOW_NS = 30_000  # however short the budget
_DECIDING_NS = 45_000  # to finish a step, and to return an action
_OVERHEAD_NS = 15_000  # of a step, whatever its size


class Allowance(NamedTuple):
    deadline: int  # work stops here, and goes on in the next tick
    spare: int  # work that merely improves the belief stops here
    window: int  # the ns of a tick by which a step is sized
    grace: int = 0  # ns of work that cost less to finish than a stand-in does

    @classmethod
    def of(cls, began: int, budget: int, window: int) -> "Allowance":
        deadline = began + max(int(_BACKLOG_SHARE * budget) - _DECIDING_NS // 2, LEAST_WINDOW_NS)
        spare = began + int(SPARE_SHARE * budget) - _DECIDING_NS
        return cls(
            deadline, spare, max(window - _DECIDING_NS, LEAST_WINDOW_NS), 2 * LEAST_WINDOW_NS
        )


UNLIMITED = Allowance(NEVER, NEVER, NEVER)


def start_deadline(budget: float | None) -> int:
    """For drawing the prior. `reset` is no tick, but a slow model must not stall it for long."""
    return NEVER if budget is None else now() + int(max(40 * budget, 0.2) * 1e9)


class StateCost:
    """The ns that one state's update takes. It is a median, which a pause does not move."""

    def __init__(self) -> None:
        self.replace(50.0)

    def measure(self, elapsed: int, states: int) -> None:
        if elapsed > 2 * _OVERHEAD_NS:
            self._recent.append((elapsed - _OVERHEAD_NS) / max(states, 1))
            self.ns = sorted(self._recent)[3]

    def replace(self, ns: float) -> None:
        self._recent, self.ns = collections.deque([ns] * 7, 7), ns

    def affordable(self, window: int, share: float) -> int:
        return NEVER if window == NEVER else int(share * window / self.ns)
