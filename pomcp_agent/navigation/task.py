"""What the robot can do, and what reaching the goal is worth."""

import math
from typing import NamedTuple

from pomcp_agent.native.jit import shared
from pomcp_agent.native.struct import Plain

# Metres ahead, and degrees to the left.
MOVES = {
    "forward-1.0": (1.0, 0),
    "forward-0.5": (0.5, 0),
    "forward-0.2": (0.2, 0),
    "left-45": (0.0, 45),
    "right-45": (0.0, -45),
    "left-15": (0.0, 15),
    "right-15": (0.0, -15),
    "stop": (0.0, 0),
}
STOP = len(MOVES) - 1
# The words of a state that the filter and the guide use.
X, Y, HEADING, GOAL, PLACE = range(5)
_PATIENCE = 100.0


class State(NamedTuple):
    x: float
    y: float
    heading: float
    goal: int = 0  # an index into `goals`
    place: int = 0  # states of the belief that lie together share one
    steps_left: int = 1 << 40
    collided: bool = False
    stopped: bool = False


class Task(Plain):
    tolerance: float
    heading_tolerance: float
    reward: float
    wrong_stop_cost: float
    discount: float


@shared
def worth(task: Task, steps: float) -> float:
    """The return of stopping at the goal after so many steps.

    Far off, the true return is too flat to steer by, so there it falls on more slowly. It stays
    above that of a wrong stop.
    """
    forever = 1 / (1.000001 - task.discount)
    near = min(steps + 0.5, _PATIENCE)
    rate, beyond = math.log(task.discount - 1e-6), steps + 0.5 - near
    value = (task.reward + forever) * math.exp(rate * near) - forever
    room, fall = max(value + 0.8 * task.wrong_stop_cost, 1e-9), -rate * (value + forever) * beyond
    return value - room * fall / (room + fall)
