"""Builds the few ROS types that have no wheels, into the running Python's environment.

It needs CMake, a C++ compiler, and the wheels of ament and rosidl's generators.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

STAMPED = "geometry_msgs/PoseStamped"
PACKAGES = {
    "tf2_msgs": {"msg/TFMessage.msg": "geometry_msgs/TransformStamped[] transforms"},
    "bond": {
        "msg/Status.msg": "std_msgs/Header header; string id; string instance_id; bool active; "
        "float32 heartbeat_timeout; float32 heartbeat_period"
    },
    "nav2_msgs": {
        "msg/Particle.msg": "geometry_msgs/Pose pose; float64 weight",
        "msg/ParticleCloud.msg": "std_msgs/Header header; Particle[] particles",
        "srv/SetInitialPose.srv": "geometry_msgs/PoseWithCovarianceStamped pose; ---",
        "action/NavigateToPose.action": f"{STAMPED} pose; string behavior_tree; ---; "
        f"uint16 error_code; string error_msg; ---; {STAMPED} current_pose; "
        "builtin_interfaces/Duration navigation_time; "
        "builtin_interfaces/Duration estimated_time_remaining; "
        "int16 number_of_recoveries; float32 distance_remaining",
    },
}
MANIFEST = """<package format="3"><name>{name}</name><version>0.0.0</version>
<description>Types for tests</description><license>MIT</license>
<maintainer email="nobody@example.org">pomcp-agent</maintainer>
<member_of_group>rosidl_interface_packages</member_of_group></package>"""
PROJECT = """cmake_minimum_required(VERSION 3.20)
project({name})
foreach(needed ament_cmake rosidl_default_generators builtin_interfaces std_msgs geometry_msgs)
  find_package(${{needed}} REQUIRED)
endforeach()
rosidl_generate_interfaces({name} {files} DEPENDENCIES builtin_interfaces std_msgs geometry_msgs)
ament_package()
"""


def build(name, files):
    with tempfile.TemporaryDirectory() as folder:
        texts = {file: fields.replace("; ", "\n") + "\n" for file, fields in files.items()}
        texts["package.xml"] = MANIFEST.format(name=name)
        texts["CMakeLists.txt"] = PROJECT.format(name=name, files=" ".join(files))
        for file, text in texts.items():
            Path(folder, file).parent.mkdir(exist_ok=True)
            Path(folder, file).write_text(text)
        options = {"CMAKE_INSTALL_PREFIX": sys.prefix, "CMAKE_PREFIX_PATH": sys.prefix}
        options |= {"Python3_EXECUTABLE": sys.executable, "BUILD_TESTING": "OFF"}
        for arguments in (
            ["-S", ".", "-B", "build", *(f"-D{key}={value}" for key, value in options.items())],
            ["--build", "build", "--target", "install", "--parallel", str(os.cpu_count())],
        ):
            subprocess.run(["cmake", *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def forget_foreign_headers():
    """The wheels' CMake files name Python headers of the machine that built them."""
    for file in Path(sys.prefix, "share").glob("*/cmake/*generator_pyExport.cmake"):
        file.write_text(re.sub(r"(?<=INTERFACE_INCLUDE_DIRECTORIES ).*", '""', file.read_text()))


if __name__ == "__main__":
    forget_foreign_headers()
    for package in PACKAGES.items():
        build(*package)
