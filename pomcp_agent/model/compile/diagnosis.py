"""Error messages that point at the user's own line."""

import contextlib
import linecache
import re
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pomcp_agent.errors import ModelError, PomcpError
from pomcp_agent.model.compile.capture import Capture

_OURS = str(Path(__file__).parents[2])
_NOT_USERS = (_OURS, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<frozen")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PLACE = re.compile(r'File "([^"]+)", line (\d+)|(?:Raised from|at) (.+?) \((\d+)\)')
_PREAMBLE = re.compile(r"Failed in nopython|During:|File |Pass |^\s*\^")
_HINTS = {
    "getitem(Tuple(": "to index a tuple by a variable, give its items one type, or use an array",
    "super": "call a parent's method as Parent.method(self, ...)",
    "LOAD_SUPER_ATTR": "call a parent's method as Parent.method(self, ...)",
    "readonly array": "only `step` and `perturb` may change an array, and only the state's",
    "'view' can only": "numba reserves the name `view`; rename that member",
    "nify": "every branch must give a value of one form",
}


def _quote(file: str, line: int) -> str:
    source = linecache.getline(file, line).strip()
    return f"\n  at {file}:{line}" + (f"\n    {source}" if source else "")


def place_of(error: BaseException) -> str:
    """The innermost line of the user's in a traceback, ready to append to a message."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_USERS)]
    return _quote(own[-1].filename, own[-1].lineno or 0) if own else ""


def where(subject: Any, method: str) -> str:
    code = getattr(getattr(subject, method), "__code__", None)
    return f"\n  at {code.co_filename}:{code.co_firstlineno}" if code else ""


def show_call(subject: Any, method: str, inputs: dict[str, Any], shown: dict[str, str]) -> str:
    """`shown` replaces the plain form of some inputs, such as an action's index by its name."""
    listed = (
        f"{name}={shown.get(name, repr(given))}" for name, given in inputs.items() if name != "rng"
    )
    return f"{type(subject).__name__}.{method}({', '.join(listed)})"


def explain_failure(
    subject: Any, method: str, inputs: dict[str, Any], shown: dict[str, str], cause: BaseException
) -> ModelError:
    """Compiled code leaves no traceback, so the call is made again in Python to get one."""
    failed = f"{show_call(subject, method, inputs, shown)} failed:"
    if place_of(cause):
        return ModelError(f"{failed} {describe(cause)}{place_of(cause)}")
    try:
        with np.errstate(all="ignore"):
            result = getattr(subject, method)(*inputs.values())
    except Exception as error:
        return ModelError(f"{failed} {describe(error)}{place_of(error)}")
    return ModelError(f"{failed} {describe(cause)}; it returned {result!r}{where(subject, method)}")


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(map(str, error.args))}"


@contextlib.contextmanager
def blame(culprit: str) -> Iterator[None]:
    """Report whatever the user's Python raises as a `ModelError` that gives their line."""
    try:
        yield
    except PomcpError:
        raise
    except Exception as error:
        raise ModelError(f"{culprit} raised {describe(error)}{place_of(error)}") from error


def compile_error(name: str, error: Exception, capture: Capture, method: str) -> ModelError:
    """Boil numba's report down to its cause and the innermost line of the user's."""
    report = _COLOUR.sub("", str(error))
    codes = {Path(f.source.__code__.co_filename).resolve() for f in capture.functions}
    places = [
        (found[1] or found[3], int(found[2] or found[4])) for found in _PLACE.finditer(report)
    ]
    places = [(str(path), line) for file, line in places if (path := Path(file).resolve()) in codes]
    if not places and method in capture.root.methods:
        code = capture.root.methods[method].source.__code__
        places = [(code.co_filename, code.co_firstlineno)]
    lines = [line.strip() for line in report.splitlines() if line.strip()]
    lines = [line for line in lines if not _PREAMBLE.match(line)] or [type(error).__name__]
    cause = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    for owner in capture.owners:
        for member, kind in owner.refused.items():
            if f"Unknown attribute '{member}'" in cause:
                cause = f"`{member}` is a {kind}; compiled code takes numbers, tuples and arrays"
    hint = next((f" ({hint})" for sign, hint in _HINTS.items() if sign in cause), "")
    return ModelError(
        f"{name} cannot be compiled: {cause}{hint}{_quote(*places[0]) if places else ''}\n"
        "To run it slowly as plain Python, pass compile=False (--no-compile on the command line)."
    )
