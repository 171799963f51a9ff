"""Reads a text file within a size limit."""

from pathlib import Path

from pomcp_agent.errors import FormatError


def read_text(path: Path, max_bytes: int) -> str:
    """UTF-8. Other bytes become U+FFFD, which a comment may hold and a parser will name."""
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise FormatError(f"{path}: {size:,} bytes is over the limit of {max_bytes >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror}") from None
    if "\0" in text:
        raise FormatError(f"{path}: this is not UTF-8 text (UTF-16 or binary?); save it as UTF-8")
    return text
