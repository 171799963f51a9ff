"""`make test` runs this alone and first: every other test rests on what it checks."""

import ast
import functools
import importlib
from pathlib import Path

import numba

NATIVE = Path(__file__).parents[1] / "pomcp_agent" / "native"
# Members that `native` calls or overrides, beyond the names that it imports.
MEMBERS = {
    "numba.core.codegen": (
        "JITCodeLibrary._optimize_functions",
        "JITCodeLibrary._optimize_final_module",
        "JITCodeLibrary._finalize_final_module",
        "JITCodeLibrary.get_pointer_to_function",
        "JITCPUCodegen.magic_tuple",
    ),
    "numba.core.compiler": ("CompileResult._rebuild", "CompileResult._reduce"),
    "numba.core.caching": ("NullCache.load_overload", "NullCache.save_overload"),
    "numba.core.callconv": ("CPUCallConv.call_function", "CPUCallConv.return_status_propagate"),
    "numba.core.cpu": ("CPUContext.subtarget", "CPUContext.get_executable"),
    "numba.core.config": ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DISABLE_JIT"),
    "numba.core.runtime": ("rtsys.initialize",),
}


def imported_names():
    for path in NATIVE.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(("numba", "llvmlite")):
                yield from ((node.module, alias.name) for alias in node.names)


def exists(module, name):
    first, *rest = name.split(".")
    try:
        functools.reduce(getattr, (first, *rest), importlib.__import__(module, fromlist=[first]))
    except (ImportError, AttributeError):
        return False
    return True


def test_numba_still_has_the_internals_that_native_uses():
    used = {*imported_names(), *((module, name) for module in MEMBERS for name in MEMBERS[module])}
    missing = sorted(f"{module}.{name}" for module, name in used if not exists(module, name))
    assert len(used) > 30
    assert not missing, f"numba {numba.__version__} has moved these; update pomcp_agent/native"
    assert hasattr(numba.njit(lambda: 0), "_cache"), "dispatchers keep their cache elsewhere now"
