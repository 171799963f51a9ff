"""Scan-to-command time of the node, beside a node that only echoes. Run it on bare loopback."""

import contextlib
import itertools
import math
import signal
import subprocess
import sys
import time
from typing import Any

import numpy as np
import rclpy
import typer
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped, Twist, TwistStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan

import pomcp_agent as pa
from pomcp_agent.interop.ros.node.links import NEWEST, pose_message

ECHO = """
import rclpy, geometry_msgs.msg as geometry, sensor_msgs.msg as sensors
rclpy.init()
node = rclpy.create_node("echo")
out = node.create_publisher(geometry.TwistStamped, "cmd_vel", 1)
answer = lambda scan: out.publish(geometry.TwistStamped())
node.create_subscription(sensors.LaserScan, "scan", answer, rclpy.qos.qos_profile_sensor_data)
try: rclpy.spin(node)
except BaseException: pass
"""


def delays(command: list[str], world: Any, scans: int, budget: float) -> list[float]:
    """The robot takes a whole step between scans, so that many of them need a search.

    The node also repeats commands on a timer. Its answer is timed by the pose that it sends next.
    """
    node, simulator, taken = rclpy.create_node("timer"), pa.Simulator(world, seed=0), []
    planning = "-c" not in command
    arrivals: list[float] = []
    commands: list[Any] = []
    node.create_subscription(TwistStamped, "cmd_vel", commands.append, 10)
    answer = (PoseWithCovarianceStamped, "amcl_pose") if planning else (TwistStamped, "cmd_vel")
    node.create_subscription(*answer, lambda _: arrivals.append(time.perf_counter()), 10)
    scanner = node.create_publisher(LaserScan, "scan", NEWEST)
    wheels = node.create_publisher(Odometry, "odom", 1)
    goals, ends = node.create_publisher(PoseStamped, "goal_pose", 1), itertools.cycle((-9, 9))

    def spin(seconds: float) -> None:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            rclpy.spin_once(node, timeout_sec=max(end - time.perf_counter(), 0))

    with subprocess.Popen(command) as process, contextlib.ExitStack() as stack:
        stack.callback(process.send_signal, signal.SIGINT)
        while not scanner.get_subscription_count():
            spin(0.2)
        for index in range(scans + 30):
            if index % 30 == 10:
                goals.publish(PoseStamped(pose=pose_message(next(ends), 0, 0)))
                spin(1.0)
            twist = commands[-1].twist if commands else Twist()
            turn = "right-45" if twist.angular.z < 0 else "left-45"
            simulator.state = simulator.state._replace(steps_left=10)
            scan = LaserScan(angle_min=-math.pi, angle_increment=math.tau / 360, range_max=8.0)
            scan.ranges = simulator.step("forward-0.5" if twist.linear.x else turn)[0].tolist()
            (odometry := Odometry()).pose.pose = pose_message(*simulator.state[:3])
            wheels.publish(odometry)
            spin(0.003)
            arrivals.clear()
            sent = time.perf_counter()
            scanner.publish(scan)
            spin(budget + 0.02)
            taken.append(arrivals[0] - sent if arrivals else math.inf)
    node.destroy_node()
    return taken[30:]


def main(scans: int = 400, budget: float = 0.02) -> None:
    rclpy.init()
    world: Any = pa.load("localization", beams=360, goal=(0, 0))
    settings = {
        "autostart": "true",
        "map": world.map,
        "budget": budget,
    }
    planner = [sys.executable, "-m", "pomcp_agent.interop.ros.node", "--ros-args"]
    planner += [part for name, value in settings.items() for part in ("-p", f"{name}:={value}")]
    for name, command in (("echo", [sys.executable, "-c", ECHO]), ("planner", planner)):
        median, high = 1e3 * np.percentile(
            delays(command, world, scans, budget), [50, 99], method="higher"
        )
        print(f"{name}: median {median:.2f} ms, 99% {high:.2f} ms")


if __name__ == "__main__":
    typer.run(main)
