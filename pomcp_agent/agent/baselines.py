"""Simple policies to compare the planner with. They use the same belief and no search."""

import math
from time import perf_counter_ns

import numpy as np

from pomcp_agent.agent.base import BaseAgent, check_budget
from pomcp_agent.agent.decision import Decision
from pomcp_agent.belief.weighted_states import WeightedStates, state_at
from pomcp_agent.errors import PomcpError, unknown_name
from pomcp_agent.model import call as model_calls
from pomcp_agent.model.call import Call
from pomcp_agent.model.contract import Model
from pomcp_agent.model.runtime import Connection
from pomcp_agent.native.clock import NEVER
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.rng import Stream, scramble, stream_seed
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.native.words import address_of

RULES = ("most-likely", "qmdp")
_SAMPLES = 256


@kernel
def _look_ahead(
    call: Call,
    support: WeightedStates,
    chosen: Words,
    scratch: Words,
    totals: Floats,
    visits: Words,
) -> None:
    """Add up reward plus discounted state value over the chosen states, for each action."""
    seed, after, observation = (
        call.rng.state,
        address_of(scratch, 0),
        address_of(scratch, support.words),
    )
    for sample, index in enumerate(chosen):
        for action in range(call.action_count):
            call.rng.state = scramble(seed + sample)  # every action meets the same luck
            if support.allowed[action] and model_calls.step(
                call, state_at(support, index), action, after, observation
            ):
                future = 0.0 if call.done or not call.steps_left else call.value
                totals[action] += call.reward + call.discount * future
                visits[action] += 1


class Baseline(BaseAgent):
    """Acts as if the state will be visible, looking one step ahead to the model's `state_value`.

    `most-likely` takes the likeliest state for the true one, or the likeliest `hypothesis` if the
    model groups its states. `qmdp` averages over the belief. `budget` bounds the belief update.
    """

    def __init__(
        self,
        model: Model,
        rule: str = "most-likely",
        *,
        budget: float | None = None,
        seed: int | None = None,
        particles: int | None = None,
        belief: str = "auto",
        compile: bool = True,
    ) -> None:
        if rule not in RULES:
            raise PomcpError(unknown_name("baseline", rule, RULES))
        super().__init__(
            model, None if budget is None else check_budget(budget), particles, belief, compile
        )
        if not self._runtime.has("state_value"):
            raise PomcpError(
                f"the {rule} baseline needs a `state_value`, which {type(model).__name__} lacks"
            )
        self.rule = rule
        self._connection = Connection(self._runtime.for_search, 0)
        self._connection.call.with_value = True
        self._scratch = np.zeros(
            self._runtime.state.words + self._runtime.observation.words + 1, np.int64
        )
        self._warm_up(seed)

    def seed(self, seed: int | None) -> None:
        super().seed(seed)
        self._connection.call.rng.state = stream_seed(seed, Stream.SEARCH)

    def _restart(self, observed: bool) -> None:
        self._connection.call.steps_left = (self._runtime.declaration.horizon or NEVER) - 1

    def _follow(self, action: int, observed: bool, recovered: bool) -> None:
        self._connection.call.steps_left = max(0, self._connection.call.steps_left - 1)

    def _trusted_weights(self) -> Floats:
        support = self.belief.support
        weights = support.weights[: support.count]
        if self.rule == "qmdp":
            return weights
        labels = self.belief.hypotheses()
        return weights * (labels == np.bincount(labels, weights).argmax())

    def _decide(self, began: int, budget: float | None) -> Decision:
        support, call = self.belief.support, self._connection.call
        cumulative = np.cumsum(self._trusted_weights())
        chosen = np.searchsorted(
            cumulative, (np.arange(_SAMPLES) + 0.5) / _SAMPLES * cumulative[-1]
        )
        totals, visits = np.zeros(call.action_count), np.zeros(call.action_count, np.int64)
        self._connection.run(_look_ahead, call, support, chosen, self._scratch, totals, visits)
        values = np.where(visits > 0, totals / np.maximum(visits, 1), math.nan)
        action = int(np.nanargmax(values) if visits.any() else support.allowed.argmax())
        return Decision(
            action=action,
            name=self._actions.names[action],
            values=values,
            visits=visits,
            simulations=int(visits.sum()),
            depth=1,
            elapsed=(perf_counter_ns() - began) / 1e9,
            stop_reason="simulations",
            fallback=not visits.any(),
            recovered=self.belief.recovered,
            backlog=self.belief.backlog,
            degraded=self.belief.degraded,
        )
