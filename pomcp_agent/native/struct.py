"""Objects that Python and compiled code share, passed as one address.

Handing numba a tuple of arrays costs microseconds a call and a reference count at every use.
A struct costs neither, and its scalar fields can change in place.
"""

from __future__ import annotations

import ctypes
import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numba
import numpy as np
from numba.core import errors, imputils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numpy.typing import NDArray

from pomcp_agent.native.layout import I64, WORD, Layout, Scalar, make_array, pointer

Words = NDArray[np.int64]
Indices = NDArray[np.int32]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Flags = NDArray[np.uint8]
_DTYPES = {Words: "i8", Indices: "i4", Floats: "f8", Singles: "f4", Flags: "u1"}


class StructType(types.Type):
    """The numba type of a struct: each field's byte offset and layout, and compiled methods."""

    def __init__(
        self, name: str, fields: Mapping[str, Layout], methods: Mapping[str, Any], frozen: bool
    ) -> None:
        self.fields, self.methods, self.frozen = place(fields), methods, frozen
        super().__init__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _declared_type, (self.name,)


def place(fields: Mapping[str, Layout]) -> dict[str, tuple[int, Layout]]:
    placed, offset = {}, 0
    for name, layout in fields.items():
        placed[name] = offset, layout
        offset += WORD * layout.words
    return placed


class MethodType(types.Callable):
    """A compiled method bound to a struct."""

    def __init__(self, owner: StructType, name: str) -> None:
        self.owner, self.function = owner, types.Dispatcher(owner.methods[name])
        super().__init__(f"{owner.name}.{name}")

    def get_call_type(self, context: Any, args: Any, keywords: Any) -> Any:
        arguments = (self.owner, *map(types.unliteral, args))
        keywords = {name: types.unliteral(kind) for name, kind in dict(keywords).items()}
        return self.function.get_call_type(context, arguments, keywords).as_method()

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, signature: Any) -> Any:
        return self.function.get_impl_key(signature)


@register_model(StructType)
@register_model(MethodType)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, I64)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:
        if name in owner.fields:
            return owner.fields[name][1].kind()
        return MethodType(owner, name) if name in owner.methods else None


@imputils.lower_getattr_generic(StructType)
def _get(context: Any, builder: Any, owner: StructType, address: Any, name: str) -> Any:
    if name in owner.methods:
        return address
    offset, layout = owner.fields[name]
    return layout.emit_read(context, builder, builder.add(address, I64(offset)))


@imputils.lower_setattr_generic(StructType)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    owner, kind = signature.args
    if owner.frozen:
        raise errors.TypingError(f"cannot assign to self.{name}; what changes belongs in the state")
    offset, layout = owner.fields[name]
    layout.emit_write(context, builder, builder.add(args[0], I64(offset)), args[1], kind)


@unbox(StructType)
def _unbox(kind: Any, struct: Any, unboxer: Any) -> Any:
    boxed = unboxer.pyapi.object_getattr_string(struct, "address")
    address = unboxer.pyapi.long_as_longlong(boxed)
    unboxer.pyapi.decref(boxed)
    return NativeValue(address)


def _emit_fixed_word(builder: Any, address: Any, word: int = 0) -> Any:
    """Load a word that compiled code never changes, so that LLVM may hoist it out of loops."""
    value = builder.load(pointer(builder, address, I64, word))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@dataclass(frozen=True)
class ArrayLink(Layout):
    """The address and shape of a C-ordered array that Python keeps alive."""

    dtype: np.dtype[Any]
    ndim: int = 1
    writable: bool = True

    @property
    def words(self) -> int:
        return 1 + self.ndim

    def kind(self, writable: bool = False) -> Any:
        return types.Array(numba.from_dtype(self.dtype), self.ndim, "C", readonly=not self.writable)

    def write(self, address: int, value: Any) -> None:
        if (value.dtype, value.ndim, value.flags.c_contiguous) != (self.dtype, self.ndim, True):
            raise TypeError(f"expected a C-ordered {self.ndim}-d array of {self.dtype}")
        (ctypes.c_int64 * self.words).from_address(address)[:] = [value.ctypes.data, *value.shape]

    def emit_read(self, context: Any, builder: Any, address: Any, writable: bool = False) -> Any:
        data, *shape = (_emit_fixed_word(builder, address, word) for word in range(self.words))
        return make_array(context, builder, self.kind(), data, shape)


