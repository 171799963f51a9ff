import importlib.util
import math
import socket
import time
from pathlib import Path

import pytest

rclpy = pytest.importorskip("rclpy")
pytestmark = [
    pytest.mark.isolated,
    pytest.mark.skipif(len(socket.if_nameindex()) > 1, reason="DDS runs only on bare loopback"),
]

from geometry_msgs.msg import PoseArray, PoseStamped, PoseWithCovarianceStamped  # noqa: E402
from rclpy.executors import SingleThreadedExecutor  # noqa: E402
from rclpy.parameter import Parameter  # noqa: E402
from std_msgs.msg import Int32, String  # noqa: E402

from pomcp_agent.interop.ros.node import LATCHED, PlannerNode, pose_message  # noqa: E402

LAUNCH = Path(__file__).parents[1] / "launch"
spec = importlib.util.spec_from_file_location("simulated_robot", LAUNCH / "simulated_robot.py")
spec.loader.exec_module(simulated := importlib.util.module_from_spec(spec))


class Rig:
    def __init__(self, **overrides):
        parameters = [Parameter(name, value=value) for name, value in overrides.items()]
        self.node, self.robot = (
            PlannerNode(parameter_overrides=parameters),
            simulated.SimulatedRobot(),
        )
        self.executor = SingleThreadedExecutor()
        for node in (self.node, self.robot):
            self.executor.add_node(node)
        self.node.trigger_configure()

    def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            self.executor.spin_once(timeout_sec=0.01)
        return True

    def listen(self, kind, topic, profile=10):
        self.robot.create_subscription(kind, topic, (heard := []).append, profile)
        assert self.until(lambda: self.robot.count_publishers(topic))
        return heard

    def send(self, topic, message):
        publisher = self.robot.create_publisher(type(message), topic, 1)
        assert self.until(publisher.get_subscription_count)
        publisher.publish(message)
        self.until(lambda: False, 0.3)

    def drive_to(self, x, y):
        self.node.trigger_activate()
        guess = PoseWithCovarianceStamped()
        guess.pose.pose = pose_message(-6.1, 2.9, 0.1)
        guess.pose.covariance[[0, 7, 35]] = 0.04
        self.send("initialpose", guess)
        self.send("goal_pose", PoseStamped(pose=pose_message(x, y, 0)))
        assert self.until(lambda: self.robot.velocity[0] > 0)

    def stops(self):
        return self.until(lambda: self.robot.velocity == (0, 0), 5) and not self.until(
            lambda: self.robot.velocity != (0, 0), 1.5
        )


@pytest.fixture
def ros():
    rclpy.init(args=["--ros-args", "--params-file", str(LAUNCH / "ros-params.yaml")])
    yield Rig
    rclpy.shutdown()


def test_the_simulated_robot_reaches_its_goal(ros):
    rig = ros()
    poses = rig.listen(PoseWithCovarianceStamped, "amcl_pose", LATCHED)
    clouds = rig.listen(PoseArray, "particlecloud")
    rig.drive_to(-4.0, 0.0)
    assert rig.until(lambda: rig.node._pilot.status == "goal reached", 120)
    assert math.dist(rig.robot.pose[:2], (-4, 0)) < 0.5 and rig.stops()
    position = poses[-1].pose.pose.position
    assert math.dist((position.x, position.y), rig.robot.pose[:2]) < 0.15 and clouds[-1].poses


@pytest.mark.parametrize("cause", ["scans stop", "deactivation", "shutdown", "error"])
def test_the_robot_stops(ros, cause):
    (rig := ros()).drive_to(10.0, 0.0)
    if cause == "scans stop":
        rig.robot.scanning = False
        rig.until(lambda: False, 0.7)
    elif cause == "error":
        rig.node._pilot.localize = None
        assert rig.until(lambda: rig.node._fault)
    else:
        rig.node.trigger_deactivate() if cause == "deactivation" else rig.node.trigger_shutdown()
    assert rig.stops()


def test_generic_mode_acts_only_while_active(ros):
    rig = ros(world="tiger", budget="2ms")
    names = rig.listen(String, "action_name")
    rig.send("observation", Int32(data=0))
    assert names == []
    rig.node.trigger_activate()
    for _ in range(2):
        rig.send("observation", Int32(data=0))
    assert rig.until(lambda: len(names) == 3)
    assert [name.data for name in names] == ["listen", "listen", "open-right"]
