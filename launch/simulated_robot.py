"""A differential-drive robot with a scanner, so that the planner's node runs with no hardware.

It plays the map server too. Like many real bases, it holds its last command for ever.
"""

import contextlib
import math

import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import LaserScan

import pomcp_agent as pa
from pomcp_agent.interop.ros.node.links import LATCHED, installed, pose_message, transform_message

STEP_SECONDS, STEPS_PER_SCAN, BEAMS = 0.02, 4, 360
SLIP = 0.03


class SimulatedRobot(Node):
    def __init__(self, **options: object) -> None:
        super().__init__("simulated_robot", **options)
        defaults = {
            "map": "",
            "start": [-6.0, 3.0, 0.0],
            "mount": [0.0, 0.0, 0.0],
            "stamped": False,
        }
        map_file, start, mount, stamped = (
            self.declare_parameter(*pair).value for pair in defaults.items()
        )
        tf = installed("tf2_msgs", "msg")
        self.frame, mount = ("base_scan", mount) if tf else ("base_link", [0.0, 0.0, 0.0])
        self.world = pa.load(
            map_file or "localization", beams=BEAMS, mount=mount, outliers=0.002, goal=start[:2]
        )
        self.scanner, self.rng = pa.Simulator(self.world), np.random.default_rng(0)
        self.pose, self.odometry, self.velocity = np.array(start), np.zeros(3), (0.0, 0.0)
        self.scanning, self.steps = True, 0
        self.scans = self.create_publisher(LaserScan, "scan", qos_profile_sensor_data)
        self.odometries = self.create_publisher(Odometry, "odom", 10)
        self.truths = self.create_publisher(PoseStamped, "true_pose", 10)
        self.maps = self.create_publisher(OccupancyGrid, "map", LATCHED)
        self.create_subscription(TwistStamped if stamped else Twist, "cmd_vel", self.obey, 10)
        self.publish_map(self.world.grid)
        self.tf = tf and tf.TFMessage
        if tf:
            self.transforms = self.create_publisher(self.tf, "/tf", 100)
            fixed = self.tf(transforms=[transform_message("base_link", self.frame, *mount)])
            self.create_publisher(self.tf, "/tf_static", LATCHED).publish(fixed)
        self.create_timer(STEP_SECONDS, self.step)

    def publish_map(self, grid: pa.OccupancyMap) -> None:
        message = OccupancyGrid(data=grid.cells.ravel().tolist())
        message.header.frame_id, message.info.resolution = "map", grid.resolution
        message.info.height, message.info.width = grid.cells.shape
        message.info.origin = pose_message(*grid.origin)
        self.maps.publish(message)

    def obey(self, command: Twist | TwistStamped) -> None:
        twist = getattr(command, "twist", command)
        self.velocity = twist.linear.x, twist.angular.z

    def step(self) -> None:
        for pose, slip in ((self.pose, self.rng.normal(1, SLIP, 2)), (self.odometry, 1.0)):
            ahead, turn = np.multiply(self.velocity, STEP_SECONDS) * slip
            pose += ahead * math.cos(pose[2]), ahead * math.sin(pose[2]), turn
        odometry, truth = (
            Odometry(child_frame_id="base_link"),
            PoseStamped(pose=pose_message(*self.pose)),
        )
        odometry.header.stamp = truth.header.stamp = self.get_clock().now().to_msg()
        odometry.header.frame_id, truth.header.frame_id = "odom", "map"
        odometry.pose.pose = pose_message(*self.odometry)
        self.odometries.publish(odometry)
        self.truths.publish(truth)
        if self.tf:
            moving = transform_message("odom", "base_link", *self.odometry)
            moving.header.stamp = odometry.header.stamp
            self.transforms.publish(self.tf(transforms=[moving]))
        self.steps += 1
        if self.scanning and self.steps % STEPS_PER_SCAN == 0:
            self.scanner.state = self.scanner.state._replace(
                x=self.pose[0], y=self.pose[1], heading=self.pose[2]
            )
            ranges = self.scanner.step("stop")[0]  # the one action that senses without moving
            scan = LaserScan(angle_min=-math.pi, angle_increment=math.tau / BEAMS, range_min=0.05)
            scan.angle_max, scan.range_max = math.pi - scan.angle_increment, self.world.max_range
            scan.header.stamp, scan.header.frame_id = odometry.header.stamp, self.frame
            scan.ranges = np.where(ranges < scan.range_max, ranges, math.inf).tolist()
            self.scans.publish(scan)


if __name__ == "__main__":
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(SimulatedRobot())
