"""The lifecycle node. docs/ros.md lists its topics and parameters."""

import contextlib
import functools
import math
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import (
    Pose,
    PoseArray,
    PoseStamped,
    PoseWithCovarianceStamped,
    Twist,
    TwistStamped,
)
from nav_msgs.msg import OccupancyGrid, Odometry
from rcl_interfaces.msg import ParameterDescriptor
from rclpy import qos
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Float64MultiArray, Int32, String
from std_srvs.srv import Trigger

from pomcp_agent.agent.online import Agent
from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.quantities import parse_seconds
from pomcp_agent.formats.ros_map import OccupancyMap, load_map
from pomcp_agent.interop.ros.guard import Sweep
from pomcp_agent.interop.ros.pilot import HALT, Limits, Pilot, Velocity
from pomcp_agent.loading import load
from pomcp_agent.native.flat import value_from

LATCHED = qos.QoSProfile(
    depth=1,
    durability=qos.DurabilityPolicy.TRANSIENT_LOCAL,
    reliability=qos.ReliabilityPolicy.RELIABLE,
)
NEWEST = qos.QoSProfile(depth=1, reliability=qos.ReliabilityPolicy.BEST_EFFORT)
_ROBOT = {
    "radius": 0.2,
    "mount": [0.0, 0.0, 0.0],
    "max_range": 8.0,
    "range_noise": 0.05,
    "goal_tolerance": 0.5,
}
PARAMETERS = {
    "autostart": False,
    "budget": 0.02,
    "world": "",
    "map": "",
    "global_frame_id": "map",
    "base_frame_id": "base_link",
    "enable_stamped_cmd_vel": False,
    **_ROBOT,
    **vars(Limits()),
}
_COMMAND_SECONDS, _REPORT_SECONDS, _CLOUD = 0.05, 0.5, 100
_PLANAR = np.ix_([0, 1, 5], [0, 1, 5])  # x, y and yaw in a 6 by 6 covariance


def planar(pose: Any) -> tuple[float, float, float]:
    q = pose.orientation
    yaw = math.atan2(2 * (q.w * q.z + q.x * q.y), q.w**2 + q.x**2 - q.y**2 - q.z**2)
    return pose.position.x, pose.position.y, yaw


def pose_message(x: float, y: float, yaw: float) -> Any:
    pose = Pose()
    pose.position.x, pose.position.y = float(x), float(y)
    pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)
    return pose


