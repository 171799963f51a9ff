"""What a finite model can say and the `.pomdp` format cannot, as JSON in one comment line."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from pomcp_agent.errors import FormatError
from pomcp_agent.model.tables import Entries, TableModel

FORMAT_VERSION = 1
_MARK = "# pomcp-agent:"
_LINE = re.compile(rf"^{_MARK}(.*)", re.MULTILINE)
_PLAIN = ("states", "actions", "observations", "horizon", "max_steps", "terminal", "goals")


def extras_of(model: TableModel) -> dict[str, Any]:
    extras: dict[str, Any] = {
        "horizon": model.horizon,
        "max_steps": model.max_steps,
        "terminal": np.flatnonzero(model.is_terminal).tolist(),
        "goals": np.flatnonzero(model.is_goal).tolist(),
        "illegal": np.argwhere(~model.allowed).tolist(),
    }
    if model.initial_observation is not None:
        first = model.first_sensing
        columns = (first.row_of_entries(), first.columns, first.probabilities)
        extras["first_sensor"] = list(zip(*(column.tolist() for column in columns), strict=True))
    return {name: value for name, value in extras.items() if value}


def format_extras(extras: dict[str, Any]) -> str:
    return f"{_MARK} {json.dumps({'version': FORMAT_VERSION} | extras)}\n" if extras else ""


def _options(extras: dict[str, Any], sizes: dict[str, int]) -> dict[str, Any]:
    if (version := extras.pop("version", None)) != FORMAT_VERSION:
        raise ValueError(f"it has version {version!r}; this release reads version {FORMAT_VERSION}")
    options = {name: extras.pop(name) for name in _PLAIN if name in extras}
    for kind in sizes.keys() & options.keys():
        if len(options[kind]) != sizes[kind]:
            raise ValueError(f"it names {len(options[kind])} {kind}, not {sizes[kind]}")
    for name in ("terminal", "goals"):
        np.ravel_multi_index([np.array(options.get(name, ()), np.int64)], [sizes["states"]])
    if "illegal" in extras:
        legal = options["legal"] = np.ones((sizes["states"], sizes["actions"]), bool)
        legal.flat[np.ravel_multi_index(np.transpose(extras.pop("illegal")), legal.shape)] = False
    if "first_sensor" in extras:
        states, seen, chances = map(np.array, zip(*extras.pop("first_sensor"), strict=True))
        np.ravel_multi_index((states, seen), (sizes["states"], sizes["observations"]))
        options["first_sensor"] = Entries(states, seen, chances.astype(np.float64))
    for name in extras:
        raise ValueError(f"the key {name!r} is unknown")
    return options


def read_extras(path: Path, text: str, sizes: dict[str, int]) -> dict[str, Any]:
    """Arguments for `TableModel`."""
    found = _LINE.search(text) if _MARK in text else None
    if found is None:
        return {}
    try:
        return _options(dict(json.loads(found[1])), sizes)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        line = text.count("\n", 0, found.start()) + 1
        raise FormatError(f"{path}:{line}: the pomcp-agent comment is not valid: {error}") from None
