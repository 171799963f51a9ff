import importlib.util
import math
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pomcp_agent as pa

rclpy = pytest.importorskip("rclpy")
pytest.importorskip("nav2_msgs", reason="run tests/build_ros_types.py")
pytestmark = [
    pytest.mark.isolated,
    pytest.mark.skipif(len(socket.if_nameindex()) > 1, reason="DDS runs only on bare loopback"),
]

from action_msgs.msg import GoalStatus  # noqa: E402
from bond.msg import Status  # noqa: E402
from diagnostic_msgs.msg import DiagnosticArray  # noqa: E402
from geometry_msgs.msg import PoseArray, PoseStamped, PoseWithCovarianceStamped, Twist  # noqa: E402
from nav2_msgs.action import NavigateToPose  # noqa: E402
from nav2_msgs.msg import ParticleCloud  # noqa: E402
from nav2_msgs.srv import SetInitialPose  # noqa: E402
from rclpy.action import ActionClient  # noqa: E402
from rclpy.executors import SingleThreadedExecutor  # noqa: E402
from rclpy.parameter import Parameter  # noqa: E402
from rclpy.qos import qos_profile_sensor_data  # noqa: E402
from std_msgs.msg import Int32, String  # noqa: E402
from std_srvs.srv import Empty  # noqa: E402
from tf2_msgs.msg import TFMessage  # noqa: E402

from pomcp_agent.interop.ros.node import LATCHED, PlannerNode, pose_message  # noqa: E402

LAUNCH = Path(__file__).parents[1] / "launch"
spec = importlib.util.spec_from_file_location("simulated_robot", LAUNCH / "simulated_robot.py")
spec.loader.exec_module(simulated := importlib.util.module_from_spec(spec))
ARGUMENTS = ["--ros-args", "--params-file", str(LAUNCH / "ros-params.yaml")]


def overrides(values):
    return {"parameter_overrides": [Parameter(name, value=value) for name, value in values.items()]}


def guess(x=-6.1, y=2.9, yaw=0.1):
    message = PoseWithCovarianceStamped()
    message.pose.pose, message.pose.covariance[[0, 7, 35]] = pose_message(x, y, yaw), 0.04
    return message


def goal(x, y, yaw=0.0, frame="map"):
    message = PoseStamped(pose=pose_message(x, y, yaw))
    message.header.frame_id = frame
    return message


class Rig:
    """The robot's scanner is turned by 90 degrees, and it starts at (-6, 3, 0)."""

    def __init__(self, robot=None, node=True, as_amcl=False, **settings):
        self.robot = simulated.SimulatedRobot(**overrides(robot or {}))
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.robot)
        self.node = node and PlannerNode(as_amcl, **overrides(settings))
        if node:
            self.executor.add_node(self.node)
            self.node.trigger_configure()
        self.reports = self.listen(DiagnosticArray, "/diagnostics")

    def until(self, condition, seconds=40):
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            self.executor.spin_once(timeout_sec=0.01)
        return True

    def wait(self, seconds):
        self.until(lambda: False, seconds)

    def says(self, words, seconds=40):
        self.reports.clear()
        return self.until(lambda: any(words in r.status[0].message for r in self.reports), seconds)

    def listen(self, kind, topic, profile=10):
        self.robot.create_subscription(kind, topic, (heard := []).append, profile)
        assert self.until(lambda: self.robot.count_publishers(topic))
        return heard

    def send(self, topic, message):
        publisher = self.robot.create_publisher(type(message), topic, 1)
        assert self.until(publisher.get_subscription_count)
        publisher.publish(message)
        self.wait(0.3)

    def answer(self, future):
        assert self.until(future.done)
        return future.result()

    def call(self, kind, name, **fields):
        client = self.robot.create_client(kind, name)
        assert self.until(client.service_is_ready)
        return self.answer(client.call_async(kind.Request(**fields)))

    def start(self):
        if self.node:
            self.node.trigger_activate()
        assert self.says("waiting for a goal")
        self.send("initialpose", guess())

    def drive_to(self, *target, **named):
        self.start()
        self.send("goal_pose", goal(*target, **named))
        assert self.until(lambda: self.robot.velocity[0] > 0)

    def stops(self):
        return self.until(lambda: self.robot.velocity == (0, 0), 5) and not self.until(
            lambda: self.robot.velocity != (0, 0), 1
        )


@pytest.fixture
def ros(monkeypatch, worker_id):
    monkeypatch.setenv("ROS_DOMAIN_ID", worker_id.removeprefix("gw").replace("master", "0"))
    rclpy.init(args=ARGUMENTS)
    rigs = []
    yield lambda **settings: rigs.append(Rig(**settings)) or rigs[0]
    if rigs and rigs[0].node:
        rigs[0].node.on_cleanup(None)
    rclpy.shutdown()


