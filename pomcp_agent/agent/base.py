"""What the planning agent and the baselines share: a belief, and the calls that feed it."""

import abc
import math
import numbers
from time import perf_counter_ns
from typing import Any

from pomcp_agent.agent.decision import Decision
from pomcp_agent.belief.choice import make_belief
from pomcp_agent.errors import PomcpError
from pomcp_agent.model.contract import Model
from pomcp_agent.model.runtime import Runtime

MAX_BUDGET = 86_400.0


def check_budget(budget: Any) -> float:
    if isinstance(budget, numbers.Real) and 0 <= float(budget) <= MAX_BUDGET:
        return float(budget)
    raise PomcpError(f"budget must be a number of seconds from 0 to {MAX_BUDGET:g}, not {budget!r}")


class BaseAgent(abc.ABC):
    """Turns observations into decisions. Subclasses call `_warm_up` once they are set up."""

    def __init__(
        self,
        model: Model,
        budget: float | None,
        particles: int | None,
        belief: str,
        compile: bool,
    ) -> None:
        self.model, self.budget = model, budget
        self._runtime = Runtime(model, compile)
        self.declaration = self._runtime.declaration
        self._actions, self.observation_layout = self.declaration.actions, self._runtime.observation
        self.belief = make_belief(self._runtime, belief, particles, budget)
        self.belief.seed(0)
        self.belief.reset(None)
        self._last_action: int | None = None

    def _warm_up(self, seed: int | None) -> None:
        """Run every path once, so that no tick loads or compiles code."""
        self.seed(0)
        self.belief.load_kernels()
        self.belief.set_rows(self.belief.rows()[0][:1].copy(), None)
        self.reset()
        self.step(
            None, action=self._decide(perf_counter_ns(), 0.0).action, budget=self._warm_up_budget
        )
        self.seed(seed)
        self.reset()

    @property
    def _warm_up_budget(self) -> float:
        return min(self.budget or math.inf, 0.002)

    def seed(self, seed: int | None) -> None:
        """Restart the random streams. Follow it with `reset` to repeat an episode."""
        self.belief.seed(seed)

    def reset(self, observation: Any = None) -> None:
        """Start an episode from the prior and the first observation, if the model gives one."""
        self.belief.reset(observation)
        self._last_action = None
        self._restart(observation is not None)

    def act(self, *, budget: float | None = None) -> Decision:
        """Decide from the present belief."""
        began = perf_counter_ns()
        budget = self.budget if budget is None else check_budget(budget)
        self.belief.catch_up(began, budget)
        return self._finish(began, budget)

    def step(
        self,
        observation: Any,
        *,
        action: int | str | None = None,
        control: Any = None,
        budget: float | None = None,
    ) -> Decision:
        """Update the belief and decide, both within one budget.

        `action` is what the robot did, if not the last decision. `control` is its measured motion,
        such as odometry. `observation` may be None.
        """
        began = perf_counter_ns()
        budget = self.budget if budget is None else check_budget(budget)
        self._take_in(observation, action, control, began, budget)
        return self._finish(began, budget)

    def observe(
        self, observation: Any, *, action: int | str | None = None, control: Any = None
    ) -> None:
        """Take the same evidence as `step`, with no deadline and no decision."""
        self._take_in(observation, action, control, 0, None)

    def _take_in(
        self,
        observation: Any,
        action: int | str | None,
        control: Any,
        began: int,
        budget: float | None,
    ) -> None:
        index = self._last_action if action is None else self._actions.index(action)
        if index is None and control is not None:
            index = 0  # the measured motion takes its place
        if index is None:
            raise PomcpError("no action has been taken yet; call act() first, or pass action=...")
        self.belief.add(index, observation, control)
        self.belief.catch_up(began, budget)
        self._last_action = index
        self._follow(index, observation is not None, self.belief.recovered)

    def _finish(self, began: int, budget: float | None) -> Decision:
        decision = self._decide(began, budget)
        self._last_action, self.belief.recovered = decision.action, False
        return decision

    @abc.abstractmethod
    def _restart(self, observed: bool) -> None: ...

    @abc.abstractmethod
    def _follow(self, action: int, observed: bool, recovered: bool) -> None: ...

    @abc.abstractmethod
    def _decide(self, began: int, budget: float | None) -> Decision: ...
