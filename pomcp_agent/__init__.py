"""A real-time POMDP planner for robots that cannot see their own state."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pomcp_agent.agent import Agent
    from pomcp_agent.baselines import Baseline
    from pomcp_agent.belief.base import Belief
    from pomcp_agent.decision import Decision
    from pomcp_agent.errors import FormatError, ModelError, PomcpError
    from pomcp_agent.loading import load
    from pomcp_agent.loop.results import Results
    from pomcp_agent.loop.runner import Robot, run
    from pomcp_agent.loop.simulator import Simulator
    from pomcp_agent.model.checker import check
    from pomcp_agent.model.contract import Model
    from pomcp_agent.model.tables import TableModel
    from pomcp_agent.native.rng import Rng
    from pomcp_agent.search.guide import Guide

__all__ = [
    "Agent",
    "Baseline",
    "Belief",
    "Decision",
    "FormatError",
    "Guide",
    "Model",
    "ModelError",
    "PomcpError",
    "Results",
    "Rng",
    "Robot",
    "Simulator",
    "TableModel",
    "check",
    "load",
    "run",
]

# Names load on first use, so that `pomcp --help` does not wait for numba.
_HOMES = {
    "Agent": "agent",
    "Baseline": "baselines",
    "Belief": "belief.base",
    "Decision": "decision",
    "FormatError": "errors",
    "Guide": "search.guide",
    "Model": "model.contract",
    "ModelError": "errors",
    "PomcpError": "errors",
    "Results": "loop.results",
    "Rng": "native.rng",
    "Robot": "loop.runner",
    "Simulator": "loop.simulator",
    "TableModel": "model.tables",
    "check": "model.checker",
    "load": "loading",
    "run": "loop.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
