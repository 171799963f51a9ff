"""Picks the filter for a model."""

import numbers
from typing import Any, cast

from pomcp_agent.belief.base import Belief
from pomcp_agent.belief.exact import ExactBelief, worst_update_seconds
from pomcp_agent.belief.gaussian import GaussianBelief, LinearGaussian
from pomcp_agent.belief.particle_filter import ParticleBelief, default_capacity
from pomcp_agent.errors import PomcpError, unknown_name
from pomcp_agent.model.contract import provides
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.model.tables import TableModel

KINDS = ("auto", "exact", "gaussian", "particles")
_ALWAYS_AFFORDABLE = 50e-6


def make_belief(runtime: Runtime, kind: str, particles: int | None, budget: float | None) -> Belief:
    """`auto` is exact for a finite model whose update fits the budget, unless given `particles`."""
    if kind not in KINDS:
        raise PomcpError(unknown_name("belief", kind, KINDS))
    if particles is not None and not (isinstance(particles, numbers.Integral) and particles > 0):
        raise PomcpError(f"particles must be a positive whole number, not {particles!r}")
    model: Any = runtime.model
    if kind == "gaussian" and not isinstance(model, LinearGaussian):
        raise PomcpError(f"{runtime.declaration.name} is not a LinearGaussian model")
    if isinstance(model, LinearGaussian) and kind in ("gaussian", particles or "auto"):
        return GaussianBelief(runtime, model, particles)
    if provides(model, "own_belief") and kind != "exact":
        return cast(Belief, model.own_belief(runtime, particles, budget))
    if kind == "exact" and not isinstance(model, TableModel):
        name = runtime.declaration.name
        raise PomcpError(f"the exact filter needs tables, and {name} is not a TableModel")
    if kind == "exact" and particles is not None:
        raise PomcpError("the exact filter has no particles; drop one of the two settings")
    if isinstance(model, TableModel) and kind != "particles" and particles is None:
        affordable = budget is None or worst_update_seconds(model) <= max(
            budget / 2, _ALWAYS_AFFORDABLE
        )
        if kind == "exact" or affordable:
            return ExactBelief(runtime, model, budget)
    return ParticleBelief(runtime, int(particles or default_capacity(runtime, budget)), budget)
