"""What the compilation of a model asks of numba's type system."""

from typing import Any, NamedTuple

import numba
from numba.core import errors, types
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload

from pomcp_agent.native.layout import Layout

INTEGER, REAL = types.int64, types.float64
CompilerWarning = errors.NumbaWarning
type_of = numba.typeof


class Access(NamedTuple):
    """How serving code reaches a value at an address. `borrow` gives a private, writable copy."""

    read: Any
    borrow: Any
    write: Any


@overload(float, strict=False)
def _float_of_a_truth_value(value: Any) -> Any:
    """Models write `float(hit)` for a reward, which numba alone refuses."""
    return (lambda value: 1.0 if value else 0.0) if isinstance(value, types.Boolean) else None


def is_number(kind: Any) -> bool:
    return isinstance(kind, types.Number | types.Boolean | types.IntEnumMember)


def is_tuple(kind: Any) -> bool:
    return isinstance(kind, types.BaseTuple)


def undecorated(value: Any) -> Any:
    """The Python function behind one that the user compiled, or else the value itself."""
    return value.py_func if isinstance(value, Dispatcher) else value


def result_type(owner: Any, method: str, arguments: tuple[Any, ...]) -> Any:
    context = cpu_target.typing_context
    context.refresh()
    return context.resolve_getattr(owner, method).get_call_type(context, arguments, {}).return_type


def compiled_access(layout: Layout) -> Access:
    def reader(writable: bool) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return layout.emit_read(context, builder, args[0], writable)

        return intrinsic(lambda typing, address: (layout.kind(writable)(address), emit))

    def emit_write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        layout.emit_write(context, builder, args[0], args[1], signature.args[1])
        return context.get_dummy_value()

    write = intrinsic(lambda typing, address, value: (types.none(address, value), emit_write))
    return Access(reader(False), reader(True), write)
