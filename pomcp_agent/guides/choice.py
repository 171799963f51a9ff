"""Turns the `guide` setting into a guide."""

import os
from pathlib import Path
from typing import Any

from pomcp_agent.errors import ModelError, PomcpError, unknown_name
from pomcp_agent.formats.policy_file import Policy, load_policy
from pomcp_agent.formats.tensor_file import starts_like_tensors
from pomcp_agent.guides.belief import BeliefGuide
from pomcp_agent.guides.machine import machine_guide
from pomcp_agent.guides.network import PriorGuide
from pomcp_agent.guides.presolve import solved_guide, solved_guide_if_useful
from pomcp_agent.guides.prior import Prior, load_prior
from pomcp_agent.model.compile.forms import run_plainly
from pomcp_agent.model.contract import provides
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.offline.alpha import AlphaPolicy, ThresholdPolicy
from pomcp_agent.offline.machines import ControllerPolicy, MemoryPolicy
from pomcp_agent.offline.solving import Solution
from pomcp_agent.offline.tabulate import tables_for
from pomcp_agent.planning.guide import Guide

GUIDES = ("auto", "none", "solve", "heuristic", "prior")
GuideSetting = str | os.PathLike[str] | Guide | Policy | Solution | Prior


def guide_from(given: Any, runtime: Runtime, valued: bool) -> Guide:
    """From a guide, a policy, a solution, a prior, or the path of a saved one."""
    if isinstance(given, str | os.PathLike):
        if starts_like_tensors(path := given):
            (given := load_prior(path)).check(runtime, f"{path}: it")
        else:
            given = load_policy(path, runtime.model)
    if isinstance(given, Prior):
        return PriorGuide(given if valued else given.using("bias"), runtime)
    if isinstance(given, Solution):
        given = given.policy
    if isinstance(given, Guide):
        return given
    if isinstance(given, ControllerPolicy | MemoryPolicy):
        return machine_guide(given.machine(runtime.declaration), runtime, valued)
    if isinstance(given, ThresholdPolicy):
        tables = tables_for(runtime)
        return BeliefGuide(given.as_vectors(tables), tables, valued=False)
    if isinstance(given, AlphaPolicy):
        return BeliefGuide(given, tables_for(runtime), valued=valued)
    raise PomcpError(f"expected a guide, a policy or the path of one, not {given!r}")


def _own_guide(model: Any) -> Guide | None:
    own = run_plainly(model, "guide") if provides(model, "guide") else None
    if own is not None and not isinstance(own, Guide):
        name = type(model).__name__
        raise ModelError(f"{name}.guide must return a pomcp_agent.Guide, not {own!r}")
    return own


def choose_guide(runtime: Runtime, setting: GuideSetting, timed: bool) -> tuple[Any, Guide | None]:
    """What `agent.guide` reports, and the guide itself."""
    if setting == "none":
        return "none", None
    if setting == "solve":
        return "solve", solved_guide(runtime, timed)
    if setting == "prior":
        if not (path := getattr(runtime.model, "prior", None)):
            raise PomcpError(f"{runtime.declaration.name} has no `prior` of its own")
        return "prior", guide_from(path, runtime, valued=True)
    if setting in ("auto", "heuristic"):
        if own := _own_guide(runtime.model):
            return "heuristic", own
        if setting == "heuristic":
            raise PomcpError(f"{runtime.declaration.name} has no guide() of its own")
        solved = solved_guide_if_useful(runtime, timed)
        return "solve" if solved else "none", solved
    if isinstance(setting, str) and not Path(setting).suffix and not Path(setting).exists():
        raise PomcpError(unknown_name("guide", setting, GUIDES))
    return setting, guide_from(setting, runtime, valued=True)
