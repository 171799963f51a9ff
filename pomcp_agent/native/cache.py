"""Machine code on disk, under keys that cover everything the code was built from.

numba's own cache watches only the file that defines a function, so it would serve stale code after
an edit to a helper or constant elsewhere.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
import scipy
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

FORMAT_VERSION = 1
MAX_ENTRIES, MAX_BYTES = 1000, 2 << 30
_CHECKSUM_BYTES = 32
_PACKAGE = Path(__file__).parents[1]
# numba's settings that change the machine code.
_SETTINGS = ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")


def directory() -> Path:
    return Path(os.environ.get("POMCP_CACHE_DIR") or platformdirs.user_cache_dir("pomcp-agent"))


@functools.cache
def _imports(path: Path) -> set[Path]:
    """The files of this package that a source file imports, from the names in its bytecode."""
    code = SourceFileLoader(path.stem, str(path)).get_code(path.stem)
    names, found = code.co_names if code else (), set()
    for name in names:
        if name.startswith(f"{_PACKAGE.name}."):
            stem = _PACKAGE.parent.joinpath(*name.split("."))
            members = [stem / member for member in names] if stem.is_dir() else [stem]
            found |= {file for member in members if (file := Path(f"{member}.py")).is_file()}
    return found


@functools.cache
def source_digest(module: str) -> str:
    """A hash of a module's source, and of all that it imports from this package."""
    waiting, files = [Path(str(sys.modules[module].__file__))], set()
    while waiting:
        if (file := waiting.pop()) not in files:
            files.add(file)
            waiting += _imports(file)
    return hashlib.sha256(b"".join(sorted(map(_file_digest, files)))).hexdigest()


@functools.cache
def _file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _path(key: str) -> Path:
    processor = cpu_target.target_context.codegen().magic_tuple()
    versions = [library.__version__ for library in (numba, llvmlite, np, scipy)]
    settings = [repr(getattr(numba.config, name)) for name in _SETTINGS]
    described = (FORMAT_VERSION, sys.version, versions, settings, processor, key)
    return directory() / f"{hashlib.sha256(repr(described).encode()).hexdigest()[:40]}.pomcp-code"


def load(key: str) -> Any:
    """The value saved under `key`, or None if it is absent or damaged."""
    try:
        content = (path := _path(key)).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by this time; many file systems keep no time of access
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None


def save(key: str, value: object) -> None:
    """Store `value` atomically. A folder that cannot be written only costs a later recompile."""
    payload, path = dumps(value), _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(path)
        newest = sorted(path.parent.glob("*.pomcp-code"), key=os.path.getmtime, reverse=True)
        for count, size in enumerate(itertools.accumulate(map(os.path.getsize, newest))):
            if count >= MAX_ENTRIES or size > MAX_BYTES:
                newest[count].unlink()


class _CodeCache(NullCache):
    """Takes the place of a numba dispatcher's cache."""

    def __init__(self, key: Callable[[], str]) -> None:
        self._key = key

    def load_overload(self, signature: Any, context: Any) -> Any:
        saved = load(f"{self._key()} {signature}")
        if saved is None:
            return None
        # Finished code needs the runtime but not the compiler's registries, which are slow to load.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *saved)

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals and not result.lifted:
            save(f"{self._key()} {signature}", result._reduce())


def attach(dispatcher: Any, key: Callable[[], str]) -> None:
    """Keep a numba function's machine code here."""
    dispatcher._cache = _CodeCache(key)
