"""Logs in JSON Lines with a versioned header. A kill loses at most the line being written."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from pomcp_agent.errors import FormatError, PomcpError
from pomcp_agent.formats.saving import replacing

FORMAT_VERSION = 1
MAX_LINE_BYTES = 64 << 20
Line = dict[str, Any]


def _encoded(line: Line) -> bytes:
    return json.dumps(line, separators=(",", ":"), allow_nan=False).encode() + b"\n"


class LineWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    @classmethod
    def creating(cls, path: Path, kind: str, header: Line) -> Any:
        with replacing(path) as draft:
            draft.write_bytes(_encoded({"format": kind, "version": FORMAT_VERSION} | header))
        return cls.appending(path, path.stat().st_size)

    @classmethod
    @contextlib.contextmanager
    def appending(cls, path: Path, whole_bytes: int) -> Iterator["LineWriter"]:
        with path.open("a+b", buffering=0) as file:
            file.truncate(whole_bytes)
            file.seek(whole_bytes - 1)
            file.write(b"" if file.read(1) == b"\n" else b"\n")
            yield cls(file)

    def write(self, line: Line) -> None:
        try:
            left = memoryview(_encoded(line))
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            raise PomcpError(f"{self._file.name}: cannot be written: {error.strerror}") from None


class LineReader:
    """Each pass yields the whole lines that have come since the last."""

    def __init__(self, path: Path, kind: str) -> None:
        self._path, self.whole_bytes, self._number = path, 0, 0
        self.header: Line = next(iter(self), {})
        if self.header.get("format") != kind:
            raise FormatError(f"{path}:1: this is not a {kind} file")
        if (version := self.header.get("version")) != FORMAT_VERSION:
            cause = f"this release reads version {FORMAT_VERSION}, not {version!r}"
            raise FormatError(f"{path}:1: {cause}")

    def __iter__(self) -> Iterator[Line]:
        try:
            with self._path.open("rb") as file:
                file.seek(self.whole_bytes)
                while text := file.readline(MAX_LINE_BYTES):
                    if len(text) == MAX_LINE_BYTES:
                        raise ValueError(f"it is over the limit of {MAX_LINE_BYTES >> 20} MiB")
                    try:
                        line = dict(json.loads(text)) if text.strip() else None
                    except ValueError:
                        if text.endswith(b"\n"):
                            raise
                        return
                    self.whole_bytes, self._number = self.whole_bytes + len(text), self._number + 1
                    if line is not None:
                        yield line
        except OSError as error:
            raise FormatError(f"{self._path}: {error.strerror}") from None
        except (ValueError, TypeError, RecursionError) as error:
            raise FormatError(
                f"{self._path}:{self._number + 1}: not a JSON object: {error}"
            ) from None


def read_lines(path: Path, kind: str) -> tuple[Line, list[Line]]:
    reader = LineReader(path, kind)
    return reader.header, list(reader)
