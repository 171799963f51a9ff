"""The mode that only localizes, with the topics, services and parameters of Nav2's AMCL."""

import math
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy import qos
from rclpy.time import Time
from sensor_msgs.msg import LaserScan
from std_srvs.srv import Empty

from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.ros_map import OccupancyMap, load_map
from pomcp_agent.interop.ros import guard
from pomcp_agent.interop.ros.localizer import MAX_RANGE, START_SPREAD, Localizer, checked_pose
from pomcp_agent.interop.ros.messages import Sweep, frame_name, planar
from pomcp_agent.interop.ros.node.links import (
    LATCHED,
    NEWEST,
    Links,
    installed,
    pose_message,
    transform_message,
)
from pomcp_agent.interop.ros.transforms import Frames, MissingTransform, Transform
from pomcp_agent.navigation.body import Pose, carried

ROBOT = {
    "radius": 0.2,
    "max_range": MAX_RANGE,
    "range_noise": 0.05,
    "goal_tolerance": 0.5,
    "heading_tolerance": 0.25,
}
PARAMETERS = {
    "map": "",
    "mount": None,
    "global_frame_id": "map",
    "odom_frame_id": "odom",
    "base_frame_id": "base_link",
    "scan_topic": "scan",
    "map_topic": "map",
    "tf_broadcast": True,
    "transform_tolerance": 1.0,
    "set_initial_pose": False,
    "always_reset_initial_pose": False,
    "first_map_only": False,
    **{f"initial_pose.{part}": 0.0 for part in ("x", "y", "yaw")},
    "laser_min_range": -1.0,
    "laser_max_range": -1.0,
    **ROBOT,
}
_STATIC = qos.QoSProfile(depth=100, durability=qos.DurabilityPolicy.TRANSIENT_LOCAL)
_CLOUD = 100
_PLANAR = np.ix_([0, 1, 5], [0, 1, 5])  # x, y and yaw in a 6 by 6 covariance


