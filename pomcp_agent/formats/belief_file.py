"""A belief on disk, with what else an agent needs to carry on after a restart."""

import os
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.formats.tensor_file import reading_tensors, save_tensors
from pomcp_agent.native.struct import Floats, Words

KIND = "belief"


class Snapshot(NamedTuple):
    world: dict[str, Any]  # what must be the same for the states to mean the same
    states: Words  # one a row
    weights: Floats
    notes: dict[str, Any]  # the filter's
    last_action: int | None
    steps_left: int
    guide: str
    memory: Words  # the guide's
    # By these, a world with other parameters is told from one with another layout.
    parameters: dict[str, Any] | None = None
    probes: Words | None = None
    outcomes: Words | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        tensors = {k: v for k, v in self._asdict().items() if isinstance(v, np.ndarray)}
        described = {k: v for k, v in self._asdict().items() if k not in tensors}
        save_tensors(path, KIND, tensors, described)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Snapshot":
        with reading_tensors(path, KIND) as (tensors, described):
            snapshot = cls(**tensors, **described)
            words = (snapshot.states.dtype, snapshot.memory.dtype, snapshot.states.ndim)
            if words != (np.int64, np.int64, 2) or not 0 < snapshot.steps_left < 1 << 63:
                raise ValueError("a part has the wrong form")
            return snapshot._replace(
                world=dict(snapshot.world),
                notes=dict(snapshot.notes),
                steps_left=int(snapshot.steps_left),
            )
