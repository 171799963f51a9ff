"""Locks that compiled code can wait on. CPython's own are portable and need no GIL."""

import ctypes
import weakref
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types

from pomcp_agent.native.jit import primitive
from pomcp_agent.native.layout import I64

_I32 = ir.IntType(32)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    address = ctypes.cast(ctypes.pythonapi[f"PyThread_{name}_lock"], ctypes.c_void_p).value
    binding.add_symbol(f"pomcp_{name}", address)
    return ctypes.CFUNCTYPE(result, *arguments)(address or 0)


_allocate, _free = _function("allocate", ctypes.c_void_p), _function("free", None, ctypes.c_void_p)
_acquire = _function("acquire", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_release = _function("release", None, ctypes.c_void_p)


def _emit_acquire(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = ir.FunctionType(_I32, [I64, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "pomcp_acquire")
    return builder.icmp_signed(
        "!=", builder.call(function, [args[0], builder.zext(args[1], _I32)]), _I32(0)
    )


def _emit_release(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = ir.FunctionType(ir.VoidType(), [I64])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, "pomcp_release"), args)
    return context.get_dummy_value()


@primitive(types.boolean, _emit_acquire)
def acquire(lock: int, wait: bool) -> bool:
    """Returns whether it got the lock."""
    return bool(_acquire(lock, wait))


@primitive(types.none, _emit_release)
def release(lock: int) -> None:
    """Any thread may release a lock, so it also serves as a signal."""
    _release(lock)


def new_lock(owner: object, held: bool) -> int:
    """It is freed with its owner."""
    lock = int(_allocate())
    weakref.finalize(owner, _free, lock).atexit = False
    if held:
        acquire(lock, True)
    return lock
