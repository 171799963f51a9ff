"""The planner and a simulated robot: `ros2 launch launch/pomcp.launch.py`."""

from pathlib import Path

from launch_ros.actions import Node

from launch import LaunchDescription

HERE = Path(__file__).parent


def generate_launch_description() -> LaunchDescription:
    shared = {"parameters": [str(HERE / "ros-params.yaml")], "output": "screen"}
    robot = [str(HERE / "simulated_robot.py")]
    return LaunchDescription(
        [
            Node(executable="pomcp-ros", **shared),
            Node(executable="python3", arguments=robot, **shared),
        ]
    )
