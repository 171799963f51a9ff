"""Belief and search under one deadline."""

import hashlib
import numbers
import os
from time import perf_counter_ns
from typing import Any

from pomcp_agent.controller import Controller, check_budget
from pomcp_agent.decision import Decision
from pomcp_agent.errors import FormatError, PomcpError, check_count, unknown_name
from pomcp_agent.formats.belief_file import Snapshot
from pomcp_agent.guides.choice import GUIDES, GuideSetting, choose_guide, guide_from
from pomcp_agent.model.contract import Model
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.clock import NEVER
from pomcp_agent.search.guide import Guide
from pomcp_agent.search.planner import PRESETS, Planner, Textbook
from pomcp_agent.search.printing import format_tree
from pomcp_agent.search.state import Search
from pomcp_agent.search.team import Team

DEFAULT_BUDGET = 0.010
MAX_SIMULATIONS, MAX_THREADS = 1_000_000_000, 256
# The way back to the caller runs on cold caches, the more so after a longer search.
_RETURN_NS, _RETURN_SHARE = 12_000, 0.008


class Agent(Controller):
    """Tracks the hidden state and plans. Everything is compiled and allocated here, not in a tick.

    `budget` is in seconds. With `simulations` too, the search stops at whichever comes first; with
    `simulations` alone it has no clock, and a `seed` then fixes every decision.
    """

    _least_arena_seconds = 0.0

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
        if check_count("threads", threads) > MAX_THREADS:
            raise PomcpError(f"threads may be at most {MAX_THREADS}, not {threads}")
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
        seconds = budget and max(budget, self._least_arena_seconds)
        planners = [
            Planner(
                self._runtime.for_search, self.belief, chosen, textbook, seconds, self.simulations
            )
            for _ in range(threads)
        ]
        self._planner = planners[0] if threads == 1 else Team(planners)
        self._settings: dict[str, Any] = {
            "simulations": simulations,
            "threads": threads,
            "particles": particles,
        }
        self._settings |= {"belief": belief, "guide": guide, "preset": preset, "compile": compile}
        self._seed = seed
        self._belief_edits = self.belief.edits
        self._warm_up(seed)

    def _choose_guide(self, setting: GuideSetting) -> tuple[Any, Guide | None]:
        return choose_guide(self._runtime, setting, timed=self.simulations is None)

    @property
    def _most_simulations(self) -> int:
        return self.simulations or MAX_SIMULATIONS

    @property
    def search(self) -> Search:
        """The search's inner state, which the next tick overwrites. Its fields may change."""
        return self._planner.search

    def tree(self, depth: int = 2, width: int = 4) -> str:
        """The most visited actions and observations under the root, as indented text."""
        return format_tree(self._planner.search, self._runtime, depth, width)

    def seed(self, seed: int | None) -> None:
        super().seed(seed)
        self._planner.seed(seed)

    def _snapshot(self) -> Snapshot:
        world = {"model": self.declaration.name, "state": repr(self._runtime.state)}
        names = self.model.states if isinstance(self.model, TableModel) else ()
        world["states"] = (
            f"{len(names)} names, {hashlib.sha256(repr(names).encode()).hexdigest()[:8]}"
        )
        world["actions"] = " ".join(self._actions.names)
        search, guide = self.search, str(self.guide)
        return Snapshot(
            world,
            *self.belief.rows(),
            self.belief.notes(),
            self._last_action,
            search.steps_left,
            guide,
            search.root_memory,
        )

    def _resume(self, snapshot: Snapshot) -> None:
        own = self._snapshot()
        for name, value in own.world.items():
            if snapshot.world.get(name) != value:
                was = str(snapshot.world.get(name))[:80]
                raise PomcpError(
                    f"the belief is of another world: {name} was {was} and is {value[:80]}"
                )
        last = None if snapshot.last_action is None else self._actions.index(snapshot.last_action)
        self.belief.resume(snapshot.states, snapshot.weights, snapshot.notes)
        self._planner.resume(
            snapshot.steps_left, snapshot.memory[: None if snapshot.guide == own.guide else 0]
        )
        self._last_action = last

    def save_belief(self, path: str | os.PathLike[str]) -> None:
        """Also saves the last action, the steps left and the guide's memory."""
        self._snapshot().save(path)

    def load_belief(self, path: str | os.PathLike[str]) -> None:
        snapshot = Snapshot.load(path)
        try:
            self._resume(snapshot)
        except PomcpError as error:
            raise FormatError(f"{path}: {error}") from None

    def set_model(self, model: Model) -> None:
        """Carry on with other parameters, such as a new goal. It keeps the belief.

        It compiles nothing, but takes as long as building an agent. A failure changes nothing.
        """
        other = object.__new__(type(self))
        Agent.__init__(other, model, budget=self.budget, seed=self._seed, **self._settings)
        other._resume(self._snapshot())
        self.close()
        vars(self).update(vars(other))

    def close(self) -> None:
        """End the helper threads, if any. Dropping the agent does so too."""
        self._planner.close()

    def _restart(self, observed: bool) -> None:
        self._planner.reset(observed)

    def _follow(self, action: int, observed: bool, recovered: bool) -> None:
        self._planner.follow(action, observed, keep_subtree=not recovered)

    def _plan(self, simulations: int, deadline: int) -> None:
        if self._belief_edits != self.belief.edits:
            self._belief_edits = self.belief.edits
            self._planner.forget()
        self._planner.plan(simulations, deadline)

    def _decide(self, began: int, budget: float | None) -> Decision:
        deadline = NEVER
        if budget is not None:
            deadline = began + int(budget * (1 - _RETURN_SHARE) * 1e9) - _RETURN_NS
        self._plan(self._most_simulations, deadline)
        return self._report(began)

    def _report(self, began: int) -> Decision:
        search = self._planner.search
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
