"""The errors that the library raises for bad input."""

import difflib
import importlib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any


class PomcpError(ValueError):
    """Bad input. The message names the place and the cause."""


class ModelError(PomcpError):
    """A model or guide breaks its contract, cannot be compiled, or failed while running."""


class FormatError(PomcpError):
    """A file cannot be read."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """A message for a misspelled name, with the nearest known one or the first few."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices[:2000], n=1)
    if nearest:
        return f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?"
    listed = ", ".join(choices[:12]) + (", ..." if len(choices) > 12 else "")
    return f"unknown {kind} {name!r}" + (f"; choose from {listed}" if choices else "")


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """The first few entries that differ between two descriptions of a world; empty if none do."""
    changed = [name for name in dict.fromkeys([*now, *then]) if then.get(name) != now.get(name)]
    return "; ".join(
        f"{name} was {str(then.get(name))[:60]} and is {str(now.get(name))[:60]}"
        for name in changed[:4]
    )


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise PomcpError(
            f"this needs {module}. In your clone of pomcp-agent, run: pip install '.[{extra}]'"
        ) from None


def check_count(name: str, count: object) -> int:
    if not (isinstance(count, numbers.Integral) and int(count) > 0):
        raise PomcpError(f"{name} must be a positive whole number, not {count!r}")
    return int(count)
