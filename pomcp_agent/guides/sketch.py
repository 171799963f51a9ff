"""A model's `sketch`: simpler tables to solve in place of a world with too many states."""

import copy

import numpy as np

from pomcp_agent.errors import ModelError
from pomcp_agent.model.compile.forms import run_plainly
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.model.sparse import Rows
from pomcp_agent.model.tables import TableModel

_MANY_READINGS, _FAINT, _ALIKE = 8, 0.25, 0.9  # the last is a cosine
_MAX_CELLS = 20_000_000


def sketch_of(runtime: Runtime) -> TableModel | None:
    if not callable(getattr(runtime.model, "sketch", None)):
        return None
    sketch, declared = run_plainly(runtime.model, "sketch"), runtime.declaration
    if sketch is None:
        return None
    if not (isinstance(sketch, TableModel) and runtime.has("hypothesis") and declared.observations):
        raise ModelError(
            f"{declared.name}.sketch must return a TableModel, "
            "and needs `hypothesis` and `observations` beside it"
        )
    if (sketch.actions, sketch.observations) != (
        declared.actions.names,
        declared.observations.names,
    ):
        raise ModelError(f"{declared.name}.sketch must have the same actions and observations")
    return sketch


def _sharpened(rows: Rows, width: int) -> Rows:
    count = len(rows.offsets) - 1
    if len(rows.columns) <= _MANY_READINGS * count or max(count, width) * width > _MAX_CELLS:
        return rows
    table = np.zeros((count, width))
    table[rows.row_of_entries(), rows.columns] = rows.probabilities
    # Readings that say about the same of the state become one.
    shapes = table / np.maximum(np.linalg.norm(table, axis=0), 1e-300)
    firsts = (shapes.T @ shapes > _ALIKE).argmax(axis=0)
    merged = np.zeros_like(table)
    np.add.at(merged.T, firsts, table.T)
    merged[merged < _FAINT * merged.max(axis=1, keepdims=True)] = 0
    where, columns = merged.nonzero()
    return Rows.build(count, where, columns, merged[where, columns] / merged.sum(axis=1)[where])


def with_sharp_sensor(sketch: TableModel) -> TableModel:
    """Many faint misreadings would take all of a presolve, and barely change the plan."""
    sharp = copy.copy(sketch)
    sharp.sensing = _sharpened(sketch.sensing, len(sketch.observations))
    if sketch.initial_observation is not None:
        sharp.first_sensing = _sharpened(sketch.first_sensing, len(sketch.observations))
    return sharp
