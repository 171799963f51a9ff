"""Turns the `guide` setting into a guide."""

import math
import os
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pomcp_agent.errors import ModelError, PomcpError, unknown_name
from pomcp_agent.formats.policy_file import Policy, load_policy
from pomcp_agent.formats.tensor_file import starts_like_tensors
from pomcp_agent.guides import preparation
from pomcp_agent.guides.belief import BeliefGuide
from pomcp_agent.guides.machine import machine_guide
from pomcp_agent.guides.network import PriorGuide
from pomcp_agent.guides.presolve import solved_guide, solved_guide_if_useful
from pomcp_agent.guides.prior import Prior, load_prior
from pomcp_agent.model.compile.forms import run_plainly
from pomcp_agent.model.contract import Model, provides
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.offline.alpha import AlphaPolicy, ThresholdPolicy
from pomcp_agent.offline.machines import ControllerPolicy, MemoryPolicy
from pomcp_agent.offline.solving import Solution
from pomcp_agent.offline.tabulate import tables_for
from pomcp_agent.planning.guide import Guide
from pomcp_agent.values.effort import Report, ignore

GUIDES = ("auto", "none", "solve", "heuristic", "prior")
GuideSetting = str | os.PathLike[str] | Guide | Policy | Solution | Prior
_MOST_PRESOLVING = 0.25  # of the time, that a presolve which came to nothing takes from the rest


@dataclass(frozen=True)
class ChosenGuide(Guide):
    """What `auto` chose for one model."""

    name: str
    guide: Guide | None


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


def _winner(found: preparation.Prepared | None, own: Guide | None) -> tuple[str, Guide | None]:
    name = found.name if found else "heuristic" if own else "none"
    return name, own if name == "heuristic" else found.guide if found else None


def guide_at_hand(runtime: Runtime, seconds: float) -> tuple[str, Guide | None, bool]:
    """What `auto` can have with no work, and whether that is its final choice."""
    own, wanted = _own_guide(runtime.model), seconds > 0 and preparation.is_worth_preparing(runtime)
    found = preparation.cached(runtime.for_search, seconds, timed=True) if wanted else None
    return *_winner(found, own), bool(found or (own and not wanted))


def automatic_guide(
    runtime: Runtime, seconds: float, timed: bool, report: Report
) -> tuple[str, Guide | None]:
    own, began = _own_guide(runtime.model), time.monotonic()
    if not own and (solved := solved_guide_if_useful(runtime, timed)):
        return "solve", solved
    late, found = min(time.monotonic() - began, _MOST_PRESOLVING * seconds), None
    if seconds > 0 and preparation.is_worth_preparing(runtime):
        try:
            found = preparation.cached(runtime.for_search, seconds, timed) or preparation.derive(
                runtime.for_search, own, seconds, timed, report, late
            )
        except ModelError as error:  # perhaps in a state that no good policy reaches
            warnings.warn(f"no values were prepared, since {error}", stacklevel=2)
    return _winner(found, own)


def unless_outgrown(
    name: Any, guide: Guide | None, budget: float | None, simulations: int | None
) -> tuple[Any, Guide | None]:
    affordable = min(simulations or math.inf, math.inf if budget is None else 1e6 * budget)
    return ("none", None) if guide and affordable > guide.most_simulations else (name, guide)


def prepare(
    model: Model, time: float = preparation.DEFAULT_SECONDS, *, on_progress: Report | None = None
) -> Guide:
    """Do now what `guide="auto"` does, in at most `time` seconds, and keep it in the cache.

    `on_progress` is told the share done. The guide's `name` is what `agent.guide` would report,
    unless the agent's ticks exceed the guide's `most_simulations`.
    """
    seconds = preparation.check_seconds("time", time)
    return ChosenGuide(*automatic_guide(Runtime(model), seconds, True, on_progress or ignore))


def choose_guide(
    runtime: Runtime, setting: GuideSetting, seconds: float, timed: bool, report: Report
) -> tuple[Any, Guide | None]:
    """What `agent.guide` reports, and the guide itself."""
    if setting == "auto":
        return automatic_guide(runtime, seconds, timed, report)
    if isinstance(setting, ChosenGuide):
        return setting.name, setting.guide
    if setting == "none":
        return "none", None
    if setting == "solve":
        return "solve", solved_guide(runtime, timed)
    if setting == "prior":
        if not (path := getattr(runtime.model, "prior", None)):
            raise PomcpError(f"{runtime.declaration.name} has no `prior` of its own")
        return "prior", guide_from(path, runtime, valued=True)
    if setting == "heuristic":
        if own := _own_guide(runtime.model):
            return "heuristic", own
        raise PomcpError(f"{runtime.declaration.name} has no guide() of its own")
    if isinstance(setting, str) and not Path(setting).suffix and not Path(setting).exists():
        raise PomcpError(unknown_name("guide", setting, GUIDES))
    return setting, guide_from(setting, runtime, valued=True)
