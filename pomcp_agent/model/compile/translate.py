"""Turns a capture into things that numba can compile, and its parameters into a block of memory."""

import itertools
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

from pomcp_agent.model.compile.capture import (
    Capture,
    Foreign,
    Function,
    Owner,
    is_data,
    is_named_tuple_class,
    rebuild_tuple,
)
from pomcp_agent.native.jit import model_code
from pomcp_agent.native.layout import Group, Layout, layout_of
from pomcp_agent.native.named_tuples import Constructor
from pomcp_agent.native.numba_types import type_of
from pomcp_agent.native.struct import ArrayLink, StructLink, StructType, place

_SERIAL = itertools.count()


@dataclass(frozen=True)
class _Constant(Layout):
    """A member that is not data, such as a name or a function. It is compiled in."""

    translation: "Translation"
    value: Any

    @property
    def words(self) -> int:
        return 0

    def kind(self, writable: bool = False) -> Any:
        return type_of(self.translation.value(self.value))

    def write(self, address: int, value: Any) -> None:
        """There is nothing to store."""

    def emit_read(self, context: Any, builder: Any, address: Any, writable: bool = False) -> Any:
        return context.get_constant_generic(
            builder, self.kind(), self.translation.value(self.value)
        )


def _data_layout(value: Any) -> Layout:
    if isinstance(value, np.ndarray):
        return ArrayLink(value.dtype, value.ndim, writable=False)
    if isinstance(value, tuple):
        return Group(tuple(map(_data_layout, value)), type(rebuild_tuple(value, value)))
    return layout_of(value)


class Translation:
    """Functions are copied, so the user's own stay plain Python. Nothing is compiled until used."""

    def __init__(self, capture: Capture, bounds_check: bool) -> None:
        self.capture, self._bounds_check = capture, bounds_check
        self._translated: dict[Function | Owner, Any] = {}
        self._types: dict[Owner, StructType] = {}
        live = [owner for owner in capture.owners if owner.live]
        self._fields = {
            owner: {name: self._layout(value) for name, value in owner.members.items()}
            for owner in live
        }
        self._blocks = {
            owner: np.zeros(1 + sum(field.words for field in fields.values()), np.int64)
            for owner, fields in self._fields.items()
        }
        for owner in live:
            for name, (offset, layout) in place(self._fields[owner]).items():
                value = owner.members[name]
                if isinstance(layout, StructLink):
                    value = types.SimpleNamespace(address=self._blocks[value].ctypes.data)
                layout.write(self._blocks[owner].ctypes.data + offset, value)
        self.address: int = self._blocks[capture.root].ctypes.data

    def _layout(self, value: Any) -> Layout:
        if isinstance(value, Owner) and value.live:
            return StructLink(lambda: self.struct_type(value))
        return _data_layout(value) if is_data(value) else _Constant(self, value)

    def struct_type(self, owner: Owner) -> StructType:
        if owner not in self._types:
            name = f"{type(owner.source).__name__}_{self.capture.digest[:12]}_{next(_SERIAL)}"
            methods = {name: self.value(method) for name, method in owner.methods.items()}
            self._types[owner] = StructType(name, self._fields[owner], methods, frozen=True)
        return self._types[owner]

    def value(self, value: Any) -> Any:
        if isinstance(value, Function | Owner):
            if value not in self._translated:
                self._function(value) if isinstance(value, Function) else self._namespace(value)
            return self._translated[value]
        if isinstance(value, tuple):
            return rebuild_tuple(value, map(self.value, value))
        if is_named_tuple_class(value):
            return Constructor(value)
        return value.source if isinstance(value, Foreign) else value

    def _namespace(self, owner: Owner) -> None:
        module = self._translated[owner] = types.ModuleType(
            getattr(owner.source, "__name__", "object")
        )
        vars(module).update({name: self.value(value) for name, value in owner.members.items()})

    def _function(self, function: Function) -> None:
        source = function.source
        # A cached function imports the module that its globals name, and the user's may be gone.
        scope: dict[str, Any] = {"__name__": __name__, "__builtins__": __builtins__}
        cells = {name: types.CellType(None) for name in source.__code__.co_freevars}
        copy = types.FunctionType(
            source.__code__, scope, source.__name__, source.__defaults__, tuple(cells.values())
        )
        copy.__kwdefaults__ = source.__kwdefaults__
        # The linker goes by name: two versions of one helper must not share theirs.
        copy.__qualname__ = f"{source.__name__}_{self.capture.digest[:12]}"
        self._translated[function] = model_code(copy, self._bounds_check)
        for name, value in function.uses.items():
            if name in cells:
                cells[name].cell_contents = self.value(value)
            else:
                scope[name] = self.value(value)
