"""Runs a user's Python file to get a model class from it."""

import contextlib
import contextvars
import hashlib
import importlib
import sys
import threading
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from pomcp_agent.errors import FormatError, unknown_name
from pomcp_agent.model.compile.diagnosis import blame

_LOCK = threading.RLock()
_REFUSED = contextvars.ContextVar("refused", default=False)
_HELPERS: set[str] = set()


def _lies_in(folder: Path, name: str) -> bool:
    module = sys.modules[name]
    places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return any(place and Path(place).parent == folder for place in places)


@contextlib.contextmanager
def refusing_code() -> Iterator[None]:
    """For a world that is named by a file which the user may only have meant to look at."""
    token = _REFUSED.set(True)
    try:
        yield
    finally:
        _REFUSED.reset(token)


def helper_files() -> list[str]:
    """The modules that the last file imported from beside it."""
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] in _HELPERS]
    return sorted(filter(None, (getattr(module, "__file__", None) for module in modules)))


def load_attribute(path: Path, name: str) -> Any:
    """The file is read afresh each time, and so are the modules that it imports from beside it."""
    if _REFUSED.get():
        raise FormatError(f"{path}: a record may not run a Python file")
    if not path.is_file():
        raise FormatError(f"{path}: no such file")
    path = path.resolve()
    module = types.ModuleType(f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    with _LOCK, blame(str(path)):
        for stale in [known for known in sys.modules if known.partition(".")[0] in _HELPERS]:
            del sys.modules[stale]
        _HELPERS.clear()
        sys.modules[module.__name__] = module
        known, writing = set(sys.modules), sys.dont_write_bytecode
        sys.path.insert(0, str(path.parent))
        # Python's bytecode cache misses an edit made within the same second.
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        finally:
            sys.path.remove(str(path.parent))
            sys.dont_write_bytecode = writing
            added = [new for new in set(sys.modules) - known if "." not in new]
            _HELPERS.update(new for new in added if _lies_in(path.parent, new))
        for own in (module.__name__, *_HELPERS):  # no other process could import them by name
            cloudpickle.register_pickle_by_value(sys.modules[own])
    if not callable(getattr(module, name, None)):
        defined = [key for key, value in vars(module).items() if callable(value)]
        raise FormatError(f"{path}: {unknown_name('class', name, defined)}")
    return getattr(module, name)