class LocalizationMode:
    def __init__(self, links: Links, settings: dict[str, Any]) -> None:
        self._links, self._node, self._settings = links, links.node, settings
        self._global, self._odom, self._base = (
            frame_name(settings[f"{name}_frame_id"]) for name in ("global", "odom", "base")
        )
        self._mount = checked_pose("mount", settings["mount"])
        self._robot = {name: settings[name] for name in ROBOT}
        self._frames, self._odometry_in_tf = Frames(), False
        self._waiting: list[tuple[Any, Any]] = []  # requests that came before the map
        self._refusal = self._trouble = ""
        self.localizer: Any = None
        if settings["map"]:
            self._take_map(load_map(settings["map"]))
        else:
            room = OccupancyMap(np.zeros((40, 40), np.int8), settings["radius"] / 4)
            self._new_localizer(room)  # compiles everything before the map comes
            links.subscribe(OccupancyGrid, settings["map_topic"], self._on_map, LATCHED)
        self._poses = links.advertise(PoseWithCovarianceStamped, "amcl_pose", LATCHED)
        self._clouds = links.advertise(PoseArray, "particlecloud", 1)
        links.subscribe(LaserScan, settings["scan_topic"], self._on_scan, NEWEST)
        links.subscribe(Odometry, "odom", self._on_odometry, qos.qos_profile_sensor_data)
        links.subscribe(PoseWithCovarianceStamped, "initialpose", self._on_guess, 10)
        links.serve(Empty, "reinitialize_global_localization", self._on_forget)
        links.serve(Empty, "request_nomotion_update", self._on_force)
        self._tf, self._nav2 = installed("tf2_msgs", "msg"), installed("nav2_msgs", "msg")
        if self._tf:
            self._transforms = links.advertise(self._tf.TFMessage, "/tf", 100)
            links.subscribe(self._tf.TFMessage, "/tf", self._on_transforms, 100)
            links.subscribe(self._tf.TFMessage, "/tf_static", self._on_static, _STATIC)
        if self._nav2:
            kind, profile = self._nav2.ParticleCloud, qos.qos_profile_sensor_data
            self._particles = links.advertise(kind, "particle_cloud", profile)
            kind = installed("nav2_msgs", "srv").SetInitialPose
            links.serve(kind, "set_initial_pose", lambda request, _: self._on_guess(request.pose))

    def _new_localizer(self, grid: OccupancyMap) -> Localizer:
        return Localizer(grid, self._robot)

    @property
    def status(self) -> str:
        if not self.localizer:
            return "waiting for a map"
        return f"localizing, with probability {self.localizer.estimate().probability:.2f}"

    @property
    def warning(self) -> str:
        return self._trouble or self._refusal

    def activate(self) -> None:
        """Scans are taken in from now on."""

    def halt(self) -> None:
        """This mode never moves the robot."""

    def _refuse(self, topic: str, error: Exception) -> None:
        self._refusal = f"{topic} refused: {error}"
        self._node.get_logger().warning(self._refusal)

    def _take_map(self, grid: OccupancyMap) -> None:
        settings, earlier = self._settings, self.localizer
        self.localizer = None  # if the new map is refused, the old one goes too
        if earlier:
            earlier.set_map(grid)
        self.localizer = earlier or self._new_localizer(grid)
        if earlier and settings["always_reset_initial_pose"]:
            earlier.forget_pose()
        if settings["set_initial_pose"] and (not earlier or settings["always_reset_initial_pose"]):
            pose = [settings[f"initial_pose.{part}"] for part in ("x", "y", "yaw")]
            self.localizer.set_pose(checked_pose("initial_pose", pose), START_SPREAD)

    def _on_map(self, message: Any) -> None:
        info, old = message.info, self.localizer and self.localizer.world.grid
        cells = np.reshape(message.data, (info.height, info.width))
        grid = OccupancyMap(cells, info.resolution, planar(info.origin))
        placed = old and (old.resolution, old.origin) == (grid.resolution, grid.origin)
        if (old and self._settings["first_map_only"]) or (
            placed and np.array_equal(old.cells, cells)
        ):
            return
        if old:
            self._pause()
        self._take_map(grid)
        waiting, self._waiting = self._waiting, []
        for handler, request in waiting:
            handler(request)

    def _pause(self) -> None:
        """Before work that holds up the executor."""

    def _in_map(self, header: Any, pose: Any) -> Pose:
        """A pose in any known frame, as that frame stands now."""
        frame, given = frame_name(header.frame_id) or self._global, planar(pose)
        if frame == self._global:
            return given
        if self._global in self._frames.ancestors(
            frame
        ) and self._odom not in self._frames.ancestors(frame):
            return self._frames.lookup(self._global, frame).then(Transform.flat(*given)).planar
        odometry, base = self.localizer.odometry, Transform.flat(*self.localizer.estimate().pose)
        if frame == self._odom and odometry.times:
            offset = odometry.at(math.inf).inverse()
        else:
            offset = self._frames.lookup(self._base, frame)
        return base.then(offset).then(Transform.flat(*given)).planar

    def _on_guess(self, message: Any) -> None:
        if not self.localizer:
            self._waiting = [*self._waiting[-9:], (self._on_guess, message)]
            return
        self._pause()
        try:
            pose = self._in_map(message.header, message.pose.pose)
            covariance = np.reshape(message.pose.covariance, (6, 6))[_PLANAR]
            self.localizer.set_pose(pose, covariance, self._links.time_of(message))
            self._refusal = ""
        except PomcpError as error:
            self._refuse("initialpose", error)

    def _on_forget(self, request: Any, response: Any) -> None:
        if self.localizer:
            self._pause()
            self.localizer.forget_pose()

    def _on_force(self, request: Any, response: Any) -> None:
        if self.localizer:
            self.localizer.force_update()

    def _on_static(self, message: Any) -> None:
        self._frames.take(message, static=True)

    def _on_transforms(self, message: Any) -> None:
        """Odometry in tf comes first: it may be fused, and `map` to `odom` must agree with it."""
        for parent, time in self._frames.take(message, static=False):
            if (
                parent == self._odom
                and parent in self._frames.ancestors(self._base)
                and self.localizer
            ):
                if not self._odometry_in_tf:
                    self._pause()
                    self.localizer.restart_odometry()
                self._odometry_in_tf = True
                self.localizer.take_odometry(
                    time, self._frames.lookup(parent, self._base, time).planar
                )

    def _on_odometry(self, message: Any) -> None:
        if self.localizer and not self._odometry_in_tf:
            pose, child = planar(message.pose.pose), frame_name(message.child_frame_id)
            if child in self._frames.ancestors(self._base)[1:]:
                pose = Transform.flat(*pose).then(self._frames.lookup(child, self._base)).planar
            self.localizer.take_odometry(self._links.time_of(message), pose)

    def _take_sweep(self, sweep: Sweep) -> bool:
        localizer = self.localizer
        localizer.check_scanner(sweep)
        self._trouble = guard.STALLED if localizer.stalled else ""
        latest = max(localizer.odometry.times[-1:], default=-math.inf)
        if sweep.time - latest > self._settings["transform_tolerance"]:
            self._trouble = "no recent odometry"
            return False
        return bool(localizer.update(sweep))

    def _on_scan(self, scan: Any) -> None:
        if not (self._node.running and self.localizer):
            return
        try:
            sweep = self._frames.sweep(scan, self._links.time_of(scan), self._base, self._mount)
        except MissingTransform as error:
            self._trouble = f"{error}; publish it, or set the parameter `mount`"
            return
        nearest, farthest = (self._settings[f"laser_{end}_range"] for end in ("min", "max"))
        farthest = min(sweep.farthest, farthest if farthest > 0 else math.inf)
        self._trouble, sweep = "", sweep._replace(farthest=farthest)
        if nearest > 0:
            sweep.ranges[(sweep.ranges > 0) & (sweep.ranges < nearest)] = math.nan
        updated = self._take_sweep(sweep)
        if self.localizer.odometry.times and not self._trouble:
            self._publish_belief(scan.header.stamp, sweep.time, updated)

    def _publish_belief(self, stamp: Any, time: float, updated: bool) -> None:
        estimate = self.localizer.estimate(time)
        if self._tf and self._settings["tf_broadcast"]:
            self._broadcast(time, estimate.pose)
        if not updated:
            return
        message, covariance = PoseWithCovarianceStamped(), np.zeros((6, 6))
        message.header.stamp, message.header.frame_id = stamp, self._global
        covariance[_PLANAR] = estimate.covariance
        message.pose.pose, message.pose.covariance = (
            pose_message(*estimate.pose),
            covariance.ravel(),
        )
        self._poses.publish(message)
        weighted = self._nav2 and self._particles.get_subscription_count()
        if weighted or self._clouds.get_subscription_count():
            states, weights = self.localizer.belief.digest(_CLOUD)
            poses = list(map(pose_message, *states[:3]))
            self._clouds.publish(PoseArray(header=message.header, poses=poses))
        if weighted:
            pairs = zip(poses, weights.tolist(), strict=True)
            cloud = [self._nav2.Particle(pose=pose, weight=weight) for pose, weight in pairs]
            self._particles.publish(
                self._nav2.ParticleCloud(header=message.header, particles=cloud)
            )

    def _broadcast(self, time: float, pose: Pose) -> None:
        """Stamped ahead, as AMCL does, so that it can be used until the next scan."""
        odom = carried((0.0, 0.0, 0.0), self.localizer.odometry.at(time).planar, pose)
        message = transform_message(self._global, self._odom, *odom)
        message.header.stamp = Time(seconds=time + self._settings["transform_tolerance"]).to_msg()
        self._transforms.publish(self._tf.TFMessage(transforms=[message]))
