"""A trained network, the world that it is for, and its file."""

import dataclasses
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pomcp_agent.errors import PomcpError, differences, unknown_name
from pomcp_agent.formats.tensor_file import reading_tensors, save_tensors
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.flat import numbers_in
from pomcp_agent.native.struct import Singles

GATES = {"gru": 3, "lstm": 4, "ssm": 1}
USES = ("value", "bias", "rollouts")
WIDTHS = range(32, 513, 32)


def identity_of(runtime: Runtime) -> dict[str, Any]:
    """The world's fingerprint, in parts that an error can name. Python's version plays no part."""
    declared = runtime.declaration
    return runtime.parameters() | {
        "model": declared.name,
        "actions": list(declared.actions.names),
        "observations": len(declared.observations)
        if declared.observations
        else repr(runtime.observation),
        "discount": declared.discount,
        "horizon": declared.horizon,
        "state_value": runtime.has("state_value"),
    }


def tensor_shapes(core: str, width: int, runtime: Runtime) -> dict[str, tuple[int, ...]]:
    """Matrices are (inputs, outputs). The last row of each input table is for "none"."""
    declared, gates = runtime.declaration, GATES[core] * width
    actions, listed = len(declared.actions), declared.observations
    numbers = 0 if listed else len(numbers_in(runtime.observation))
    return {
        "by_action": (actions + 1, gates),
        "by_observation": (len(listed) + 1 if listed else 2, gates),
        "by_number": (numbers, gates),
        "number_mean": (numbers,),
        "number_scale": (numbers,),
        "recurrent": (2, width // 2) if core == "ssm" else (width, gates),
        "recurrent_bias": (gates,),
        "readout": (width, width),
        "readout_bias": (width,),
        "policy": (actions, width),
        "policy_bias": (actions,),
        "value": (width + 1,),
    }


@dataclass(frozen=True, eq=False)
class Prior:
    """Its value is the return beyond the model's `state_value`, if the model has one."""

    core: str
    width: int
    tensors: dict[str, Singles]
    world: dict[str, Any]
    uses: tuple[str, ...] = ("value", "bias")
    notes: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for kind, given, known in (("core", [self.core], GATES), ("use", self.uses, USES)):
            for name in set(given) - set(known):
                raise PomcpError(unknown_name(kind, name, known))
        if not self.uses or {"value", "rollouts"} <= set(self.uses):
            raise PomcpError("give at least one use, and not both value and rollouts")
        if self.width not in WIDTHS:
            raise PomcpError(f"the width must be a multiple of 32 up to 512, not {self.width!r}")

    def __repr__(self) -> str:
        return f"Prior({self.core}, {self.width} units, {'+'.join(self.uses)})"

    def using(self, *uses: str) -> "Prior":
        return dataclasses.replace(self, uses=uses)

    def check(self, runtime: Runtime, subject: str = "the prior") -> None:
        if found := differences(self.world, identity_of(runtime)):
            raise PomcpError(f"{subject} was trained for another world: {found}")
        for name, shape in tensor_shapes(self.core, self.width, runtime).items():
            tensor = self.tensors.get(name)
            if tensor is None or tensor.shape != shape or not np.isfinite(tensor).all():
                raise PomcpError(f"{subject} has no finite {name!r} of shape {shape}")

    def save(self, path: str | os.PathLike[str]) -> None:
        described = {name: value for name, value in vars(self).items() if name != "tensors"}
        save_tensors(path, "prior", self.tensors, described)


def load_prior(path: str | os.PathLike[str]) -> Prior:
    with reading_tensors(path, "prior") as (tensors, described):
        described |= {"uses": tuple(described["uses"]), "world": dict(described["world"])}
        return Prior(tensors={k: v.astype(np.float32) for k, v in tensors.items()}, **described)
