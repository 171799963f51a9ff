"""An agent that does not search."""

from typing import Any

from pomcp_agent.agent.decision import Decision
from pomcp_agent.agent.online import Agent
from pomcp_agent.errors import PomcpError
from pomcp_agent.guides.choice import GUIDES, ChosenGuide, GuideSetting, guide_from
from pomcp_agent.model.contract import Model
from pomcp_agent.planning.guide import Guide
from pomcp_agent.values.effort import Report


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
            prepare=0,
            compile=compile,
        )

    def _choose_guide(self, setting: GuideSetting, report: Report) -> tuple[Any, Guide | None]:
        if setting in GUIDES or isinstance(setting, ChosenGuide):
            return super()._choose_guide(setting, report)
        return setting, guide_from(setting, self._runtime, valued=False)

    @property
    def _most_simulations(self) -> int:
        return 0

    def _decide(self, began: int, budget: float | None) -> Decision:
        if not self.planner.has_preference:
            raise PomcpError("this guide prefers no action, so it cannot act without a search")
        return super()._decide(began, None)._replace(stop_reason="simulations", fallback=False)
