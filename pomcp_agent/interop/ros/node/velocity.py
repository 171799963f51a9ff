"""Sends velocities in the type that the base listens for."""

from typing import Any

from geometry_msgs.msg import Twist, TwistStamped

from pomcp_agent.interop.ros.node.links import Links
from pomcp_agent.interop.ros.pilot import Velocity

_TOPIC = "cmd_vel"
_KINDS = {"geometry_msgs/msg/Twist": Twist, "geometry_msgs/msg/TwistStamped": TwistStamped}


class VelocityPublisher:
    """It advertises once something listens. `stamped` settles it if both types have listeners."""

    def __init__(self, links: Links, stamped: bool, frame: str) -> None:
        self._node, self._frame = links.node, frame
        self._preferred = TwistStamped if stamped else Twist
        self._publisher: Any = None
        self.heard = self._moving = False
        links.callback(self._withdraw)
        links.repeat(0.2, self._follow_listeners)
        self._follow_listeners()

    def _withdraw(self) -> None:
        if self._publisher:
            self._node.destroy_publisher(self._publisher)

    def _follow_listeners(self) -> None:
        listeners = self._node.get_subscriptions_info_by_topic(
            self._node.resolve_topic_name(_TOPIC)
        )
        kinds = {_KINDS.get(listener.topic_type) for listener in listeners} - {None}
        self.heard, old = bool(kinds), self._publisher and self._publisher.msg_type
        kind = self._preferred if len(kinds) > 1 else next(iter(kinds), old)
        # A base that was told to move must still get its stop.
        if kind is not old and not (self._moving and old in kinds):
            self._withdraw()
            self._publisher = self._node.create_publisher(kind, _TOPIC, 1)

    def send(self, velocity: Velocity) -> None:
        if not self._publisher:
            return
        twist = Twist()
        twist.linear.x, twist.angular.z = velocity
        message: Any = twist
        if self._publisher.msg_type is TwistStamped:
            message = TwistStamped(twist=twist)
            message.header.stamp = self._node.get_clock().now().to_msg()
            message.header.frame_id = self._frame
        self._publisher.publish(message)
        self._moving = any(velocity)