def test_it_reaches_a_goal_in_the_odom_frame_over_a_new_map_and_then_is_silent(ros):
    rig = ros()
    poses = rig.listen(PoseWithCovarianceStamped, "amcl_pose", LATCHED)
    clouds, commands = rig.listen(PoseArray, "particlecloud"), rig.listen(Twist, "cmd_vel")
    rig.drive_to(0.5, -3.0, 1.0, frame="odom")
    grid = rig.robot.world.grid
    rig.robot.publish_map(
        pa.OccupancyMap(np.pad(grid.cells, (0, 20)), grid.resolution, grid.origin)
    )
    assert rig.says("goal reached") and rig.stops()
    assert math.dist(rig.robot.pose[:2], (-5.5, 0)) < 0.55
    assert abs(math.remainder(rig.robot.pose[2] - 1, math.tau)) < 0.3
    position = poses[-1].pose.pose.position
    assert math.dist((position.x, position.y), rig.robot.pose[:2]) < 0.15 and clouds[-1].poses
    commands.clear()
    assert not rig.until(lambda: commands, 0.5)


@pytest.mark.parametrize("cause", ["scans stop", "deactivation", "shutdown", "error"])
def test_the_robot_stops(ros, cause):
    (rig := ros(robot={"stamped": cause == "deactivation"})).drive_to(10.0, 0.0)
    if cause == "scans stop":
        rig.robot.scanning = False
        rig.wait(0.7)
    elif cause == "error":
        rig.node.mode.localizer.localize = None
        assert rig.says("TypeError")
    else:
        rig.node.trigger_deactivate() if cause == "deactivation" else rig.node.trigger_shutdown()
    assert rig.stops()


def test_a_terminated_process_sends_a_stop(ros):
    with subprocess.Popen(
        [sys.executable, "-m", "pomcp_agent.interop.ros.node", *ARGUMENTS]
    ) as run:
        try:
            (rig := ros(node=False)).drive_to(10.0, 0.0)
            run.send_signal(signal.SIGTERM)
            assert rig.stops() and run.wait(10) == 0
        finally:
            run.kill()


def test_it_says_what_it_lacks(ros):
    rig = ros()
    rig.start()
    rig.send("goal_pose", goal(0, 0, frame="moon"))
    assert rig.says("no transform from 'base_link' to 'moon'")
    rig.robot.frame = "unknown_laser"
    assert rig.says("no transform from 'base_link' to 'unknown_laser'")
    rig.robot.destroy_subscription(next(s for s in rig.robot.subscriptions if s.topic == "cmd_vel"))
    assert rig.says("nothing listens to cmd_vel")


def test_navigate_to_pose_succeeds_aborts_and_is_cancelled(ros):
    (rig := ros()).start()
    client, feedback = ActionClient(rig.robot, NavigateToPose, "navigate_to_pose"), []
    assert rig.until(client.server_is_ready)

    def begin(*target):
        request = NavigateToPose.Goal(pose=goal(*target))
        return rig.answer(client.send_goal_async(request, feedback.append))

    outcome = rig.answer(begin(100.0, 0.0).get_result_async())
    assert outcome.status == GoalStatus.STATUS_ABORTED and "off the map" in outcome.result.error_msg
    replaced, cancelled = begin(10.0, 0.0), begin(9.0, 0.0)
    assert rig.answer(replaced.get_result_async()).status == GoalStatus.STATUS_ABORTED
    assert rig.until(lambda: feedback and 15 < feedback[-1].feedback.distance_remaining < 20)
    cancelled.cancel_goal_async()
    assert rig.answer(cancelled.get_result_async()).status == GoalStatus.STATUS_CANCELED
    assert rig.stops()
    assert rig.answer(begin(-6.5, 2.0).get_result_async()).status == GoalStatus.STATUS_SUCCEEDED
    assert math.dist(rig.robot.pose[:2], (-6.5, 2)) < 0.55


def test_it_stands_in_for_amcl(ros):
    start = {"initial_pose.x": -6.1, "initial_pose.y": 3.1, "set_initial_pose": True}
    rig = ros(as_amcl=True, base_frame_id="base_link", **start)
    beats, transforms = rig.listen(Status, "bond"), rig.listen(TFMessage, "/tf")
    clouds = rig.listen(ParticleCloud, "particle_cloud", qos_profile_sensor_data)
    poses = rig.listen(PoseWithCovarianceStamped, "amcl_pose", LATCHED)
    rig.node.trigger_activate()
    assert rig.until(lambda: len(clouds) > 1 and beats) and not rig.robot.count_publishers(
        "cmd_vel"
    )
    assert (beats[-1].id, beats[-1].active) == ("amcl", True)
    assert sum(particle.weight for particle in clouds[-1].particles) == pytest.approx(1)
    own = [t for message in transforms for t in message.transforms if t.header.frame_id == "map"][
        -1
    ]
    shift, ahead = own.transform.translation, own.header.stamp.sec - poses[-1].header.stamp.sec
    assert (
        own.child_frame_id == "odom" and ahead >= 0 and math.dist((shift.x, shift.y), (-6, 3)) < 0.1
    )

    assert rig.says("probability 1.00")
    rig.call(Empty, "reinitialize_global_localization")  # twelve offices look the same
    assert rig.until(lambda: re.search(r"probability 0\.[012]", rig.reports[-1].status[0].message))
    rig.call(SetInitialPose, "set_initial_pose", pose=guess())
    rig.call(Empty, "request_nomotion_update")
    assert rig.says("probability 1.00") and abs(poses[-1].pose.pose.position.x + 6) < 0.1
    rig.node.trigger_deactivate()
    assert rig.until(lambda: not beats[-1].active)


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
