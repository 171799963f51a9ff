"""Everything that an object's methods can reach, found from their bytecode, and its hash.

The compiler is shown only what is captured here, so whatever changes the machine code changes the
hash. Numbers and arrays held by the object stay out of it: they are read at run time.
"""

import dataclasses
import dis
import enum
import hashlib
import inspect
import itertools
import sys
import types
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pomcp_agent.errors import ModelError
from pomcp_agent.native.numba_types import undecorated
from pomcp_agent.native.struct import Plain

# Code from these is numba's to compile, and their versions are in every cache key.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "scipy"}
_MISSING = object()


@dataclass(eq=False)
class Function:
    """A plain function and the globals and closure variables that it names."""

    source: types.FunctionType
    uses: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Owner:
    """An object, module or class, and those of its members that some captured code names."""

    source: Any
    live: bool  # an object whose numbers and arrays are read at run time
    members: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, Function] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    examined: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Foreign:
    """A value whose content cannot be hashed, such as a ctypes function."""

    source: Any


def is_data(value: Any) -> bool:
    """Whether a value is numbers and numeric arrays, possibly in tuples."""
    if isinstance(value, tuple):
        return all(map(is_data, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    if isinstance(value, int):
        return -(1 << 63) <= value < 1 << 64 and not isinstance(value, enum.Enum)
    return isinstance(value, float)


def is_named_tuple_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")


def rebuild_tuple(original: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    return type(original)(*items) if hasattr(original, "_fields") else tuple(items)


def _library_name(value: Any) -> str | None:
    if isinstance(value, types.ModuleType):
        module, name = value.__name__, ""
    elif isinstance(value, np.ufunc | type) or inspect.isroutine(value):
        module, name = getattr(value, "__module__", None) or "numpy", value.__name__
    else:
        return None
    # A user's own `types.py` or `code.py` shares a name with the standard library but not a folder.
    origin = getattr(sys.modules.get(module), "__file__", None)
    root = module.partition(".")[0]
    if root in sys.stdlib_module_names and origin and not origin.startswith(sys.base_prefix):
        return None
    return f"{module}.{name}" if root in _LIBRARIES else None


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _uses_global_generator(value: Any, next_name: Any) -> bool:
    if value is np:
        return bool(next_name == "random")
    owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
    name = value.__name__ if isinstance(value, types.ModuleType) else type(owner).__module__
    return name == "random" or name.startswith("numpy.random")


class Capture:
    def __init__(self, subject: Any, methods: Iterable[str], nested: tuple[type, ...]) -> None:
        """`nested` gives the classes, besides dataclasses, whose instances may be parameters."""
        self._nested = (*nested, types.SimpleNamespace, Plain)
        self._names = set(methods)
        self._found: dict[tuple[int, bool], Function | Owner] = {}
        self.root = self._owner(subject, live=True)
        while pending := [owner for owner in self.owners if self._names - owner.examined]:
            for owner in pending:
                self._examine(owner)
        self._order = {id(node): index for index, node in enumerate(self._found.values())}
        described = repr([self._describe_node(node) for node in self._found.values()])
        self.digest = hashlib.sha256(described.encode()).hexdigest()

    def data_digest(self) -> str:
        """A hash of the numbers and arrays that the code reads at run time."""
        held = [self._describe(tuple(owner.members.values()), False) for owner in self.owners]
        return hashlib.sha256(repr(held).encode()).hexdigest()

    @property
    def owners(self) -> list[Owner]:
        return [node for node in self._found.values() if isinstance(node, Owner)]

    @property
    def functions(self) -> list[Function]:
        return [node for node in self._found.values() if isinstance(node, Function)]

    def _owner(self, source: Any, live: bool) -> Owner:
        owner = self._found.setdefault((id(source), live), Owner(source, live))
        assert isinstance(owner, Owner)
        return owner

    def _examine(self, owner: Owner) -> None:
        for name in sorted(self._names - owner.examined):
            owner.examined.add(name)
            if (
                name.startswith("__")
                or inspect.getattr_static(owner.source, name, _MISSING) is _MISSING
            ):
                continue
            value = getattr(owner.source, name)
            if owner.live and inspect.ismethod(value) and value.__self__ is owner.source:
                owner.methods[name] = self._function(undecorated(value.__func__))
                continue
            value = self._visit(value, owner.live)
            if isinstance(value, Foreign) and not callable(value.source):
                owner.refused[name] = type(value.source).__name__
            else:
                owner.members[name] = value

    def _function(self, source: Any) -> Function:
        if known := self._found.get((id(source), False)):
            assert isinstance(known, Function)
            return known
        function = self._found[id(source), False] = Function(source)
        cells = zip(source.__code__.co_freevars, source.__closure__ or (), strict=True)
        reached = {name: cell.cell_contents for name, cell in cells if name != "__class__"}
        for code in _codes(source.__code__):
            self._names.update(code.co_names)
            for step, following in itertools.pairwise(dis.get_instructions(code)):
                if step.opname == "LOAD_GLOBAL" and step.argval in source.__globals__:
                    reached[step.argval] = source.__globals__[step.argval]
                named = step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval in reached
                if named and _uses_global_generator(reached[step.argval], following.argval):
                    raise ModelError(
                        f"{code.co_filename}:{step.positions and step.positions.lineno}: "
                        f"{source.__qualname__} draws from a global random generator, so a seed "
                        "would not repeat a run; draw from its `rng` argument"
                    )
        function.uses = {name: self._visit(value, False) for name, value in reached.items()}
        return function

    def _visit(self, value: Any, live: bool) -> Any:
        value = undecorated(value)
        if isinstance(value, list | range) and is_data(flat := tuple(value)) and flat:
            value = flat if isinstance(flat[0], tuple | np.ndarray) else np.array(flat)
        elif isinstance(value, set | frozenset):
            value = tuple(sorted(value, key=repr))
        elif isinstance(value, list):
            value = tuple(value)
        if isinstance(value, tuple):
            return rebuild_tuple(value, [self._visit(item, live) for item in value])
        if isinstance(value, np.ndarray) and is_data(value):
            return np.ascontiguousarray(value) if value.ndim else value[()]
        plain = str | bytes | complex | enum.Enum | enum.EnumMeta | np.dtype | None
        if is_data(value) or isinstance(value, plain) or is_named_tuple_class(value):
            return value
        if _library_name(value):
            return value
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.ModuleType | type):
            return self._owner(value, False)
        if dataclasses.is_dataclass(value) or isinstance(value, self._nested):
            return self._owner(value, live)
        return Foreign(value)

    def _describe_node(self, node: Function | Owner) -> Any:
        if isinstance(node, Owner):
            members = {name: self._describe(v, node.live) for name, v in node.members.items()}
            return members, {name: self._describe(f, False) for name, f in node.methods.items()}
        codes = [
            (
                code.co_code,
                code.co_exceptiontable,
                code.co_argcount,
                code.co_names + code.co_varnames + code.co_freevars,
                [None if isinstance(c, types.CodeType) else repr(c) for c in code.co_consts],
            )
            for code in _codes(node.source.__code__)
        ]
        defaults = (*(node.source.__defaults__ or ()), *(node.source.__kwdefaults__ or {}).values())
        uses = {name: self._describe(value, False) for name, value in node.uses.items()}
        return codes, self._describe(defaults, False), uses

    def _describe(self, value: Any, live: bool) -> Any:
        if isinstance(value, Function | Owner):
            return f"#{self._order[id(value)]}"
        if isinstance(value, Foreign):
            return uuid.uuid4().hex  # never found in the cache, so never stale
        if isinstance(value, tuple):
            return getattr(value, "_fields", ()), [self._describe(item, live) for item in value]
        if is_data(value):
            array = np.asarray(value)
            content = None if live else (array.shape, hashlib.sha256(array.tobytes()).hexdigest())
            return str(array.dtype), array.ndim, content
        if is_named_tuple_class(value):
            return repr(
                (value._fields, value._field_defaults, getattr(value, "__annotations__", {}))
            )
        if isinstance(value, enum.EnumMeta):
            return repr(dict(value.__members__))
        return _library_name(value) or repr(value)
