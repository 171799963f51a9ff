"""Belief and search under one deadline."""

import dataclasses
import functools
import numbers
import os
from time import perf_counter_ns
from typing import Any

from pomcp_agent.agent import snapshots
from pomcp_agent.agent.base import BaseAgent, check_budget
from pomcp_agent.agent.decision import Decision
from pomcp_agent.agent.replacement import Replacement, better_planners
from pomcp_agent.errors import FormatError, PomcpError, check_count, unknown_name
from pomcp_agent.formats.belief_file import Snapshot
from pomcp_agent.guides.choice import (
    ChosenGuide,
    GuideSetting,
    choose_guide,
    guide_at_hand,
    unless_outgrown,
)
from pomcp_agent.guides.preparation import DEFAULT_SECONDS, check_seconds
from pomcp_agent.model.contract import Model
from pomcp_agent.native.clock import NEVER
from pomcp_agent.planning.choice import make_planner
from pomcp_agent.planning.guide import Guide
from pomcp_agent.planning.protocol import PRESETS, SearchConfig, SearchResult
from pomcp_agent.values.effort import Report, ignore
from pomcp_agent.values.rare_outcomes import rare_ranges

DEFAULT_BUDGET = 0.010
MAX_SIMULATIONS, MAX_THREADS = 1_000_000_000, 256
# The way back to the caller runs on cold caches, the more so after a longer search.
_RETURN_NS, _RETURN_SHARE = 12_000, 0.008
_LATE_SHARE = 0.1  # a tick that a pause has made late already is not left with a blind action too


