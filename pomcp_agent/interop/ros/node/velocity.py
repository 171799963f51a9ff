"""Sends velocities in the type that the base listens for."""

from typing import Any

from geometry_msgs.msg import Twist, TwistStamped

from pomcp_agent.interop.ros.node.links import Links
from pomcp_agent.interop.ros.pilot import Velocity

_TOPIC = "cmd_vel"
_KINDS = {"geometry_msgs/msg/Twist": Twist, "geometry_msgs/msg/TwistStamped": TwistStamped}


class VelocityPublisher:
    """`stamped` settles it while both types, or neither, have listeners."""

    def __init__(self, links: Links, stamped: bool, frame: str) -> None:
        self._node, self._frame = links.node, frame
        self._preferred = self._kind = TwistStamped if stamped else Twist
        self._publisher = self._node.create_publisher(self._kind, _TOPIC, 1)
        self.heard, self._moving = True, False
        links.callback(lambda: self._node.destroy_publisher(self._publisher))
        links.repeat(0.2, self._follow_listeners)

    def _follow_listeners(self) -> None:
        listeners = self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
        kinds = {_KINDS.get(listener.topic_type) for listener in listeners} - {None}
        self.heard = bool(kinds)
        kind = kinds.pop() if len(kinds) == 1 else self._preferred
        # A base that was told to move must still get its stop.
        obeyed = self._moving and self._publisher.get_subscription_count()
        if kind is not self._kind and not obeyed:
            self._node.destroy_publisher(self._publisher)
            self._kind, self._publisher = kind, self._node.create_publisher(kind, _TOPIC, 1)

    def send(self, velocity: Velocity) -> None:
        twist = Twist()
        twist.linear.x, twist.angular.z = velocity
        message: Any = twist
        if self._kind is TwistStamped:
            message = TwistStamped(twist=twist)
            message.header.stamp = self._node.get_clock().now().to_msg()
            message.header.frame_id = self._frame
        self._publisher.publish(message)
        self._moving = any(velocity)
