"""Arrays and a versioned description in one safetensors file. Reading one runs no code."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from pomcp_agent.errors import FormatError
from pomcp_agent.formats.saving import replacing
from pomcp_agent.formats.text import read_bytes

FORMAT_VERSION = 2  # version 1 has no checksum
MAX_BYTES = 8 << 30
_KEY = "pomcp-agent"


def starts_like_tensors(path: str | os.PathLike[str]) -> bool:
    """Such a file starts with its header's length, in 8 bytes, and then JSON."""
    return read_bytes(Path(path).expanduser(), MAX_BYTES, 9)[5:] == b"\0\0\0{"


def _checksum(tensors: dict[str, Any], described: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def save_tensors(
    path: str | os.PathLike[str], kind: str, tensors: dict[str, Any], described: dict[str, Any]
) -> None:
    checksum = _checksum(tensors, json.loads(json.dumps(described)))
    header = {"format": kind, "version": FORMAT_VERSION, "checksum": checksum}
    metadata = {_KEY: json.dumps(header | described)}
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(tensors, metadata))


@contextlib.contextmanager
def reading_tensors(
    path: str | os.PathLike[str], kind: str
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Whatever the block finds wrong with the contents is blamed on the file."""
    if not starts_like_tensors(path):
        raise FormatError(f"{path}: this is not a saved {kind}")
    try:
        with safetensors.safe_open(Path(path).expanduser(), "numpy") as file:
            described = dict(json.loads((file.metadata() or {}).get(_KEY, "{}")))
            if (found := described.pop("format", "file from another program")) != kind:
                raise ValueError(f"it is a {found}")
            if (version := described.pop("version")) not in (1, FORMAT_VERSION):
                raise ValueError(f"this release reads versions 1 and 2, not {version!r}")
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        if version > 1 and described.pop("checksum", None) != _checksum(tensors, described):
            raise ValueError("it is damaged, since its checksum does not match")
        yield tensors, described
    except (
        OSError,
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
        safetensors.SafetensorError,
    ) as error:
        raise FormatError(f"{path}: not a valid {kind}: {error}") from None
