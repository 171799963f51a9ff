"""The ways in which this package compiles a function."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding
from numba.core import types
from numba.extending import lower_builtin, register_jitable, type_callable

from pomcp_agent.errors import PomcpError
from pomcp_agent.native import cache
from pomcp_agent.native.fragment import FragmentCompiler

# In compiled code, these widen a number or keep a constant from being compiled in as a literal.
as_int = cast(Callable[[Any], int], np.int64)
as_bool = cast(Callable[[Any], bool], np.bool_)

# Without the runtime, allocation is a compile error and no reference is ever counted.
_KERNEL: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def require_jit(*ignored: Any) -> None:
    if numba.config.DISABLE_JIT:
        raise PomcpError(
            "NUMBA_DISABLE_JIT is set, but the planner's own kernels run only when compiled. "
            "Unset it. To debug a model as plain Python, pass compile=False (--no-compile)"
        )


def processor_name() -> str:
    return str(binding.get_host_cpu_name())


def _cached_kernel[Function: Callable[..., Any]](
    function: Function, key: Callable[[], str]
) -> Function:
    if numba.config.DISABLE_JIT:
        return cast(Function, require_jit)
    dispatcher = numba.njit(nogil=True, **_KERNEL)(function)
    cache.attach(dispatcher, key)
    return cast(Function, dispatcher)


def _identity(part: Any) -> Any:
    if isinstance(part, tuple):
        return [_identity(item) for item in part]
    if callable(part):
        return part.__module__, part.__qualname__, cache.source_digest(part.__module__)
    return part


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    return _cached_kernel(function, lambda: repr(_identity(function)))


def composed_kernel[Function: Callable[..., Any]](
    function: Function, parts: tuple[Any, ...]
) -> Function:
    """A kernel that closes over `parts`: numbers and module-level functions, in nested tuples."""
    key = repr(_identity((function, parts)))
    # The linker goes by name, so two compositions must not share theirs.
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    return _cached_kernel(function, lambda: key)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": FragmentCompiler}
    return cast(Function, numba.njit(**options, **_KERNEL)(function))


def vectorised[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inline`, but sums may be reordered so that loops use the vector unit."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": FragmentCompiler}
    return cast(Function, numba.njit(fastmath=True, **options, **_KERNEL)(function))


def shared[Function: Callable[..., Any]](function: Function) -> Function:
    """Leave a function plain, for models and for Python, and let kernels call it too."""
    return cast(Function, register_jitable(forceinline=True, **_KERNEL)(function))


def model_code[Function: Callable[..., Any]](
    function: Function, bounds_check: bool = True
) -> Function:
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


def primitive[Function: Callable[..., Any]](
    result: Any, emit: Callable[..., Any]
) -> Callable[[Function], Function]:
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


def load(function: Any, *arguments: Any) -> None:
    """Get a kernel ready for arguments like these, without running it."""
    if (signature := tuple(map(numba.typeof, arguments))) not in function.overloads:
        function.compile(signature)
