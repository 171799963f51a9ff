"""The node's driving, with no ROS, against the habits of real scanners."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from test_clutter import FAR_DOOR, NEAR_DOOR, two_doors
from test_navigation import room

import pomcp_agent as pa
from pomcp_agent.interop.ros import pilot
from pomcp_agent.interop.ros.messages import sweep_of
from pomcp_agent.interop.ros.pilot import HALT, Limits, Pilot


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    monkeypatch.setattr(
        pilot, "Agent", lambda world, budget: pa.Agent(world, simulations=250, seed=0)
    )


class Base:
    """A robot that obeys a pilot. `driver` changes the ranges as a real one might."""

    def __init__(
        self, world=None, start=(2, 1, 0), goal=(5, 3), driver=None, mount=(0, 0, 0), flip=False
    ):
        self.world = (world or room(goal=(3, 2))).changed(
            beams=360, outliers=0.0, range_noise=0.02, mount=mount
        )
        self.pilot = Pilot(self.world.grid, {}, Limits(max_speed=0.5), 0.005)
        self.simulator, self.rng = pa.Simulator(self.world, seed=0), np.random.default_rng(0)
        self.pose, self.time, self.driver, self.flip = np.array(start, float), 0.0, driver, flip
        self.pilot._rng = self.rng
        self.pilot.set_pose(start, np.zeros((3, 3)))
        self.pilot.set_goal(*goal)

    def scan(self, front):
        x, y, heading = self.pose
        self.simulator.state = self.simulator.state._replace(x=x, y=y, heading=heading)
        ranges, reach = self.simulator.step("stop")[0], self.world.max_range
        ranges[ranges >= reach] = math.inf
        if front is not None:
            ranges[156:206] = front
        ranges = self.driver(ranges, self.rng) if self.driver else ranges
        first, step = -math.pi, math.tau / len(ranges)
        if self.flip:
            ranges, first = ranges[::-1], first + step
        message = SimpleNamespace(ranges=ranges, angle_min=first, angle_increment=step)
        message.range_min, message.range_max = 0.05, reach
        return sweep_of(message, self.time, self.world.mount, self.flip)

    def step(self, scans=True, odometry=True, front=None):
        self.time += 0.1
        if odometry:
            self.pilot.take_odometry(self.time, tuple(self.pose + np.array([7, 7, 0])))
        if scans:
            self.pilot.must_halt_for(sweep := self.scan(front))
            self.pilot.localize(sweep)
        speed, turn = command = self.pilot.command(self.time)
        self.pose += 0.1 * np.array(
            [speed * math.cos(self.pose[2]), speed * math.sin(self.pose[2]), turn]
        )
        return command

    def arrives(self, steps=700):
        goal = self.pilot.goal[:2]
        reached = any(self.step() and self.pilot.status == "goal reached" for _ in range(steps))
        return reached and math.dist(self.pose[:2], goal) < 0.5


def test_it_drives_to_the_goal_within_its_limits():
    base = Base(goal=(4.2, 2.5, 2.0))
    commands = np.array([HALT, *(base.step() for _ in range(300))])
    assert base.pilot.status == "goal reached" and math.dist(base.pose[:2], (4.2, 2.5)) < 0.5
    assert abs(math.remainder(base.pose[2] - 2, math.tau)) < 0.27
    assert (np.abs(commands) <= (0.5, 0.8)).all() and tuple(commands[-1]) == HALT
    assert (np.abs(np.diff(commands, axis=0)) < (0.1001, 0.3001)).all()


def mast(ranges, rng):
    ranges[0] = -math.inf
    return ranges


def dark(ranges, rng):
    return np.where(rng.random(360) < 0.25, math.inf, ranges)


def uneven(ranges, rng):
    return ranges[:: rng.choice([1, 2, 3, 5])]


@pytest.mark.parametrize(
    "habit",
    [
        {"driver": mast},
        {"driver": dark},
        {"driver": uneven},
        {"mount": (-0.04, 0, 1.57), "flip": True},
    ],
)
def test_it_copes_with_real_scanners(habit):
    base = Base(**habit)
    assert base.arrives() and math.dist(base.pilot.estimate().pose[:2], base.pose[:2]) < 0.1


@pytest.mark.parametrize("nothing", [0.0, math.nan, math.inf])
def test_a_short_scanner_crosses_open_space(nothing):
    hall = pa.MapWorld(
        pa.OccupancyMap(np.zeros((100, 140), np.int8), 0.1), max_range=3.5, goal=(7, 5)
    )
    base = Base(hall, (1, 5, 0), (12, 5), lambda ranges, _: np.where(ranges < 3.5, ranges, nothing))
    assert base.arrives()


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ({"scans": False}, "no recent scan"),
        ({"odometry": False}, "no recent odometry"),
        *(({"front": r}, "") for r in (0.3, 0.02, 0, math.nan, -math.inf)),
    ],
)
def test_it_stops_for_stale_data_and_obstacles(trouble, reason):
    base = Base()
    next(speed for speed, _ in (base.step() for _ in range(100)) if speed)
    speeds = [base.step(**trouble)[0] for _ in range(15)]
    assert not any(speeds[0 if "front" in trouble else 6 :]) and reason in base.pilot.status


@pytest.mark.parametrize("nothing", [math.inf, 0.0])
def test_a_stalled_scanner_stops_it_until_returns_come(nothing):
    base = Base()
    next(speed for speed, _ in (base.step() for _ in range(100)) if speed)
    base.driver = lambda ranges, _: np.full(360, nothing)
    assert {base.step() for _ in range(20)} == {HALT}
    assert base.pilot.status == "stopped: the scanner returns nothing"
    base.driver = None
    assert base.arrives()


def test_it_goes_round_a_pallet():
    assert Base(two_doors(unmapped=[(2.5, 1.5, 1.0)]), (1, 1.5, 0), (7, 1.5)).arrives(1200)


def test_it_says_when_no_way_is_left():
    base = Base(two_doors(closed_doors=[NEAR_DOOR, FAR_DOOR]), (1, 1.5, 0), (7, 1.5))
    said = "no way to the goal is left"
    assert any(base.step() and said in base.pilot.status for _ in range(600)) and base.pose[0] < 3.8


def test_a_goal_with_no_route_is_never_called_reached():
    base = Base(goal=(5.3, 0.5))
    commands = [base.step() for _ in range(60)]
    assert base.pilot.status == "stopped: no route to the goal" and commands[-1] == HALT


def test_a_new_map_keeps_the_pose_and_the_goal_while_that_is_free():
    base = Base()
    for _ in range(20):
        base.step()
    cells = np.pad(base.world.grid.cells, 10, constant_values=100)
    base.pilot.set_map(pa.OccupancyMap(cells, 0.05, (-0.5, -0.5, 0)))
    assert (
        base.pilot.goal == (5, 3) and math.dist(base.pilot.estimate().pose[:2], base.pose[:2]) < 0.1
    )
    cells[60:, 100:] = 100
    base.pilot.set_map(pa.OccupancyMap(cells, 0.05, (-0.5, -0.5, 0)))
    assert base.pilot.goal is None and "on the new map" in base.pilot.status