class PlannerNode(LifecycleNode):
    def __init__(self, **options: Any) -> None:
        super().__init__("pomcp", **options)
        for name, default in PARAMETERS.items():
            self.declare_parameter(name, default, ParameterDescriptor(dynamic_typing=True))
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._steady, self._links = Clock(clock_type=ClockType.STEADY_TIME), contextlib.ExitStack()
        self.create_timer(_REPORT_SECONDS, self._report, clock=self._steady)
        self._forget()

    def _forget(self) -> None:
        self._links.close()
        self._pilot: Any = None
        self._agent: Any = None
        self._velocities: Any = None
        self._waiting: dict[str, Any] = {}  # requests that came before the map
        self._active, self._fault, self._refusal, self._heard = False, "", "", -math.inf

    def _guarded(self, handler: Callable[..., None]) -> Callable[..., None]:
        """Any error stops the robot until the node is activated anew."""

        def run(*arguments: Any) -> None:
            try:
                handler(*arguments)
            except Exception as error:
                self._fault = f"{type(error).__name__}: {error}"
                self.halt()
                self.get_logger().error(self._fault, throttle_duration_sec=5)

        return run

    def _subscribe(self, kind: Any, topic: str, handler: Any, profile: Any) -> None:
        subscription = self.create_subscription(kind, topic, self._guarded(handler), profile)
        self._links.callback(self.destroy_subscription, subscription)

    def _advertise(self, kind: Any, topic: str, profile: Any) -> Any:
        publisher = self.create_publisher(kind, topic, profile)
        self._links.callback(self.destroy_publisher, publisher)
        return publisher

    def on_configure(self, state: Any) -> Any:
        self._settings = {name: self.get_parameter(name).value for name in PARAMETERS}
        try:
            self._budget = parse_seconds(self._settings["budget"])
            self._open_world() if self._settings["world"] else self._open_map()
        except (PomcpError, TypeError) as error:
            self._forget()
            self.get_logger().error(str(error))
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: Any) -> Any:
        self._active, self._fault = True, ""
        if self._agent:
            self._guarded(self._restart)()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> Any:
        self.halt()
        self._active = False
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        self.halt()
        self._forget()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _report(self) -> None:
        status = DiagnosticStatus(name=f"{self.get_name()}: planner", level=DiagnosticStatus.OK)
        status.message = (
            self._pilot.status
            if self._pilot
            else "planning"
            if self._agent
            else "waiting for a map"
        )
        if self._fault:
            status.level, status.message = DiagnosticStatus.ERROR, self._fault
        elif not self._active:
            status.message = "inactive"
        elif self._refusal or status.message.startswith("stopped"):
            status.level, status.message = DiagnosticStatus.WARN, self._refusal or status.message
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)

    # Generic mode.

    def _open_world(self) -> None:
        self._agent = Agent(load(self._settings["world"]), budget=self._budget)
        self._indices, self._names = (
            self._advertise(Int32, "action", 10),
            self._advertise(String, "action_name", 10),
        )
        kind = Int32 if self._agent.declaration.observations else Float64MultiArray
        self._subscribe(kind, "observation", self._on_observation, 10)
        self._links.callback(
            self.destroy_service, self.create_service(Trigger, "~/reset", self._on_reset)
        )

    def _announce(self, decision: Any) -> None:
        self._indices.publish(Int32(data=decision.action))
        self._names.publish(String(data=decision.name))

    def _restart(self) -> None:
        self._starting = "initial_observation" in self._agent.declaration.methods
        if not self._starting:
            self._agent.reset()
            self._announce(self._agent.act())

    def _on_reset(self, request: Any, response: Any) -> Any:
        if self._active:
            self._fault = ""
            self._guarded(self._restart)()
        response.success = self._active and not self._fault
        return response

    def _on_observation(self, message: Any) -> None:
        if self._active and not self._fault:
            agent, listed = self._agent, isinstance(message, Int32)
            seen = message.data if listed else value_from(agent.observation_layout, message.data)
            if self._starting:
                agent.reset(seen)
            self._announce(agent.act() if self._starting else agent.step(seen))
            self._starting = False

    # Localization mode.

    def _open_map(self) -> None:
        settings = self._settings
        limits = Limits(**{name: settings[name] for name in vars(Limits())})
        robot = {name: settings[name] for name in _ROBOT}
        self._new_pilot = functools.partial(Pilot, robot=robot, limits=limits, budget=self._budget)
        if settings["map"]:
            self._pilot = self._new_pilot(load_map(settings["map"]))
        else:
            room = OccupancyMap(np.zeros((40, 40), np.int8), settings["radius"] / 4)
            self._new_pilot(room)  # compiles everything before the map comes
            self._subscribe(OccupancyGrid, "map", self._on_map, LATCHED)
        self._velocities = self._advertise(
            TwistStamped if settings["enable_stamped_cmd_vel"] else Twist, "cmd_vel", 1
        )
        self._poses = self._advertise(PoseWithCovarianceStamped, "amcl_pose", LATCHED)
        self._clouds = self._advertise(PoseArray, "particlecloud", 1)
        self._subscribe(LaserScan, "scan", self._on_scan, NEWEST)
        self._subscribe(Odometry, "odom", self._on_odometry, qos.qos_profile_sensor_data)
        for kind, topic in ((PoseWithCovarianceStamped, "initialpose"), (PoseStamped, "goal_pose")):
            self._subscribe(
                kind,
                topic,
                functools.partial(self._on_request, topic),
                qos.qos_profile_system_default,
            )
        timer = self.create_timer(_COMMAND_SECONDS, self._guarded(self._drive), clock=self._steady)
        self._links.callback(self.destroy_timer, timer)

    def _seconds(self, message: Any = None) -> float:
        """A message's time, or the present if it has none."""
        stamp = message and message.header.stamp.sec + message.header.stamp.nanosec / 1e9
        return float(stamp or self.get_clock().now().nanoseconds / 1e9)

    def _send(self, velocity: Velocity) -> None:
        message = twist = Twist()
        twist.linear.x, twist.angular.z = velocity
        if self._settings["enable_stamped_cmd_vel"]:
            message = TwistStamped(twist=twist)
            message.header.stamp, message.header.frame_id = (
                self.get_clock().now().to_msg(),
                self._settings["base_frame_id"],
            )
        self._velocities.publish(message)

    def halt(self) -> None:
        if self._pilot:
            self._pilot.pause()
        if self._velocities and self._active:
            self._send(HALT)

    def _drive(self) -> None:
        if self._pilot and time.monotonic() > self._heard + self._pilot.limits.timeout:
            self._pilot.pause()  # a simulated clock may have stopped with the scans
        if self._active:
            self._send(
                self._pilot.command(self._seconds()) if self._pilot and not self._fault else HALT
            )

    def _on_map(self, message: Any) -> None:
        info, old = message.info, self._pilot and self._pilot.world.grid
        grid = OccupancyMap(
            np.reshape(message.data, (info.height, info.width)),
            info.resolution,
            planar(info.origin),
        )
        if (
            old
            and (old.resolution, old.origin) == (grid.resolution, grid.origin)
            and np.array_equal(old.cells, grid.cells)
        ):
            return
        self.halt()
        earlier, self._pilot = self._pilot, None  # if the new map is refused, the old one goes too
        self._pilot = self._new_pilot(grid)
        if earlier and earlier.goal:
            self._refusal = "the map changed, so the goal was dropped"
            self.get_logger().warning(self._refusal)
        for topic in list(self._waiting):
            self._on_request(topic, self._waiting.pop(topic))

    def _on_request(self, topic: str, message: Any) -> None:
        if topic == "goal_pose" and not self._active:
            return
        if not self._pilot:
            self._waiting[topic] = message
            return
        self.halt()
        if topic == "goal_pose":
            self._pilot.drop_goal()  # even if the new one is refused
        try:
            if (frame := message.header.frame_id.lstrip("/")) not in (
                "",
                self._settings["global_frame_id"],
            ):
                raise PomcpError(
                    f"its frame is {frame!r}, not {self._settings['global_frame_id']!r}"
                )
            if topic == "goal_pose":
                self._pilot.set_goal(*planar(message.pose)[:2])
            else:
                self._pilot.set_pose(
                    planar(message.pose.pose), np.reshape(message.pose.covariance, (6, 6))[_PLANAR]
                )
            self._refusal = ""
        except PomcpError as error:
            self._refusal = f"{topic} refused: {error}"
            self.get_logger().warning(self._refusal)

    def _on_odometry(self, message: Any) -> None:
        if self._pilot:
            self._pilot.take_odometry(self._seconds(message), planar(message.pose.pose))

    def _on_scan(self, scan: Any) -> None:
        if not (self._active and self._pilot) or self._fault:
            return
        self._heard, ranges = time.monotonic(), np.asarray(scan.ranges, np.float64)
        angles = scan.angle_min + scan.angle_increment * np.arange(len(ranges))
        sweep = Sweep(self._seconds(scan), ranges, angles, scan.range_min, scan.range_max)
        if self._pilot.must_halt_for(sweep):
            self._drive()
        updated = self._pilot.localize(sweep)
        self._drive()
        if updated:
            self._publish_belief(scan.header.stamp)

    def _publish_belief(self, stamp: Any) -> None:
        belief, message = self._pilot.agent.belief, PoseWithCovarianceStamped()
        estimate, covariance = belief.estimate(), np.zeros((6, 6))
        covariance[_PLANAR] = estimate.covariance
        message.header.stamp, message.header.frame_id = stamp, self._settings["global_frame_id"]
        message.pose.pose, message.pose.covariance = (
            pose_message(*estimate.pose),
            covariance.ravel(),
        )
        self._poses.publish(message)
        if self._clouds.get_subscription_count():
            poses = list(map(pose_message, *belief.digest(_CLOUD)[0][:3]))
            self._clouds.publish(PoseArray(header=message.header, poses=poses))


def main() -> None:
    # rclpy's own handlers would shut the context down before the last command could be sent.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node, executor, stopping = PlannerNode(), SingleThreadedExecutor(), threading.Event()
    executor.add_node(node)
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], lambda *_: stopping.set())
    try:
        if node.get_parameter("autostart").value:
            if node.trigger_configure() != TransitionCallbackReturn.SUCCESS:
                raise SystemExit(2)
            node.trigger_activate()
        while not stopping.is_set():
            executor.spin_once(timeout_sec=_COMMAND_SECONDS)
    finally:
        node.halt()
        threading.Event().wait(2 * _COMMAND_SECONDS)  # lets it leave
        node.destroy_node()
        rclpy.try_shutdown()


if __name__ == "__main__":
    main()
