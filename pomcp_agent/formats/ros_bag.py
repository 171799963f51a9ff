"""Reads ROS 1 and ROS 2 bags, through the rosbags library."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from pomcp_agent.errors import FormatError

MAX_MESSAGES = 10_000_000  # on a topic that is read


def _topic(connection: Any) -> str:
    return "/" + str(connection.topic).lstrip("/")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Damage surfaces in rosbags as errors of SQLite, of decompressors and of Python's own."""
    try:
        yield
    except Exception as error:
        repair = "rosbag reindex" if path.suffix == ".bag" else "ros2 bag reindex, or mcap recover"
        raise FormatError(
            f"{path}: the bag is truncated or damaged, or this is no bag: "
            f"{str(error)[:200] or type(error).__name__}. Try {repair}"
        ) from None


class Bag:
    def __init__(self, path: Path, reader: AnyReader) -> None:
        self.path, self._reader = path, reader

    def topics(self, *kinds: str) -> list[str]:
        """Those that hold messages of these types."""
        found = {_topic(c) for c in self._reader.connections if c.msgtype in kinds}
        return sorted(filter(self.count, found))

    def _connections(self, topic: str) -> list[Any]:
        return [c for c in self._reader.connections if _topic(c) == topic]

    def count(self, topic: str) -> int:
        return sum(connection.msgcount for connection in self._connections(topic))

    def messages(self, topic: str) -> Iterator[Any]:
        if (count := self.count(topic)) > MAX_MESSAGES:
            raise FormatError(f"{self.path}: {topic} has over {MAX_MESSAGES:,} messages")
        with _reading(self.path):
            for connection, _, raw in self._reader.messages(self._connections(topic)):
                count -= 1
                yield self._reader.deserialize(raw, connection.msgtype)
        if count > 0:
            raise FormatError(f"{self.path}: it is truncated: {topic} lacks {count:,} messages")


@contextlib.contextmanager
def open_bag(given: str | os.PathLike[str]) -> Iterator[Bag]:
    """A `.bag`, `.db3` or `.mcap` file, or a ROS 2 bag's folder or `metadata.yaml`."""
    path = Path(given).expanduser()
    if not path.exists():
        raise FormatError(f"{path}: No such file or directory")
    parts = [path.parent if path.name == "metadata.yaml" else path]
    if path.is_dir() and not (path / "metadata.yaml").exists():  # a recorder that was killed
        parts = sorted(part for part in path.iterdir() if part.suffix in (".db3", ".mcap", ".bag"))
    if not parts:
        raise FormatError(f"{path}: this folder holds no bag")
    with contextlib.ExitStack() as stack:
        with _reading(path):
            # Bags from Humble and before do not carry their types.
            reader = AnyReader(parts, default_typestore=get_typestore(Stores.LATEST))
            stack.enter_context(reader)
        yield Bag(path, reader)
