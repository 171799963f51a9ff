"""How a value lies in memory as 8-byte words, for Python and for compiled code alike.

Kernels move states, observations and guide memories as opaque words. Only the model's own compiled
code and the Python interface know their layout.
"""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.np.numpy_support import as_dtype

WORD = 8
I64 = ir.IntType(64)

# The dtype of each number or array in a value, nested as the value is.
Dtypes = str | tuple["Dtypes", ...]


class LayoutError(TypeError):
    """A value does not have the form that its layout gives it."""


def pointer(builder: Any, address: Any, pointee: Any, word: int = 0) -> Any:
    base = builder.inttoptr(address, I64.as_pointer())
    return builder.bitcast(builder.gep(base, [I64(word)]), pointee.as_pointer())


def make_array(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    """A C-ordered array over memory that something else owns."""
    array = context.make_array(kind)(context, builder)
    element = context.get_data_type(kind.dtype)
    size = I64(context.get_abi_sizeof(element))
    strides = [size]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = pointer(builder, address, element)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
    )
    return array._getvalue()


def _scalar_dtype(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biuf":
        raise LayoutError(f"{dtype} is not a real number type")
    if dtype == np.uint64:
        return "uint64"
    return {"b": "bool", "f": "float64"}.get(dtype.kind, "int64")


def dtypes_of(kind: Any) -> Dtypes:
    """The dtypes within a numba type."""
    kind = types.unliteral(kind)
    if isinstance(kind, types.BaseTuple):
        return tuple(dtypes_of(item) for item in kind)
    if isinstance(kind, types.Array):
        return str(as_dtype(kind.dtype))
    if isinstance(kind, types.Number | types.Boolean | types.IntEnumMember):
        return _scalar_dtype(as_dtype(kind))
    raise LayoutError(f"{kind} is not a number, a tuple or an array")


class Layout:
    """The base of all layouts. The `emit_` methods write LLVM instructions."""

    @property
    def words(self) -> int:
        return 1

    @property
    def dtypes(self) -> Dtypes:
        raise NotImplementedError

    @property
    def discrete(self) -> bool:
        return "float" not in str(self.dtypes)

    def kind(self, writable: bool = False) -> Any:
        """The numba type. Arrays are read-only unless they are a private copy."""
        raise NotImplementedError

    def widen(self, dtypes: Dtypes) -> Layout:
        """The same form, able to hold `dtypes` too."""
        raise NotImplementedError

    def read(self, address: int) -> Any:
        raise NotImplementedError

    def write(self, address: int, value: Any) -> None:
        raise NotImplementedError

    def columns(self, rows: Any) -> Any:
        """Many values, one a row of words, as one value whose parts have a leading axis."""
        raise NotImplementedError

    def emit_read(self, context: Any, builder: Any, address: Any, writable: bool = False) -> Any:
        raise NotImplementedError

    def emit_write(self, context: Any, builder: Any, address: Any, value: Any, kind: Any) -> None:
        raise NotImplementedError


_CTYPES: dict[str, Any] = {
    "bool": ctypes.c_int64,
    "int64": ctypes.c_int64,
    "uint64": ctypes.c_uint64,
    "float64": ctypes.c_double,
}


@dataclass(frozen=True)
class Scalar(Layout):
    dtype: str

    @property
    def dtypes(self) -> Dtypes:
        return self.dtype

    def kind(self, writable: bool = False) -> Any:
        return numba.from_dtype(np.dtype(self.dtype))

    def widen(self, dtypes: Dtypes) -> Layout:
        if not isinstance(dtypes, str):
            raise LayoutError("a tuple takes the place of a number")
        if {self.dtype, dtypes} == {"int64", "uint64"}:
            return Scalar("uint64")  # NumPy would choose float64 and lose bits
        return Scalar(_scalar_dtype(np.result_type(self.dtype, dtypes)))

    def read(self, address: int) -> Any:
        value = _CTYPES[self.dtype].from_address(address).value
        return bool(value) if self.dtype == "bool" else value

    def write(self, address: int, value: Any) -> None:
        if not isinstance(value, int | float | np.number | np.bool_):
            raise LayoutError(f"expected a number, found {value!r}")
        if self.dtype != "float64":
            if not float(value).is_integer() or (self.dtype == "bool" and value not in (0, 1)):
                raise LayoutError(f"expected {self.dtype}, found {value!r}")
            value = int(value)
        _CTYPES[self.dtype].from_address(address).value = value

    def columns(self, rows: Any) -> Any:
        return rows[:, 0] != 0 if self.dtype == "bool" else rows[:, 0].view(self.dtype)

    def _stored(self) -> Any:
        return types.int64 if self.dtype == "bool" else self.kind()

    def emit_read(self, context: Any, builder: Any, address: Any, writable: bool = False) -> Any:
        value = builder.load(pointer(builder, address, context.get_value_type(self._stored())))
        return context.cast(builder, value, self._stored(), self.kind())

    def emit_write(self, context: Any, builder: Any, address: Any, value: Any, kind: Any) -> None:
        if isinstance(kind, types.IntEnumMember):
            kind = kind.dtype
        value = context.cast(builder, value, kind, self._stored())
        builder.store(value, pointer(builder, address, value.type))


@dataclass(frozen=True)
class FixedArray(Layout):
    """An array of a fixed shape, held in place."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def _bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def words(self) -> int:
        return -(-self._bytes // WORD)

    @property
    def dtypes(self) -> Dtypes:
        return self.dtype

    def kind(self, writable: bool = False) -> Any:
        element = numba.from_dtype(np.dtype(self.dtype))
        return types.Array(element, len(self.shape), "C", readonly=not writable)

    def widen(self, dtypes: Dtypes) -> Layout:
        if not isinstance(dtypes, str):
            raise LayoutError("a tuple takes the place of an array")
        return FixedArray(str(np.result_type(self.dtype, dtypes)), self.shape)

    def _view(self, address: int) -> Any:
        memory = (ctypes.c_char * self._bytes).from_address(address)
        return np.ndarray(self.shape, self.dtype, memory)

    def read(self, address: int) -> Any:
        return self._view(address).copy()

    def columns(self, rows: Any) -> Any:
        held = np.ascontiguousarray(rows[:, : self.words]).view(np.uint8)[:, : self._bytes]
        return held.copy().view(self.dtype).reshape(len(rows), *self.shape)

    def write(self, address: int, value: Any) -> None:
        array = np.asarray(value)
        if array.shape != self.shape or array.dtype.kind not in "biuf":
            raise LayoutError(f"expected an array of shape {self.shape}, found {value!r}")
        if self.discrete and not np.array_equal(array, array.astype(self.dtype)):
            raise LayoutError(f"expected an array of {self.dtype}, found {value!r}")
        self._view(address)[...] = array

    def emit_read(self, context: Any, builder: Any, address: Any, writable: bool = False) -> Any:
        if writable:
            copy = cgutils.alloca_once(builder, ir.ArrayType(I64, self.words))
            cgutils.raw_memcpy(builder, copy, pointer(builder, address, I64), I64(self.words), WORD)
            address = builder.ptrtoint(copy, I64)
        shape = [I64(length) for length in self.shape]
        return make_array(context, builder, self.kind(writable), address, shape)

    def emit_write(self, context: Any, builder: Any, address: Any, value: Any, kind: Any) -> None:
        if not isinstance(kind, types.Array) or kind.ndim != len(self.shape):
            raise LayoutError(f"expected an array of shape {self.shape}, found {kind}")
        source = context.make_array(kind)(context, builder, value)
        lengths = cgutils.unpack_tuple(builder, source.shape)
        for found, length in zip(lengths, self.shape, strict=True):
            with cgutils.if_unlikely(builder, builder.icmp_signed("!=", found, I64(length))):
                message = f"it returned an array whose shape is not {self.shape}"
                context.call_conv.return_user_exc(builder, ValueError, (message,))
        own = self.kind(True)
        if kind.layout == "C" and kind.dtype == own.dtype:
            start = pointer(builder, address, I64)
            cgutils.raw_memmove(builder, start, source.data, I64(self._bytes), 1)
            return
        target = context.make_array(own)(
            context, builder, self.emit_read(context, builder, address)
        )
        with cgutils.loop_nest(builder, lengths, I64) as index:
            found = cgutils.get_item_pointer(context, builder, kind, source, index)
            item = context.unpack_value(builder, kind.dtype, found)
            slot = cgutils.get_item_pointer(context, builder, own, target, index)
            item = context.cast(builder, item, kind.dtype, own.dtype)
            context.pack_value(builder, own.dtype, item, slot)


@dataclass(frozen=True)
class Group(Layout):
    """A tuple or NamedTuple, item after item."""

    items: tuple[Layout, ...]
    container: Any = tuple

    def __repr__(self) -> str:
        fields = getattr(self.container, "_fields", "")
        return f"{self.container.__name__}{fields}{self.items}"

    @property
    def words(self) -> int:
        return sum(item.words for item in self.items)

    @property
    def dtypes(self) -> Dtypes:
        return tuple(item.dtypes for item in self.items)

    def placed(self) -> list[tuple[int, Layout]]:
        placed, offset = [], 0
        for item in self.items:
            placed.append((offset, item))
            offset += WORD * item.words
        return placed

    def kind(self, writable: bool = False) -> Any:
        kinds = [item.kind(writable) for item in self.items]
        return types.BaseTuple.from_types(kinds, self.container)

    def widen(self, dtypes: Dtypes) -> Layout:
        if isinstance(dtypes, str) or len(dtypes) != len(self.items):
            raise LayoutError(f"expected a tuple of {len(self.items)} items every time")
        pairs = zip(self.items, dtypes, strict=True)
        return Group(tuple(item.widen(dtype) for item, dtype in pairs), self.container)

    def read(self, address: int) -> Any:
        return self.gather([item.read(address + offset) for offset, item in self.placed()])

    def columns(self, rows: Any) -> Any:
        return self.gather([item.columns(rows[:, at // WORD :]) for at, item in self.placed()])

    def gather(self, values: list[Any]) -> Any:
        return tuple(values) if self.container is tuple else self.container(*values)

    def write(self, address: int, value: Any) -> None:
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(self.items):
            raise LayoutError(f"expected a tuple of {len(self.items)} items, found {value!r}")
        for (offset, item), part in zip(self.placed(), value, strict=True):
            item.write(address + offset, part)

    def emit_read(self, context: Any, builder: Any, address: Any, writable: bool = False) -> Any:
        values = [
            item.emit_read(context, builder, builder.add(address, I64(offset)), writable)
            for offset, item in self.placed()
        ]
        return context.make_tuple(builder, self.kind(writable), values)

    def emit_write(self, context: Any, builder: Any, address: Any, value: Any, kind: Any) -> None:
        for index, (offset, item) in enumerate(self.placed()):
            part = builder.extract_value(value, index)
            item.emit_write(context, builder, builder.add(address, I64(offset)), part, kind[index])


def layout_of(value: Any) -> Layout:
    """The layout of a number, a fixed-size array, or a tuple or NamedTuple of these."""
    if isinstance(value, tuple):
        container = type(value) if hasattr(value, "_fields") else tuple
        return Group(tuple(layout_of(item) for item in value), container)
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biuf":
        return FixedArray(str(value.dtype), value.shape)
    if isinstance(value, int | float | np.number | np.bool_):
        return Scalar(_scalar_dtype(np.asarray(value).dtype))
    raise LayoutError(
        f"{value!r} is a {type(value).__name__}; use a number, a NumPy array, "
        "or a tuple or NamedTuple of these"
    )
