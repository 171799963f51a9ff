"""A finite-state controller as a guide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pomcp_agent.guides.belief import BeliefGuide
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.struct import Words
from pomcp_agent.offline.alpha import AlphaPolicy
from pomcp_agent.offline.machines import Machine
from pomcp_agent.offline.problem import Problem
from pomcp_agent.planning.guide import Guide


@dataclass(frozen=True)
class _MachineGuide(Guide):
    actions: Words
    successors: Words

    def initial_memory(self) -> int:
        return 0

    def advance(self, node: int, action: int, observation: int, state: Any) -> int:
        return self.successors[node, observation]

    def preference(self, node: int, state: Any, action: int) -> float:
        return 1.0 if action == self.actions[node] else 0.0


def machine_guide(machine: Machine, runtime: Runtime, valued: bool) -> Guide:
    """On tables without a horizon, each node's exact values serve as an alpha-vector."""
    model = runtime.model
    if not (valued and isinstance(model, TableModel) and model.horizon is None):
        return _MachineGuide(*machine)
    problem = Problem.of(model, None)
    values = np.maximum(machine.values(problem), problem.value_range[0])
    return BeliefGuide(AlphaPolicy(values, machine.actions), model)
