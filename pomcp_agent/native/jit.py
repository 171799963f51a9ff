"""The ways in which this package compiles a function."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import types
from numba.extending import lower_builtin, register_jitable, type_callable

from pomcp_agent.native.cache import CodeCache, source_digest
from pomcp_agent.native.fragment import FragmentCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# In compiled code, these widen a number or keep a constant from being compiled in as a literal.
as_int = cast(Callable[[Any], int], np.int64)
as_bool = cast(Callable[[Any], bool], np.bool_)

# Without the runtime, allocation is a compile error and no reference is ever counted.
_KERNEL: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    dispatcher = numba.njit(nogil=True, **_KERNEL)(function)
    module = function.__module__
    dispatcher._cache = CodeCache(lambda: f"{module}.{function.__name__} {source_digest(module)}")
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": FragmentCompiler}
    return cast(Function, numba.njit(**options, **_KERNEL)(function))


def vectorised(function: Function) -> Function:
    """Like `inline`, but sums may be reordered so that loops use the vector unit."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": FragmentCompiler}
    return cast(Function, numba.njit(fastmath=True, **options, **_KERNEL)(function))


def shared(function: Function) -> Function:
    """Leave a function plain, for models and for Python, and let kernels call it too."""
    return cast(Function, register_jitable(forceinline=True, **_KERNEL)(function))


def model_code(function: Function, bounds_check: bool = True) -> Function:
    """Compile part of a model. It may allocate, and it raises where Python would."""
    options: dict[str, Any] = {
        "_nrt": True,
        "error_model": "python",
        "boundscheck": bounds_check,
        "forceinline": True,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    return cast(Function, numba.njit(**options)(function))


def primitive(result: Any, emit: Callable[..., Any]) -> Callable[[Function], Function]:
    """Let compiled code call a Python function, as the LLVM instructions that `emit` writes."""

    def register(function: Function) -> Function:
        typer = functools.wraps(function)(lambda *arguments: result)
        type_callable(function)(lambda context: typer)
        lower_builtin(function, *[types.Any] * function.__code__.co_argcount)(emit)
        return function

    return register


def entry_of(function: Any, frame_class: Any) -> int:
    """The address at which other kernels can call a kernel that takes one struct."""
    function.compile(signature := (frame_class._numba_type_,))
    result = function.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
