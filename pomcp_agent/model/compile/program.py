"""A user's object behind one function pointer, compiled or interpreted.

A kernel fills in a frame (a struct) and calls `invoke`. The function that serves the frame is
written once and either compiled with the object's methods inlined or called back as plain Python.
Compiled, it keeps numba's own calling convention, so an exception travels up through the kernel.
"""

import ctypes
import hashlib
import warnings
from collections.abc import Callable
from typing import Any

from pomcp_agent.errors import PomcpError
from pomcp_agent.model.compile.capture import Capture
from pomcp_agent.model.compile.diagnosis import blame, compile_error
from pomcp_agent.model.compile.translate import Translation
from pomcp_agent.native import cache, numba_types
from pomcp_agent.native.calls import call_native, call_python
from pomcp_agent.native.jit import entry_of, inline, model_code, require_jit
from pomcp_agent.native.layout import Layout
from pomcp_agent.native.numba_types import Access
from pomcp_agent.native.struct import address_as

Forms = tuple[Layout, ...]
_LOADED: dict[str, Any] = {}


@inline
def invoke(frame: Any) -> None:
    """Serve a frame. Besides its own, it has the fields entry, subject, interpreted and pending."""
    if frame.interpreted:
        frame.pending = True
        call_python(frame.entry)
        if frame.pending:
            raise RuntimeError("the callback did not finish")
    else:
        call_native(frame.entry, frame)


class Interpreted:
    """Runs the object as the plain Python that it is."""

    def __init__(self, subject: Any) -> None:
        self.subject = lambda address: subject

    def function(self, function: Any) -> Any:
        return function

    def access(self, layout: Layout) -> Access:
        return Access(layout.read, layout.read, layout.write)


def _checks_bounds(subject: Any, methods: tuple[str, ...]) -> bool:
    """A class that opts out vouches for its own methods, and not for a subclass's."""
    for owner in (subject, *type(subject).__mro__):
        members = getattr(owner, "__dict__", {})
        if "bounds_check" in members:
            return bool(subject.bounds_check)
        if any(callable(members.get(method)) for method in methods):
            break
    return True


class Compiled:
    """Compiles the object, or finds it in the cache."""

    def __init__(self, subject: Any, methods: tuple[str, ...], nested: tuple[type, ...]) -> None:
        require_jit()
        self._name = type(subject).__name__
        with blame(f"a property of {self._name}"):
            self.capture = Capture(subject, methods, nested)
        self._bounds_check = _checks_bounds(subject, methods)
        self.translation = Translation(self.capture, self._bounds_check)
        self.method = ""  # the one being compiled, for errors
        self.key = ""

    def identify(self, module: str, details: object) -> None:
        """Complete the cache key with the serving module and whatever else shapes its code."""
        parts = (self.capture.digest, self._bounds_check, cache.source_digest(module), details)
        self.key = hashlib.sha256(repr(parts).encode()).hexdigest()

    def result_type(self, method: str, *arguments: Any) -> Any:
        self.method = method
        owner = self.translation.struct_type(self.capture.root)
        return numba_types.result_type(owner, method, arguments)

    @property
    def subject(self) -> Any:
        return address_as(self.translation.struct_type(self.capture.root))

    def function(self, function: Any) -> Any:
        function.__qualname__ = f"{function.__name__}_{self.key[:12]}"
        return model_code(function, bounds_check=False)

    def access(self, layout: Layout) -> Access:
        return numba_types.compiled_access(layout)

    def build(
        self,
        frame_class: Any,
        forms: Forms,
        infer: Callable[["Compiled", Forms], Forms],
        server: Callable[[Any, Forms], Any],
    ) -> tuple[Forms, int]:
        """The layouts that hold every value the methods can return, and the entry's address."""
        if self.key not in _LOADED:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", numba_types.CompilerWarning)
                    dtypes = cache.load(self.key) or tuple(f.dtypes for f in infer(self, forms))
                    serve = server(self, _widen(forms, dtypes))
                    cache.attach(serve, lambda: self.key)
                    entry = entry_of(serve, frame_class)
            except PomcpError:
                raise
            except Exception as error:
                raise compile_error(self._name, error, self.capture, self.method) from error
            if not serve.stats.cache_hits:
                cache.save(self.key, dtypes)
            _LOADED.setdefault(self.key, (dtypes, entry, serve))
        dtypes, entry, _ = _LOADED[self.key]
        return _widen(forms, dtypes), entry


def _widen(forms: Forms, dtypes: Any) -> Forms:
    return tuple(form.widen(dtype) for form, dtype in zip(forms, dtypes, strict=True))


class Program:
    """An object that is ready to serve frames."""

    def __init__(
        self,
        subject: Any,
        compiler: Compiled | None,
        frame_class: Any,
        forms: Forms,
        infer: Callable[[Compiled, Forms], Forms],
        server: Callable[[Any, Forms], Any],
    ) -> None:
        self._compiler = compiler
        if compiler:
            self.forms, self._entry = compiler.build(frame_class, forms, infer, server)
        else:
            self.forms, self._serve = forms, server(Interpreted(subject), forms)

    def attach(self, frame: Any) -> None:
        """Point a frame at this program. What Python raises is left in `frame.raised`."""
        frame.program, frame.raised = self, None
        if self._compiler:
            frame.entry, frame.subject = self._entry, self._compiler.translation.address
            return

        def call_back() -> None:
            try:
                self._serve(frame)
                frame.pending = False
            except BaseException as error:  # ctypes would print it and carry on
                frame.raised = error

        frame.callback = ctypes.CFUNCTYPE(None)(call_back)
        frame.entry = ctypes.cast(frame.callback, ctypes.c_void_p).value
        frame.interpreted = True


def take_raised(frame: Any, error: Exception) -> BaseException:
    """The exception behind a failed kernel call."""
    if not frame.pending:
        return error
    # Only a signal can escape the callback without being recorded.
    raised, frame.raised, frame.pending = frame.raised or KeyboardInterrupt(), None, False
    if not isinstance(raised, Exception):
        raise raised
    return raised
