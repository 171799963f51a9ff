"""Writes a finite model as a `.pomdp` file."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pomcp_agent.formats.pomdp_extras import extras_of, format_extras
from pomcp_agent.formats.pomdp_grammar import is_name
from pomcp_agent.formats.saving import replacing
from pomcp_agent.model.contract import Model
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.offline.tabulate import SampledModel, tabulate

_ILLEGAL = 1000  # times the largest reward, so that other solvers shun an illegal action
_UNSAYABLE = {
    "horizon": "the horizon",
    "first_sensor": "the observation before the first action",
    "illegal": "which actions are illegal (they see a heavy cost)",
}


def _number(value: float) -> str:
    """Every digit, and no exponent, which older parsers lack."""
    return np.format_float_positional(value, trim="0")


def _statements(kind: str, fields: Sequence[Any], values: Floats) -> Iterator[str]:
    """Each field is a pair of names and indices, or the text for every statement."""
    texts = {value: _number(value) for value in set(values.tolist())}
    columns = [
        [field] * len(values)
        if isinstance(field, str)
        else [field[0][i] for i in field[1].tolist()]
        for field in fields
    ]
    for *cell, value in zip(*columns, values.tolist(), strict=True):
        yield f"{kind}: {' : '.join(cell)} {texts[value]}\n"


def _merged(keys: Words, chances: Floats, rewards: Floats) -> tuple[Words, Floats, Floats]:
    """For each distinct key: its first entry, its total chance and its mean reward."""
    _, first, inverse, counts = np.unique(keys, True, True, True)
    totals = np.bincount(inverse, chances).astype(np.float64)
    means = np.where(counts == 1, rewards[first], np.bincount(inverse, chances * rewards) / totals)
    return first, np.minimum(totals, 1.0), means


def _tables(model: TableModel, names: dict[str, Sequence[str]]) -> Iterator[str]:
    size, dynamics, sensing = model.state_count, model.dynamics, model.sensing
    states, actions, observations = names.values()

    def place(rows: Words) -> list[Any]:
        return [(actions, rows // size), (states, rows % size)]

    usable, rows = np.isfinite(model.usable_rewards).ravel(), dynamics.row_of_entries()
    keys = rows * size + dynamics.columns
    entries, chances, rewards = _merged(keys, dynamics.probabilities, model.reward)
    kept = usable[rows[entries]]
    entries, chances, rewards = entries[kept], chances[kept], rewards[kept]
    rows, after, idle = rows[entries], dynamics.columns[entries], np.flatnonzero(~usable)
    yield from _statements("T", [*place(rows), (states, after)], chances)
    yield from _statements("T", [*place(idle), (states, idle % size)], np.ones(len(idle)))

    seen, silent = (observations, sensing.columns), np.flatnonzero(np.diff(sensing.offsets) == 0)
    yield from _statements("O", [*place(sensing.row_of_entries()), seen], sensing.probabilities)
    yield from _statements("O", [*place(silent), observations[0]], np.ones(len(silent)))

    illegal = np.flatnonzero(~model.allowed.T)
    cost = np.full(len(illegal), -_ILLEGAL * (np.abs(model.reward).max(initial=0.0) or 1.0))
    yield from _statements("R", [*place(illegal), "*", "*"], cost)
    if len(model.reward_by_reading):
        arrival = rows // size * size + after
        lengths = np.diff(sensing.offsets)[arrival]
        step = np.repeat(np.arange(len(rows)), lengths)
        reading = np.arange(len(step)) + (sensing.offsets[arrival + 1] - np.cumsum(lengths))[step]
        paid = model.reward_by_reading[model.first_reading[entries[step]] + reading]
        step, seen = step[paid != 0], (observations, sensing.columns[reading[paid != 0]])
        yield from _statements(
            "R", [*place(rows[step]), (states, after[step]), seen], paid[paid != 0]
        )
        return
    leading = np.searchsorted(rows, rows)
    varied = np.bincount(rows, rewards != rewards[leading], len(usable))[rows] > 0
    whole, each = (
        (leading == np.arange(len(rows))) & ~varied & (rewards != 0),
        varied & (rewards != 0),
    )
    yield from _statements("R", [*place(rows[whole]), "*", "*"], rewards[whole])
    yield from _statements("R", [*place(rows[each]), (states, after[each]), "*"], rewards[each])


def save_pomdp(model: Model, path: str | os.PathLike[str]) -> list[str]:
    """Returns notes on whatever the file does not hold exactly, or other programs will not see."""
    tables = tabulate(model)
    extras, notes, names = extras_of(tables), [], dict[str, Sequence[str]]()
    if isinstance(tables, SampledModel):
        draws = tables.reachable.draws
        notes.append(
            f"The tables are sampled, not exact: {draws:,} draws for each state and action."
        )
    if (
        np.diff(tables.dynamics.row_of_entries() * tables.state_count + tables.dynamics.columns)
        == 0
    ).any():
        notes.append(
            "Outcomes that share a next state are merged into one, with their mean reward."
        )
    notes += [
        f"Other programs will not see {what}." for k, what in _UNSAYABLE.items() if k in extras
    ]
    preamble = f"discount: {_number(tables.discount)}\nvalues: reward\n"
    for kind in ("states", "actions", "observations"):
        own = getattr(tables, kind)
        named = all(name.isascii() and is_name(name) for name in own)
        names[kind] = own if named else tuple(map(str, range(len(own))))
        extras |= {kind: own} if names[kind] != own else {}
        preamble += f"{kind}: {' '.join(own) if named else len(own)}\n"
    start = np.bincount(tables.start.columns, tables.start.probabilities, tables.state_count)
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(f"# {note}\n" for note in notes)
        file.write(f"{format_extras(extras)}{preamble}start: {' '.join(map(_number, start))}\n\n")
        file.writelines(_tables(tables, names))
    return notes
