import json
import math

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation
from test_navigation import room

import pomcp_agent as pa
from pomcp_agent.formats.tum import load_tum
from pomcp_agent.interop.ros.transforms import Frames, Transform

LOGS = ROOT.parent / "shared/data/logs"
real = pytest.mark.skipif(not LOGS.exists(), reason="the public logs are absent")
WORLD = room(goal=(3, 2), beams=180, mount=(0.1, 0.05, 1.0), range_noise=0.01, outliers=0.0)
PATH = np.array([(3 + math.cos(a), 2 + math.sin(a), a + 1.6) for a in np.arange(30) * 0.15])


class Writer:
    """A robot that circles in the room. Its scanner is turned, and upside down."""

    def __init__(self, path):
        self.old = path.suffix == ".bag"
        self.store = get_typestore(Stores.ROS1_NOETIC if self.old else Stores.ROS2_JAZZY)
        if self.old:
            fields = "geometry_msgs/TransformStamped[] transforms"
            self.store.register(get_types_from_msg(fields, "tf2_msgs/msg/TFMessage"))
        plugin = rosbag2.StoragePlugin["MCAP" if path.name == "mcap" else "SQLITE3"]
        self.file = (
            rosbag1.Writer(path)
            if self.old
            else rosbag2.Writer(path, version=8, storage_plugin=plugin)
        )
        self.connections = {}

    def make(self, name, *fields):
        return self.store.types[name.replace("/", "/msg/")](*fields)

    def header(self, index, frame):
        stamp = self.make("builtin_interfaces/Time", 1000 + index // 4, index % 4 * 250_000_000)
        return self.make("std_msgs/Header", *[0] * self.old, stamp, "/" * self.old + frame)

    def parts(self, kind, x, y, yaw, roll=0):
        turn = self.make(
            "geometry_msgs/Quaternion", *Rotation.from_euler("xz", [roll, yaw]).as_quat()
        )
        return self.make(f"geometry_msgs/{kind}", x, y, 0), turn

    def write(self, topic, index, message):
        kind = message.__msgtype__
        if topic not in self.connections:
            self.connections[topic] = self.file.add_connection(topic, kind, typestore=self.store)
        serialize = self.store.serialize_ros1 if self.old else self.store.serialize_cdr
        self.file.write(self.connections[topic], 10**12 + index, serialize(message, kind))

    def transform(self, topic, index, parent, child, *pose):
        body = self.make("geometry_msgs/Transform", *self.parts("Vector3", *pose))
        stamped = self.make(
            "geometry_msgs/TransformStamped", self.header(index, parent), child, body
        )
        self.write(topic, index, self.make("tf2_msgs/TFMessage", [stamped]))

    def odometry(self, topic, index, pose):
        still, spread = self.make("geometry_msgs/Vector3", 0, 0, 0), np.zeros(36)
        twist = self.make(
            "geometry_msgs/TwistWithCovariance",
            self.make("geometry_msgs/Twist", still, still),
            spread,
        )
        pose = self.make(
            "geometry_msgs/PoseWithCovariance",
            self.make("geometry_msgs/Pose", *self.parts("Point", *pose)),
            spread,
        )
        self.write(
            topic,
            index,
            self.make("nav_msgs/Odometry", self.header(index, "odom"), "base_link", pose, twist),
        )


def record(path, space="", scans=("scan",), static=True, odom_topic=True):
    writer, robot = Writer(path), pa.Simulator(WORLD, seed=0)
    with writer.file:
        if static:
            writer.transform(f"{space}/tf_static", 0, "base_link", "laser", *WORLD.mount, math.pi)
        for index, (x, y, yaw) in enumerate(PATH):
            drifted = (9 - 1.03 * y, 1.03 * x, yaw + math.pi / 2)
            if odom_topic:
                writer.odometry(f"{space}/odom", index, drifted)
            else:
                writer.transform(f"{space}/tf", index, "odom", "base_link", *drifted)
            robot.state = robot.state._replace(x=x, y=y, heading=yaw)
            ranges, step = robot.step("stop")[0].astype("f4"), -math.tau / 180
            fields = (math.pi, -math.pi - step, step, 0, 0, 0.05, 8, ranges, ranges[:0])
            for name in scans:
                message = writer.make(
                    "sensor_msgs/LaserScan", writer.header(index, "laser"), *fields
                )
                writer.write(f"{space}/{name}", index, message)
    return path


def worst(found):
    turns = np.abs(np.sin((found.poses[:, 2] - PATH[:, 2]) / 2))
    return max(np.hypot(*(found.poses - PATH).T[:2]).max(), turns.max())


@pytest.fixture
def room_map(write, tmp_path):
    Image.fromarray((254 * (WORLD.grid.cells[::-1] == 0)).astype("u1")).save(tmp_path / "m.png")
    keys = "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.2"
    return write("m.yaml", f"image: m.png\nresolution: 0.05\norigin: [0, 0, -nan]\n{keys}")


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.bag", {}), ("sqlite", {"space": "/fleet/r1"}), ("mcap", {"odom_topic": False})],
)
def test_each_kind_of_bag_gives_the_true_path(tmp_path, name, options):
    found = pa.localize(WORLD.grid, record(tmp_path / name, **options))
    assert worst(found) < 0.08 and found.stamps[5] == 1001_250_000_000


