"""Reads a file within a size limit."""

import io
from pathlib import Path

from pomcp_agent.errors import FormatError


def read_bytes(path: Path, max_bytes: int | None, first: int = -1) -> bytes:
    try:
        if max_bytes and (size := path.stat().st_size) > max_bytes:
            raise FormatError(f"{path}: {size:,} bytes is over the limit of {max_bytes >> 20} MiB")
        with path.open("rb") as file:
            return file.read(first)
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror}") from None


def read_text(path: Path, max_bytes: int) -> str:
    """UTF-8. Other bytes become U+FFFD, which a comment may hold and a parser will name."""
    content = io.BytesIO(read_bytes(path, max_bytes))
    text = io.TextIOWrapper(content, encoding="utf-8-sig", errors="replace").read()
    if "\0" in text:
        raise FormatError(f"{path}: this is not UTF-8 text (UTF-16 or binary?); save it as UTF-8")
    return text
