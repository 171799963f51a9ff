"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from pomcp_agent.errors import PomcpError

_BAG_PARTS = (".db3", ".mcap", ".bag", ".yaml", ".zstd")


def check_writable(path: str | os.PathLike[str]) -> None:
    """For callers that would otherwise find out only after long work."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise PomcpError(f"{target}: this is a folder; give a file name")
    if not os.access(target.parent, os.W_OK):
        raise PomcpError(f"{target}: the folder {target.parent} is missing or cannot be written")


def protect_inputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """An input that is a folder is a bag, and stands for its parts."""
    read = [path.expanduser() for path in inputs if path and path.expanduser().exists()]
    parts = [p for path in read if path.is_dir() for p in path.iterdir() if p.suffix in _BAG_PARTS]
    for output in outputs:
        if (target := output.expanduser()).exists() and any(map(target.samefile, read + parts)):
            raise PomcpError(f"{output}: this is an input, which an output must not replace")


def keep_earlier(path: str | os.PathLike[str]) -> None:
    """Before checkpoints begin, copy a file that they would replace to NAME.bak."""
    check_writable(path)
    if (target := Path(path).expanduser()).exists():
        with replacing(f"{target}.bak") as draft:
            shutil.copyfile(target, draft)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write, which takes the file's place only once the block has finished."""
    check_writable(path)
    target = Path(path).expanduser().resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder:
            yield (draft := Path(folder, target.name))
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
    except OSError as error:
        raise PomcpError(f"{path}: cannot be written: {error.strerror}") from None
