"""Among people and things that the map does not show."""

import math

import numpy as np
import pytest
from test_navigation import OFFICES, error, place, room

import pomcp_agent as pa

KNOWN = {"start": (1, 1.5, 0), "start_spread": (0.01, 0.01), "goal": (7, 1.5)}


def two_doors(**options):
    """8 m by 6 m, with a wall across the middle that has doors at y = 1.5 and y = 5."""
    cells = np.zeros((120, 160), np.int8)
    cells[:, 79:82], cells[100:, :15], cells[:10, 140:] = 100, 100, 100
    cells[19:41, 79:82] = cells[89:111, 79:82] = 0
    return pa.MapWorld(pa.OccupancyMap(cells, 0.05), **KNOWN | options)


NEAR_DOOR, FAR_DOOR = (4, 0.9, 4, 2.1), (4, 4.4, 4, 5.6)


def play(agent, robot, steps):
    decision, trail = agent.act(), []
    for _ in range(steps):
        scan, _, done = robot.step(decision.action)
        trail.append(robot.state[:2])
        if done:
            break
        decision = agent.step(scan)
    return np.array(trail)


def started(world, seed=0, **settings):
    agent, robot = (
        pa.Agent(world, seed=seed, **settings or {"simulations": 300}),
        pa.Simulator(world, seed=seed),
    )
    agent.reset(robot.reset())
    return agent, robot


def test_the_simulator_shows_things_and_doors_and_collides_with_them():
    quiet = dict.fromkeys(("range_noise", "outliers", "turn_noise", "distance_noise"), 0)
    world = two_doors(unmapped=[(3, 3, 1)], closed_doors=[NEAR_DOOR], beams=4, **quiet)
    place(robot := pa.Simulator(world), 2, 1.5, 0)
    assert robot.step("forward-1.0")[0] == pytest.approx([3, 1.5, 0.97, 1], abs=0.03)
    assert robot.step("forward-1.0")[1] == -101 and robot.state.x == 3


def test_people_walk_and_beams_are_dropped():
    robot = pa.Simulator(two_doors(people=4, dropped_beams=0.25), seed=0)
    robot.reset()
    steps = [(robot.step("left-15")[0], robot.state.people[:, :2]) for _ in range(60)]
    scans, places = map(np.array, zip(*steps, strict=True))
    assert np.isinf(scans).mean() == pytest.approx(0.25, abs=0.03)
    assert (np.linalg.norm(np.diff(places, axis=0), axis=2).mean(axis=0) > 0.1).all()
    assert np.linalg.norm(places - robot.state[:2], axis=2).min() > 0.42


@pytest.mark.parametrize("hidden", [0.5, 0.8, 1.0])
def test_a_tracked_place_survives_whatever_shortens_beams(hidden):
    world, rng = (
        OFFICES.changed(start=(-6, 0, 0), start_spread=(0.01, 0.01)),
        np.random.default_rng(0),
    )
    agent, robot = started(world, simulations=1)
    for step in range(40):
        scan, beams = robot.step("stop")[0], (step // 5 * 9 + np.arange(int(60 * hidden))) % 60
        robot.state = robot.state._replace(stopped=False)
        scan[beams] = np.minimum(
            scan[beams], rng.uniform(0.4, 0.9) + rng.normal(0, 0.05, len(beams))
        )
        agent.observe(scan, control=(0, 0, 0))
        assert error(agent, robot) < 0.25


def test_probability_falls_when_no_place_fits():
    agent, robot = started(two_doors(), simulations=1)
    assert agent.belief.estimate().probability > 0.9
    for _ in range(4):
        agent.observe(np.full(60, 7.0), control=(0, 0, 0))
    assert agent.belief.estimate().probability < 0.2 and error(agent, robot) < 1.5


def test_poor_odometry_needs_no_tuning():
    (agent, robot), rng = (
        started(two_doors(start=(2, 3, 0)), simulations=1),
        np.random.default_rng(1),
    )
    for action in ["forward-0.5", "left-45"] * 30:
        before, scan = robot.state, robot.step(action)[0]
        shift = complex(robot.state.x - before.x, robot.state.y - before.y) * np.exp(
            -1j * before.heading
        )
        motion = shift.real, shift.imag, robot.state.heading - before.heading
        agent.observe(scan, control=motion + rng.normal(0, [0.1, 0.1, 0.2]))
        assert error(agent, robot) < 0.15


@pytest.mark.parametrize(
    "options", [{"unmapped": [(2.5, 1.5, 1.2)]}, {"closed_doors": [NEAR_DOOR]}]
)
@pytest.mark.parametrize("dropped", [0.0, 0.25])
def test_it_goes_round(options, dropped):
    agent, robot = started(two_doors(**options, dropped_beams=dropped))
    assert play(agent, robot, 100)[:, 1].max() > 2.3 and robot.success


def test_it_says_when_no_way_is_left_and_goes_on_when_a_door_opens(tmp_path):
    agent, robot = started(world := two_doors(closed_doors=[NEAR_DOOR, FAR_DOOR]))
    while not agent.belief.blocked and robot.steps < 70:
        play(agent, robot, 5)
    assert agent.belief.blocked and not robot.state.collided and not robot.terminal
    assert np.abs(agent.belief.obstacles()[:, 0] - 4).max() < 0.3
    agent.set_model(world.changed(goal=(7, 2)))
    assert agent.act() and agent.belief.blocked
    robot.state = robot.state._replace(boxes=robot.state.boxes + 100)
    assert play(agent, robot, 60)[-1, 0] > 6 and not agent.belief.blocked


def test_a_route_that_is_spread_over_ticks_is_the_same():
    agent, robot = started(two_doors(closed_doors=[NEAR_DOOR], start=(3, 1.5, 0)))
    for _ in range(12):
        agent.step(robot.step("left-15")[0], action="left-15")
    whole, router = agent.belief.route(), agent.belief._obstacles.routers[0]
    router.allowance, router.length, ticks = 100, 0, 0
    while not router.length:
        agent.planner.forget()
        ticks += bool(agent.act())
    assert ticks > 5 and np.array_equal(agent.belief.route(), whole) and whole[:, 1].max() > 4.4


def test_goals_are_reached_among_people():
    world = OFFICES.changed(people=5, unmapped=3, start=(-6, 3, 0))
    results = pa.run(pa.Agent(world, simulations=300), pa.Simulator(world), episodes=8, seed=0)
    assert results.success_rate == 1


@pytest.mark.parametrize("yaw", [-2.5, 1.0])
def test_it_stops_with_the_goals_heading(yaw):
    agent, robot = started(room(start=(2, 1, 0), goal=(4, 2.5, yaw)))
    play(agent, robot, 60)
    assert robot.success and abs(math.remainder(robot.state.heading - yaw, math.tau)) < 0.25
    place(robot, 4, 2.5, yaw + 0.3)
    assert robot.step("stop")[1] == -250
