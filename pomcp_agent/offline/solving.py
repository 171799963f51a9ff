"""Runs a POMDP solver within its limits."""

import functools
import itertools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from pomcp_agent.errors import PomcpError, check_count, unknown_name
from pomcp_agent.model.contract import Model
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.offline.alpha import AlphaPolicy
from pomcp_agent.offline.exact import exact
from pomcp_agent.offline.point_based import Pbvi, Sarsop
from pomcp_agent.offline.problem import Problem
from pomcp_agent.offline.qmdp import Qmdp
from pomcp_agent.offline.sampling_error import standard_error
from pomcp_agent.offline.solver import Limits, OutOfRoom, Solver
from pomcp_agent.offline.tabulate import SampledModel, tabulate

METHODS: dict[str, Callable[[Problem, Limits], Solver]] = {
    "sarsop": Sarsop,
    "pbvi": Pbvi,
    "exact": exact,
    "qmdp": Qmdp,
}
DEFAULT_SECONDS, DEFAULT_MEMORY = 60.0, 2 << 30
_MIN_MEMORY = 1 << 20
_ERRORS = 2.5
_REPORTING_SHARE = 0.05  # of the time, at most, goes to computing bounds for the history


class Progress(NamedTuple):
    seconds: float
    lower: float | None
    upper: float | None


@dataclass(frozen=True)
class Solution:
    """`lower` and `upper` bound the optimal value at the start, or are None if not known."""

    method: str
    lower: float | None
    upper: float | None
    policy: AlphaPolicy
    tables: TableModel  # what was solved
    horizon: int | None
    seconds: float
    stop_reason: str  # "converged", "time", "memory" or "interrupted"
    history: list[Progress]  # the bounds on `tables` themselves
    sampling_error: float = 0.0  # of the value; `lower` and `upper` allow for 2.5 times this

    @property
    def sampled(self) -> bool:
        """Whether the tables were estimated from a class model, which widens the bounds."""
        return isinstance(self.tables, SampledModel)


@functools.cache
def load_kernels(method: str) -> None:
    """Solve a tiny model, so that compiling is not counted as solving."""
    tiny = TableModel(
        states=2,
        actions=2,
        observations=2,
        discount=0.5,
        transitions=[np.eye(2), [[0.3, 0.7]] * 2],
        sensor=[[[0.8, 0.2], [0.2, 0.8]]] * 2,
        rewards=[[1, 0], [0, 1]],
    )
    solver = METHODS[method](Problem.of(tiny, None), Limits(1e-2, NEVER, _MIN_MEMORY, NEVER))
    for _ in solver.run():
        solver.bounds()


def _check_positive(name: str, amount: Any) -> None:
    if not (isinstance(amount, numbers.Real) and float(amount) > 0):
        raise PomcpError(f"{name} must be a positive number, not {amount!r}")


def solve(
    model: Model,
    method: str = "sarsop",
    *,
    time: float = DEFAULT_SECONDS,
    horizon: int | None = None,
    precision: float = 1e-3,
    memory: int = DEFAULT_MEMORY,
    on_progress: Callable[[Progress], None] | None = None,
) -> Solution:
    """Solve until the bounds are within `precision`, or for `time` seconds or `memory` bytes.

    Ctrl-C also returns the best policy so far. `horizon` replaces the model's own.
    """
    if method not in METHODS:
        raise PomcpError(unknown_name("method", method, METHODS))
    for name, amount in (("time", time), ("precision", precision), ("memory", memory)):
        _check_positive(name, amount)
    tables = tabulate(model)
    horizon = tables.horizon if horizon is None else check_count("horizon", horizon)
    load_kernels(method)
    began = now()
    deadline = began + int(min(time * 1e9, NEVER // 2))
    limits = Limits(precision, deadline, max(int(min(memory, 1 << 40)), _MIN_MEMORY), NEVER)
    solver = METHODS[method](Problem.of(tables, horizon), limits)
    history: list[Progress] = []
    stop_reason, due, shown = "converged", -math.inf, -math.inf
    try:
        for _ in itertools.chain([None], solver.run()):
            if (moment := now()) >= deadline:
                stop_reason = "time"
                break
            if moment >= due:
                history.append(Progress((moment - began) / 1e9, *solver.bounds()))
                due = moment + max((now() - moment) / _REPORTING_SHARE, (moment - began) / 100)
                if on_progress and moment >= shown:
                    on_progress(history[-1])
                    shown = moment + (now() - moment) / _REPORTING_SHARE
    except OutOfRoom:
        stop_reason = "memory"
    except KeyboardInterrupt:
        stop_reason = "interrupted"
    history.append(last := Progress((now() - began) / 1e9, *solver.bounds()))
    policy, sampled = solver.policy(), isinstance(tables, SampledModel)
    error = standard_error(cast(SampledModel, tables), policy, horizon) if sampled else 0.0
    lower = None if last.lower is None else last.lower - _ERRORS * error
    upper = None if last.upper is None else last.upper + _ERRORS * error
    return Solution(
        method, lower, upper, policy, tables, horizon, last.seconds, stop_reason, history, error
    )
