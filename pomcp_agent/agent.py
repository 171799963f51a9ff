"""Belief and search under one deadline."""

import numbers
from time import perf_counter_ns
from typing import Any

from pomcp_agent.controller import Controller, check_budget
from pomcp_agent.decision import Decision
from pomcp_agent.errors import PomcpError, unknown_name
from pomcp_agent.guides.choice import GUIDES, GuideSetting, choose_guide, guide_from
from pomcp_agent.model.contract import Model
from pomcp_agent.native.clock import NEVER
from pomcp_agent.search.guide import Guide
from pomcp_agent.search.planner import PRESETS, Planner, Textbook
from pomcp_agent.search.printing import format_tree

DEFAULT_BUDGET = 0.010
MAX_SIMULATIONS = 1_000_000_000
# The way back to the caller runs on cold caches, the more so after a longer search.
_RETURN_NS, _RETURN_SHARE = 12_000, 0.008


class Agent(Controller):
    """Tracks the hidden state and plans. Everything is compiled and allocated here, not in a tick.

    `budget` is in seconds. With `simulations` too, the search stops at whichever comes first; with
    `simulations` alone it has no clock, and a `seed` then fixes every decision.
    """

    def __init__(
        self,
        model: Model,
        *,
        budget: float | None = None,
        simulations: int | None = None,
        seed: int | None = None,
        threads: int = 1,
        particles: int | None = None,
        belief: str = "auto",
        guide: GuideSetting = "auto",
        preset: str = "default",
        compile: bool = True,
    ) -> None:
        if simulations is None and budget is None:
            budget = DEFAULT_BUDGET
        if simulations is not None and not (
            isinstance(simulations, numbers.Integral) and 0 < simulations <= MAX_SIMULATIONS
        ):
            limit = f"{MAX_SIMULATIONS:,}"
            raise PomcpError(
                f"simulations must be a whole number from 1 to {limit}, not {simulations!r}"
            )
        if threads != 1:
            raise PomcpError(
                f"the search runs on one thread, so threads must be 1, not {threads!r}"
            )
        if preset not in PRESETS:
            raise PomcpError(unknown_name("preset", preset, PRESETS))
        if preset == "textbook" and guide not in ("auto", "none"):
            raise PomcpError("the textbook preset takes no guide")
        budget = None if budget is None else check_budget(budget)
        self.preset = preset
        self.simulations = None if simulations is None else int(simulations)
        super().__init__(model, budget, particles, belief, compile)
        self.guide, chosen = self._choose_guide("none" if preset == "textbook" else guide)
        textbook = Textbook() if preset == "textbook" else None
        self._planner = Planner(
            self._runtime.for_search, self.belief, chosen, textbook, budget, self.simulations
        )
        self._belief_edits = self.belief.edits
        self._warm_up(seed)

    def _choose_guide(self, setting: GuideSetting) -> tuple[Any, Guide | None]:
        return choose_guide(self._runtime, setting, timed=self.simulations is None)

    @property
    def _most_simulations(self) -> int:
        return self.simulations or MAX_SIMULATIONS

    def tree(self, depth: int = 2, width: int = 4) -> str:
        """The most visited actions and observations under the root, as indented text."""
        return format_tree(self._planner.search, self._runtime, depth, width)

    def seed(self, seed: int | None) -> None:
        super().seed(seed)
        self._planner.seed(seed)

    def _restart(self, observed: bool) -> None:
        self._planner.reset(observed)

    def _follow(self, action: int, observed: bool, recovered: bool) -> None:
        self._planner.follow(action, observed, keep_subtree=not recovered)

    def _decide(self, began: int, budget: float | None) -> Decision:
        if self._belief_edits != self.belief.edits:
            self._belief_edits = self.belief.edits
            self._planner.forget()
        deadline = NEVER
        if budget is not None:
            deadline = began + int(budget * (1 - _RETURN_SHARE) * 1e9) - _RETURN_NS
        search = self._planner.search
        self._planner.plan(self._most_simulations, deadline)
        action, simulations = search.action, search.simulations
        return Decision(
            action,
            self._actions.names[action],
            search.values.copy(),
            search.visits.copy(),
            simulations,
            search.depth,
            (perf_counter_ns() - began) / 1e9,
            "simulations" if simulations == self.simulations else "budget",
            bool(search.fallback),
            self._recovered,
        )


class PolicyAgent(Agent):
    """Follows a policy, or a guide's favourite action, with no search.

    `policy` may also be a solution or a saved policy's path. `budget` bounds the belief update.
    """

    def __init__(
        self,
        model: Model,
        policy: GuideSetting,
        *,
        budget: float | None = None,
        seed: int | None = None,
        particles: int | None = None,
        belief: str = "auto",
        compile: bool = True,
    ) -> None:
        super().__init__(
            model,
            budget=budget,
            simulations=1,
            seed=seed,
            particles=particles,
            belief=belief,
            guide=policy,
            compile=compile,
        )

    def _choose_guide(self, setting: GuideSetting) -> tuple[Any, Guide | None]:
        if setting in GUIDES:
            return super()._choose_guide(setting)
        return setting, guide_from(setting, self._runtime, valued=False)

    @property
    def _most_simulations(self) -> int:
        return 0

    def _decide(self, began: int, budget: float | None) -> Decision:
        if not self._planner.search.guide.has_preference:
            raise PomcpError("this guide prefers no action, so it cannot act without a search")
        return super()._decide(began, None)._replace(stop_reason="simulations", fallback=False)
