"""Names for what a journal's episodes were run with. Whatever could change them changes these."""

import contextlib
import hashlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from pomcp_agent.bench.suite import Entry
from pomcp_agent.formats.python_file import helper_files, load_attribute
from pomcp_agent.model.runtime import Runtime


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _contents(*paths: Any) -> list[bytes]:
    return [Path(path).read_bytes() for path in paths if path and os.path.isfile(path)]


def _code(thing: Any) -> Any:
    """A class or function, by its name and the file that defines it."""
    file = getattr(sys.modules.get(thing.__module__), "__file__", None)
    if thing.__module__ == "__main__":  # the script also holds the suite, which may well grow
        with contextlib.suppress(OSError, TypeError):
            return inspect.getsource(thing)
    return thing.__qualname__, _contents(file) or cloudpickle.dumps(thing)


def _identity(value: Any) -> Any:
    if isinstance(value, str) and ".py:" in value:
        file, _, name = value.rpartition(":")
        load_attribute(Path(file), name)
        return name, _contents(file, *helper_files())
    if isinstance(value, str):
        return _contents(value) or value
    if inspect.isclass(value):
        return _code(value)
    if inspect.isfunction(value):
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        return _code(value), cloudpickle.dumps((held, value.__defaults__))
    if hasattr(value, "act") and hasattr(value, "__dict__"):
        return _code(type(value)), cloudpickle.dumps(vars(value))
    return value if isinstance(value, int | float | None) else cloudpickle.dumps(value)


def planner_key(planner: Entry) -> str:
    options = sorted((name, _identity(value)) for name, value in planner.options.items())
    return digest(planner.name, _identity(planner.source), options)


def world_key(entry: Entry, compiled: bool) -> str:
    """The fingerprint covers the dynamics. The files cover a guide, a coarse model and a prior."""
    world = entry.world()
    own = type(world).__module__.partition(".")[0] != "pomcp_agent"
    files = _contents(getattr(world, "prior", None), *(helper_files() if own else ()))
    return digest(
        entry.name, Runtime(world, compiled).fingerprint, own and _code(type(world)), files
    )