def test_the_command_writes_poses_and_pictures_and_compares(pomcp, room_map, write, tmp_path):
    rows = (
        f"{1000 + i / 4} {x} {y + 0.5} 0 0 0 {math.sin(a / 2)} {math.cos(a / 2)}"
        for i, (x, y, a) in enumerate(PATH)
    )
    write("true.tum", "# stamp x y z qx qy qz qw\n" + "\n".join(rows))
    given = ["localize", room_map, record(tmp_path / "mcap"), "--start=4,2,1.6", "--json"]
    run = pomcp(
        *given, "--out", "p.tum", "--reference", "true.tum", "--plot", "p.png", "--gif", "p.gif"
    )
    assert json.loads(run.stdout)["median_error_m"] == pytest.approx(0.5, abs=0.03)
    assert load_tum(tmp_path / "p.tum")[1][:, :2] == pytest.approx(PATH[:, :2], abs=0.08)
    with Image.open(tmp_path / "p.gif") as animation:
        assert animation.n_frames == len(PATH) and (tmp_path / "p.png").exists()
    assert "this is an input" in pomcp(*given, "--plot", "m.png").stderr


def test_it_asks_only_for_what_it_cannot_find(tmp_path):
    bag = record(tmp_path / "sqlite", scans=("front", "back"), static=False)
    with pytest.raises(pa.FormatError, match="choose with --scan: /back, /front"):
        pa.localize(WORLD.grid, bag)
    with pytest.raises(pa.FormatError, match=r"no transform from 'base_link' to 'laser'.*--mount"):
        pa.localize(WORLD.grid, bag, scan="front")
    assert len(pa.localize(WORLD.grid, bag, scan="front", mount=(0, 0, 0)).stamps) == len(PATH)


@pytest.mark.parametrize("name", ["a.bag", "sqlite", "mcap"])
@pytest.mark.parametrize("share", [0, 0.5, 0.8])
def test_a_truncated_bag_is_named(tmp_path, name, share):
    bag = record(tmp_path / name)
    file = bag if bag.is_file() else next(bag.glob(f"{name}.*"))
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(pa.FormatError, match=f"{name}: .*truncated"):
        pa.localize(WORLD.grid, bag)


def test_a_bag_that_lost_its_metadata_is_read(tmp_path):
    (record(tmp_path / "sqlite") / "metadata.yaml").unlink()
    assert worst(pa.localize(WORLD.grid, tmp_path / "sqlite")) < 0.08


@given(st.integers(0, 10**6))
def test_a_lookup_is_the_product_of_matrices(seed):
    rng, frames, poses = np.random.default_rng(seed), Frames(), [np.eye(4)]
    for child in range(1, 7):
        parent, turn, shift = rng.integers(child), Rotation.random(rng=rng), rng.normal(size=3)
        frames.add(str(parent), str(child), 0.0, Transform(tuple(shift), tuple(turn.as_quat())))
        poses.append(poses[parent] @ np.block([[turn.as_matrix(), shift[:, None]], [0, 0, 0, 1]]))
    target, source = rng.integers(7, size=2)
    found, truth = (
        frames.lookup(str(target), str(source)),
        np.linalg.solve(poses[target], poses[source]),
    )
    assert found.shift == pytest.approx(truth[:3, 3]) and found.upside_down == (truth[2, 2] < 0)
    assert Rotation.from_quat(found.rotation).as_matrix() == pytest.approx(truth[:3, :3], abs=1e-9)


@real
def test_the_csail_log():
    found = pa.localize(LOGS / "csail/map.yaml", LOGS / "csail/bag", start=(0.154, 0.068, 0.563))
    metres = found.errors(LOGS / "csail/reference.tum")[:, 0]
    assert np.median(metres[1::2]) < 0.03 and metres.max() < 0.5


@real
@pytest.mark.parametrize(("name", "end"), [("9_23", (8.12, -14.69)), ("final", (9.05, -14.0))])
def test_the_turtlebot_finds_itself_and_never_jumps(name, end):
    found = pa.localize(LOGS / f"turtlebot4/mac_1st_floor_{name}.yaml", LOGS / "turtlebot4/bag")
    assert np.hypot(*np.diff(found.poses[3:], axis=0).T[:2]).max() < 0.3
    assert math.dist(found.poses[-1, :2], end) < 0.15
