"""Calls through a function pointer, from compiled code."""

import ctypes
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from pomcp_agent.native.jit import primitive


def _emit_native_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    convention, kinds = context.call_conv, [signature.args[1]]
    callee = builder.inttoptr(args[0], convention.get_function_type(types.none, kinds).as_pointer())
    status, _ = convention.call_function(builder, callee, types.none, kinds, [args[1]])
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return context.get_dummy_value()


def _emit_python_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.call(builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), []).as_pointer()), [])
    return context.get_dummy_value()


@primitive(types.none, _emit_native_call)
def call_native(entry: int, frame: Any) -> None:
    """With numba's own calling convention, so that an exception travels up to the caller."""
    raise TypeError("only compiled code can use numba's calling convention")


@primitive(types.none, _emit_python_call)
def call_python(entry: int) -> None:
    ctypes.CFUNCTYPE(None)(entry)()