class Agent(BaseAgent):
    """Tracks the hidden state and plans. Everything is compiled and allocated here, not in a tick.

    `budget` is in seconds. With `simulations` too, the search stops at whichever comes first; with
    `simulations` alone it has no clock, and a `seed` then fixes every decision.

    `prepare` is the most seconds that `guide="auto"` may spend on deriving values from the rules,
    and `on_progress` is told the share of that which is done.
    """

    # While `set_model` builds this one in a running loop, and leaves slow work to another thread.
    _predecessor: "Agent | None" = None
    _config: SearchConfig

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
        prepare: float = DEFAULT_SECONDS,
        preset: str = "default",
        compile: bool = True,
        on_progress: Report | None = None,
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
        self.preset, self._prepare = preset, check_seconds("prepare", prepare)
        self.simulations = None if simulations is None else int(simulations)
        super().__init__(model, budget, particles, belief, compile)
        setting, predecessor = "none" if preset == "textbook" else guide, self._predecessor
        if predecessor and setting == "auto":
            self.guide, chosen, settled = guide_at_hand(self._runtime, self._prepare)
        else:
            (self.guide, chosen), settled = self._choose_guide(setting, on_progress or ignore), True
        if setting == "auto" or isinstance(setting, ChosenGuide):
            self.guide, chosen = unless_outgrown(self.guide, chosen, budget, simulations)
        config, searched = self._search_config(threads), self._runtime.for_search
        if preset != "textbook" and self._most_simulations:
            ranges = predecessor._config.rare_ranges if predecessor else rare_ranges(searched)
            config = dataclasses.replace(config, rare_ranges=ranges)
        self._config, self._settled = config, (self.guide, chosen) if settled else None
        self.planner = make_planner(searched, self.belief, chosen, config)
        self._replacement: Replacement | None = None
        self._settings: dict[str, Any] = {
            "simulations": simulations,
            "threads": threads,
            "particles": particles,
            "prepare": prepare,
        }
        self._settings |= {"belief": belief, "guide": guide, "preset": preset, "compile": compile}
        self._seed = seed
        self._belief_edits = self.belief.edits
        self._warm_up(seed)

    def _search_config(self, threads: int) -> SearchConfig:
        return SearchConfig(self.preset, self.budget, self.simulations, threads=threads)

    def _choose_guide(self, setting: GuideSetting, report: Report) -> tuple[Any, Guide | None]:
        return choose_guide(self._runtime, setting, self._prepare, self.budget is not None, report)

    @property
    def preparing(self) -> bool:
        """Whether values for the model of the last `set_model` are still being derived."""
        return bool(self._replacement and self._replacement.pending)

    @property
    def _most_simulations(self) -> int:
        return self.simulations or MAX_SIMULATIONS

    def tree(self, depth: int = 2, width: int = 4) -> str:
        """The most visited actions and observations under the root, as indented text."""
        return self.planner.format_tree(depth, width)

    def seed(self, seed: int | None) -> None:
        super().seed(seed)
        self.planner.seed(seed)

    def _snapshot(self) -> Snapshot:
        return snapshots.take(self.belief, self.planner, str(self.guide), self._last_action)

    def _resume(self, snapshot: Snapshot) -> None:
        self._last_action = snapshots.restore(snapshot, self.belief, self.planner, str(self.guide))

    def save_belief(self, path: str | os.PathLike[str]) -> None:
        """Also saves the last action, the steps left and the guide's memory."""
        snapshots.with_layout(self._snapshot(), self._runtime).save(path)

    def load_belief(self, path: str | os.PathLike[str]) -> None:
        snapshot = Snapshot.load(path)
        try:
            self._resume(snapshot)
        except PomcpError as error:
            raise FormatError(f"{path}: {error}") from None

    def set_model(self, model: Model) -> None:
        """Carry on with other parameters, such as a new goal. It keeps the belief.

        With a budget it does not wait for new values: it plans without any, until another thread
        has derived them. It compiles nothing, and a failure changes nothing.
        """
        other, settings = object.__new__(type(self)), dict(self._settings)
        if isinstance(settings["guide"], ChosenGuide):
            settings["guide"] = "auto"
        running = self.budget is not None and self.preset != "textbook" and self._most_simulations
        other._predecessor = self if running else None
        Agent.__init__(other, model, budget=self.budget, seed=self._seed, **settings)
        other._resume(self._snapshot())
        self.close()
        vars(self).update(vars(other), _predecessor=None)
        if running:
            given = self._runtime, self.belief, self._config, self._settled, self._prepare
            self._replacement = Replacement(functools.partial(better_planners, *given))

    def _finish(self, began: int, budget: float | None) -> Decision:
        if self._replacement and (built := self._replacement.take(self.planner)):
            guide, planner = built
            planner.reset(False)
            memory = self.planner.memory[: None if guide == self.guide else 0]
            planner.resume(self.planner.steps_left, memory)
            self.guide, self.planner = built
            self.planner.seed(self._seed)
        return super()._finish(began, budget)

    def close(self) -> None:
        """End the helper threads, if any. Dropping the agent does so too."""
        if self._replacement:
            self._replacement.cancel()
        self.planner.close()

    def _restart(self, observed: bool) -> None:
        self.planner.reset(observed)

    def _follow(self, action: int, observed: bool, recovered: bool) -> None:
        self.planner.follow(action, observed, keep_subtree=not recovered)

    def _plan(self, simulations: int, deadline: int) -> None:
        if self._belief_edits != self.belief.edits:
            self._belief_edits = self.belief.edits
            self.planner.forget()
        self.planner.plan(simulations, deadline)

    def _decide(self, began: int, budget: float | None) -> Decision:
        deadline = NEVER
        if budget is not None:
            deadline = began + int(budget * (1 - _RETURN_SHARE) * 1e9) - _RETURN_NS
            if (moment := perf_counter_ns()) > began + budget * 1e9:
                deadline = moment + int(_LATE_SHARE * budget * 1e9)
        self._plan(self._most_simulations, deadline)
        return self._report(self.planner.result, began)

    def _report(self, result: SearchResult, began: int) -> Decision:
        action, simulations, belief = result.action, result.simulations, self.belief
        return Decision(
            action,
            self._actions.names[action],
            result.values.copy(),
            result.visits.copy(),
            simulations,
            result.depth,
            (perf_counter_ns() - began) / 1e9,
            "simulations" if simulations == self.simulations else "budget",
            bool(result.fallback),
            belief.recovered,
            belief.backlog,
            belief.degraded,
        )
