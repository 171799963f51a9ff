"""A configured node's topics, services and timers, which end together."""

import contextlib
import importlib
import importlib.util
import math
from collections.abc import Callable
from typing import Any

from geometry_msgs.msg import Pose, TransformStamped
from rclpy import qos
from rclpy.clock import Clock, ClockType

from pomcp_agent.interop.ros.messages import seconds

LATCHED = qos.QoSProfile(
    depth=1,
    durability=qos.DurabilityPolicy.TRANSIENT_LOCAL,
    reliability=qos.ReliabilityPolicy.RELIABLE,
)
NEWEST = qos.QoSProfile(depth=1, reliability=qos.ReliabilityPolicy.BEST_EFFORT)
STEADY = Clock(clock_type=ClockType.STEADY_TIME)


def pose_message(x: float, y: float, yaw: float) -> Any:
    pose = Pose()
    pose.position.x, pose.position.y = float(x), float(y)
    pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)
    return pose


def transform_message(parent: str, child: str, x: float, y: float, yaw: float) -> Any:
    message, pose = TransformStamped(child_frame_id=child), pose_message(x, y, yaw)
    message.header.frame_id, message.transform.rotation = parent, pose.orientation
    message.transform.translation.x, message.transform.translation.y = float(x), float(y)
    return message


def installed(package: str, part: str) -> Any:
    """An interface module, or None if its package is not installed."""
    return importlib.util.find_spec(package) and importlib.import_module(f"{package}.{part}")


class Links(contextlib.ExitStack):
    """An error in any handler goes to `on_error`."""

    def __init__(self, node: Any, on_error: Callable[[Exception], None]) -> None:
        super().__init__()
        self.node, self._on_error = node, on_error

    def guarded(self, handler: Callable[..., Any]) -> Callable[..., None]:
        def run(*arguments: Any) -> None:
            try:
                handler(*arguments)
            except Exception as error:
                self._on_error(error)

        return run

    def subscribe(self, kind: Any, topic: str, handler: Callable[[Any], Any], profile: Any) -> None:
        guarded = self.guarded(handler)
        # rclpy reads the signature, to see whether the callback also wants the message's info.
        made = self.node.create_subscription(kind, topic, lambda message: guarded(message), profile)
        self.callback(self.node.destroy_subscription, made)

    def advertise(self, kind: Any, topic: str, profile: Any) -> Any:
        publisher = self.node.create_publisher(kind, topic, profile)
        self.callback(self.node.destroy_publisher, publisher)
        return publisher

    def serve(self, kind: Any, name: str, handler: Callable[[Any, Any], Any]) -> None:
        def answer(request: Any, response: Any) -> Any:
            self.guarded(handler)(request, response)
            return response

        self.callback(self.node.destroy_service, self.node.create_service(kind, name, answer))

    def repeat(self, period: float, handler: Callable[[], None]) -> None:
        timer = self.node.create_timer(period, self.guarded(handler), clock=STEADY)
        self.callback(self.node.destroy_timer, timer)

    def time_of(self, message: Any = None) -> float:
        """A message's time, or the present if it has none."""
        stamp = message and seconds(message.header.stamp)
        return float(stamp or self.node.get_clock().now().nanoseconds / 1e9)
