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
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

FORMAT_VERSION = 1
MAX_ENTRIES, MAX_BYTES = 1000, 2 << 30
_CHECKSUM_BYTES = 32
_PACKAGE = Path(__file__).parents[1]
# The packages whose compiled code each package can call.
_LAYERS = {
    "native": (),
    "model": ("native",),
    "belief": ("native", "model"),
    "search": ("native", "model", "belief"),
    "offline": ("native", "model", "belief"),
    "navigation": ("native", "model", "belief", "search"),
    "priors": ("native", "model", "belief", "search"),
    "guides": ("native", "model", "belief", "search", "offline"),
}


def directory() -> Path:
    return Path(os.environ.get("POMCP_CACHE_DIR") or platformdirs.user_cache_dir("pomcp-agent"))


@functools.cache
def source_digest(module: str) -> str:
    """A hash of one of our modules' layer and of the layers that it can call into."""
    layer = module.split(".")[1]
    below = (layer, *_LAYERS[layer]) if layer in _LAYERS else ("search", *_LAYERS["search"])
    files = {path for name in below for path in (_PACKAGE / name).glob("*.py")}
    files.add(Path(str(sys.modules[module].__file__)))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()


def _path(key: str) -> Path:
    processor = cpu_target.target_context.codegen().magic_tuple()
    toolchain = (sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK)
    name = hashlib.sha256(repr((FORMAT_VERSION, toolchain, processor, key)).encode()).hexdigest()
    return directory() / f"{name[:40]}.pomcp-code"


def load(key: str) -> Any:
    """The value saved under `key`, or None if it is absent or damaged."""
    try:
        content = _path(key).read_bytes()
    except OSError:
        return None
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


class CodeCache(NullCache):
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
