"""Reads a `.pomdp` file into a finite model."""

from pathlib import Path
from typing import Any

import numpy as np

from pomcp_agent.formats.pomdp_grammar import Statements
from pomcp_agent.formats.pomdp_tokens import Tokens
from pomcp_agent.formats.text import read_text
from pomcp_agent.model.tables import MAX_ENTRIES, Entries, RowError, TableModel
from pomcp_agent.native.struct import Floats, Words

MAX_BYTES = 256 << 20
UNDISCOUNTED_HORIZON = 90  # the format has no way to state one


def _entries(file: Statements, name: str) -> Entries:
    table = file.tables[name]
    if (count := table.candidate_count()) > MAX_ENTRIES:
        cause = f"{name} would have {count:,} non-zero entries; the limit is {MAX_ENTRIES:,}"
        raise file.tokens.error(cause, table.last_origin(()))
    (action, state, column), values = table.nonzero()
    return Entries(action * file.states.size + state, column, values)


def _rewards(file: Statements) -> Any:
    table, sign = file.tables["R"], file.reward_sign
    if file.observations and table.names_axis(3):
        return lambda action, state, after, observation: (
            sign * table(action, state, after, observation)
        )

    def by_transition(action: Words, state: Words, after: Words) -> Floats:
        return sign * table(action, state, after)

    return by_transition


def read_pomdp(path: Path, horizon: int | None = None, max_steps: int | None = None) -> TableModel:
    """An MDP file becomes a model that observes its state, from before the first action."""
    file = Statements(Tokens(path, read_text(path, MAX_BYTES)))
    size, first_sensor = file.states.size, None
    if file.observations:
        sensor = _entries(file, "O")
    else:
        rows = np.arange(file.actions.size * size)
        sensor = Entries(rows, rows % size, np.ones(len(rows)))
        first_sensor = Entries(rows[:size], rows[:size], np.ones(size))
    try:
        return TableModel(
            states=file.states.names,
            actions=file.actions.names,
            observations=(file.observations or file.states).names,
            discount=file.discount,
            start=file.start,
            transitions=_entries(file, "T"),
            sensor=sensor,
            first_sensor=first_sensor,
            rewards=_rewards(file),
            horizon=UNDISCOUNTED_HORIZON if horizon is None and file.discount == 1 else horizon,
            max_steps=max_steps,
        )
    except RowError as error:
        if error.table == "start":
            raise file.tokens.error(str(error), file.start_at) from None
        name = "T" if error.table == "transitions" else "O"
        origin = file.tables[name].last_origin(divmod(error.row, size))
        cause = str(error) if origin is not None else f"{error}: no {name} statement gives them"
        raise file.tokens.error(cause, origin) from None
