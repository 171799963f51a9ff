"""The heartbeat by which Nav2's lifecycle manager knows that an active node is alive."""

import threading
import uuid
from typing import Any

from pomcp_agent.interop.ros.node.links import Links, installed

_TIMEOUT = 4.0  # as Nav2's servers state it


class Bond:
    """It beats from a thread of its own, since taking in a large map holds up the executor."""

    def __init__(self, links: Links, period: float) -> None:
        self._node, self._period, self._broken = links.node, float(period), threading.Event()
        self._messages = installed("bond", "msg") if period > 0 else None
        self._publisher: Any = self._messages and links.advertise(self._messages.Status, "bond", 5)
        self._thread: threading.Thread | None = None
        links.callback(self.end)

    def _beat(self) -> None:
        status: Any = self._messages and self._messages.Status(
            id=self._node.get_name(),
            instance_id=str(uuid.uuid4()),
            heartbeat_timeout=_TIMEOUT,
            heartbeat_period=self._period,
            active=True,
        )
        while status.active and self._node.context.ok():
            status.active = not self._broken.wait(self._period)
            status.header.stamp = self._node.get_clock().now().to_msg()
            self._publisher.publish(status)

    def start(self) -> None:
        if self._publisher:
            self._broken.clear()
            self._thread = threading.Thread(target=self._beat, name="pomcp bond", daemon=True)
            self._thread.start()

    def end(self) -> None:
        self._broken.set()
        if self._thread:
            self._thread.join()
