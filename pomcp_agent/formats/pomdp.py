"""Reads a `.pomdp` file into a finite model."""

from pathlib import Path
from typing import Any

from pomcp_agent.errors import FormatError, ModelError
from pomcp_agent.formats.pomdp_extras import read_extras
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


def file_horizon(discount: float, given: int | None) -> int | None:
    return UNDISCOUNTED_HORIZON if given is None and discount == 1 else given


def read_pomdp(path: Path, horizon: int | None = None, max_steps: int | None = None) -> TableModel:
    """An MDP file becomes a model that observes its state, from before the first action."""
    file = Statements(Tokens(path, text := read_text(path, MAX_BYTES)))
    spaces = {"states": file.states, "actions": file.actions, "observations": file.observations}
    options: dict[str, Any] = {kind: space.names for kind, space in spaces.items() if space}
    sizes = {kind: (space or file.states).size for kind, space in spaces.items()}
    options |= read_extras(path, text, sizes)
    limits = {"horizon": horizon, "max_steps": max_steps}
    options |= {name: limit for name, limit in limits.items() if limit is not None}
    options["horizon"] = file_horizon(file.discount, options.get("horizon"))
    try:
        return TableModel(
            discount=file.discount,
            start=file.start,
            transitions=_entries(file, "T"),
            sensor=_entries(file, "O") if file.observations else None,
            rewards=_rewards(file),
            **options,
        )
    except RowError as error:
        if error.table in ("start", "first_sensor"):
            raise file.tokens.error(str(error), file.start_at) from None
        name = "T" if error.table == "transitions" else "O"
        origin = file.tables[name].last_origin(divmod(error.row, file.states.size))
        cause = str(error) if origin is not None else f"{error}: no {name} statement gives them"
        raise file.tokens.error(cause, origin) from None
    except ModelError as error:
        raise FormatError(f"{path}: {error}") from None
