"""Builds each kind of planner that a suite can name."""

import copy
import inspect
import math
from pathlib import Path
from typing import Any

import numpy as np

from pomcp_agent.agent.base import BaseAgent
from pomcp_agent.agent.baselines import RULES, Baseline
from pomcp_agent.agent.decision import Decision
from pomcp_agent.agent.online import Agent
from pomcp_agent.agent.policy import PolicyAgent
from pomcp_agent.bench.suite import Budget, Entry
from pomcp_agent.errors import PomcpError, unknown_name
from pomcp_agent.formats.python_file import load_attribute
from pomcp_agent.model.compile.diagnosis import blame
from pomcp_agent.model.contract import Model, declare

PEERS = ("pomdp-py-pomcp", "pomdp-py-pouct")
_KNOWLEDGE = {"solve": "presolve", "heuristic": "hand-written guide", "prior": "learned prior"}
_NOT_OPTIONS = {"model", "budget", "simulations", "seed", "on_progress"}
NAMES = ("pomcp", "textbook", "policy", *RULES, *PEERS)


class ExternalPlanner:
    """Any object with `reset`, `act` and `step`, or a function or class that builds one."""

    def __init__(self, source: Any, world: Model, budget: Budget, options: dict[str, Any]) -> None:
        self.budget, self.declaration = budget.seconds, declare(world)
        self._source, self._world, self._limits, self._options = source, world, budget, options
        self._planner = self._build(0)
        if not all(hasattr(self._planner, method) for method in ("reset", "act", "step")):
            raise PomcpError(f"{type(self._planner).__name__} needs reset(), act() and step()")

    def _build(self, seed: int) -> Any:
        if not inspect.isclass(self._source) and hasattr(self._source, "act"):
            return copy.deepcopy(self._source)
        offered = {"budget": self.budget, "simulations": self._limits.simulations, "seed": seed}
        wanted = inspect.signature(self._source).parameters
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in wanted.values()):
            offered = {name: value for name, value in offered.items() if name in wanted}
        with blame("the planner"):
            return self._source(self._world, **offered | self._options)

    def seed(self, seed: int) -> None:
        if callable(getattr(self._planner, "seed", None)):
            self._planner.seed(seed)
        else:
            self._planner = self._build(seed)

    def reset(self, observation: Any) -> None:
        with blame("the planner's reset"):
            self._planner.reset(observation)

    def act(self, budget: float | None) -> Decision:
        with blame("the planner's act"):
            return self._decision(self._planner.act())

    def step(self, observation: Any, budget: float | None) -> Decision:
        with blame("the planner's step"):
            return self._decision(self._planner.step(observation))

    def _decision(self, answer: Any) -> Decision:
        if isinstance(answer, Decision):
            return answer
        actions = self.declaration.actions
        action, count = actions.index(getattr(answer, "action", answer)), len(actions)
        values, visits = np.full(count, math.nan), np.zeros(count, np.int64)
        simulations = int(getattr(answer, "simulations", 0))
        name = actions.names[action]
        return Decision(action, name, values, visits, simulations, 0, 0.0, "budget", False, False)


def _checked(kind: Any, options: dict[str, Any]) -> dict[str, Any]:
    known = inspect.signature(kind).parameters.keys() - _NOT_OPTIONS
    for name in options.keys() - known:
        raise PomcpError(unknown_name("planner option", name, sorted(known)))
    return options


def build_planner(entry: Entry, world: Model, budget: Budget) -> Any:
    source, options, seconds = entry.source, entry.options, budget.seconds
    if not isinstance(source, str):
        return ExternalPlanner(source, world, budget, options)
    if source == "policy" or (source == "pomcp" and "policy" in options):
        if "policy" not in options:
            raise PomcpError("the planner `policy` needs `policy: FILE`, or `policy: solve`")
        return PolicyAgent(world, budget=seconds, **_checked(PolicyAgent, options))
    if source in ("pomcp", "textbook"):
        options = _checked(Agent, ({"preset": source} if source == "textbook" else {}) | options)
        return Agent(world, budget=seconds, simulations=budget.simulations, **options)
    if source in RULES:
        return Baseline(world, source, budget=seconds, **_checked(Baseline, options))
    if source in PEERS:
        from pomcp_agent.interop.pomdp_py.peer import Peer

        return ExternalPlanner(Peer, world, budget, _checked(Peer, options) | {"kind": source[-5:]})
    if ".py:" in source:
        file, _, name = source.rpartition(":")
        return ExternalPlanner(load_attribute(Path(file), name), world, budget, options)
    raise PomcpError(unknown_name("planner", source, NAMES))


def knowledge_of(planner: Any) -> str:
    """What the planner was given besides the model's dynamics."""
    if not isinstance(planner, BaseAgent):
        return "its own"
    valued = "state_value" in planner.declaration.methods
    if not isinstance(planner, Agent):
        return "state values"
    if planner.guide == "none":
        return "state values" if valued and planner.preset != "textbook" else "none"
    if isinstance(planner.guide, str) and planner.guide.endswith(" search"):
        return f"the rules alone ({planner.guide})"
    if isinstance(planner.guide, str) and planner.guide in _KNOWLEDGE:
        return _KNOWLEDGE[planner.guide]
    return Path(planner.guide).name if isinstance(planner.guide, str | Path) else "given guide"