@dataclass(frozen=True)
class StructLink(Layout):
    """The address of another struct."""

    target: Callable[[], StructType]

    def kind(self, writable: bool = False) -> Any:
        return self.target()

    def write(self, address: int, value: Any) -> None:
        ctypes.c_int64.from_address(address).value = value.address

    def emit_read(self, context: Any, builder: Any, address: Any, writable: bool = False) -> Any:
        return _emit_fixed_word(builder, address)


_DECLARED: dict[str, StructType] = {}


def _declared_type(name: str) -> StructType:
    return _DECLARED[name]


def _field_layout(annotation: Any) -> Layout:
    if annotation in (int, float, bool):
        return Scalar({int: "int64", float: "float64", bool: "bool"}[annotation])
    if typing.get_origin(annotation) is typing.Annotated:
        return ArrayLink(annotation.__metadata__[0])
    if annotation in _DTYPES:
        return ArrayLink(np.dtype(_DTYPES[annotation]))
    return StructLink(lambda: annotation._numba_type_)


def _field_property(name: str, offset: int, layout: Layout) -> property:
    word = offset // WORD
    if layout == Scalar("float64"):
        return property(lambda s: s._floats[word], lambda s, v: s._floats.__setitem__(word, v))
    if isinstance(layout, Scalar):
        return property(lambda s: s._ints[word], lambda s, v: s._ints.__setitem__(word, v))

    def link(struct: Struct, value: Any) -> None:
        layout.write(struct.address + offset, value)
        struct._linked[name] = value

    return property(lambda struct: struct._linked[name], link)


class Struct:
    """A subclass declares its fields by annotation. Scalars start at zero.

    A field is an `int`, `float`, `bool`, another struct, or a one-dimensional array: one of this
    module's aliases, or `Annotated[NDArray[Any], dtype]`. Only Python may replace the last two.
    """

    _numba_type_: ClassVar[StructType]
    _size: ClassVar[int]
    compiled_methods: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        hints = typing.get_type_hints(cls, include_extras=True)
        fields = {name: _field_layout(hints[name]) for name in inspect.get_annotations(cls)}
        cls.compiled_methods = {}
        cls._size = sum(layout.words for layout in fields.values())
        cls._numba_type_ = StructType(f"pomcp.{cls.__name__}", fields, cls.compiled_methods, False)
        _DECLARED[cls._numba_type_.name] = cls._numba_type_
        for name, (offset, layout) in cls._numba_type_.fields.items():
            setattr(cls, name, _field_property(name, offset, layout))

    def __init__(self, **fields: Any) -> None:
        block = np.zeros(self._size, np.int64)
        self.address: int = block.ctypes.data
        self._ints, self._floats = block.data, block.view(np.float64).data
        self._linked: dict[str, Any] = {}
        for name, value in fields.items():
            getattr(type(self), name).fset(self, value)

    def __reduce__(self) -> Any:
        raise TypeError("agents and simulators hold raw addresses and cannot be copied or pickled")


class Plain(Struct):
    """A struct that never changes, so that a model may hold one, and be copied or pickled."""

    def __reduce__(self) -> Any:
        return type(self), (), {name: getattr(self, name) for name in self._numba_type_.fields}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        Struct.__init__(self, **fields)


def address_as(kind: StructType) -> Any:
    """A function with which compiled code takes an address for a struct of this type."""
    return intrinsic(lambda typing, address: (kind(address), lambda c, b, s, args: args[0]))


def struct_at(struct: type[Struct]) -> Any:
    return address_as(struct._numba_type_)


def allocate(length: int, dtype: Any) -> NDArray[Any]:
    """A zeroed array whose pages are already mapped, so that no tick pays for a page fault."""
    array = np.empty(length, dtype)
    array.view(np.uint8).fill(0)
    return array


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy that starts on a cache line, so that no vector load straddles two."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype)
    copy[:] = array
    return copy
