import math
import pickle

import numpy as np
import pytest

import pomcp_agent as pa

OFFICES = pa.load("localization")


def room(origin=(0.0, 0.0, 0.0), **options):
    """6 m by 4 m, with a cupboard in one corner and a sealed box."""
    cells = np.zeros((80, 120), np.int8)
    cells[50:, :20] = cells[:22, 90:] = 100
    cells[2:20, 95:118] = 0
    return pa.MapWorld(pa.OccupancyMap(cells, 0.05, origin), **options)


def place(simulator, x, y, heading):
    simulator.reset()
    simulator.state = simulator.state._replace(x=x, y=y, heading=heading)


def error(agent, simulator):
    x, y, heading = agent.belief.estimate().pose - simulator.state[:3]
    return math.hypot(x, y) + abs(math.remainder(heading, math.tau))


@pytest.mark.parametrize("yaw", [0.0, 1.0])
def test_scans_and_moves_follow_the_geometry_in_the_map_frame(yaw):
    def in_map(x, y):
        return 5 + x * math.cos(yaw) - y * math.sin(yaw), -2 + x * math.sin(yaw) + y * math.cos(yaw)

    quiet = {"range_noise": 0, "outliers": 0, "turn_noise": 0, "distance_noise": 0}
    world = room(
        (5.0, -2.0, yaw), goal=in_map(5, 2), beams=4, max_range=2.8, mount=(0.1, 0, 0), **quiet
    )
    place(simulator := pa.Simulator(world), *in_map(3, 1.5), yaw)
    ranges, reward, _ = simulator.step("forward-1.0")
    assert (*simulator.state[:2], reward) == pytest.approx((*in_map(4, 1.5), -1))
    assert ranges == pytest.approx([2.8, 1.5, 1.9, 2.5], abs=0.03)
    assert simulator.step("forward-1.0")[1] == -1
    assert simulator.step("forward-1.0")[1] == -101 and simulator.state.collided
    assert simulator.state[:2] == pytest.approx(in_map(5, 1.5))


@pytest.mark.parametrize(("x", "reward"), [(3.45, 100), (3.55, -250)])
def test_stop_pays_only_at_the_goal(x, reward):
    place(simulator := pa.Simulator(room(goal=(3, 2))), x, 2, 0)
    assert simulator.step("stop")[1:] == (reward, True)
    assert simulator.success == (reward > 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": (0.5, 3.5)}, "lies in a wall"),
        ({"goal": (3, 0.1)}, "out of reach"),
        ({"goal": (5.3, 0.5), "start": (3, 2, 0)}, "out of reach from the start"),
        ({"goal": (1,)}, r"goal must be \[x, y\]"),
        ({"people": -1}, "people must be a count"),
        ({"unmapped": [1, 2, 3]}, r"each of unmapped must be \[x, y, side\]"),
        ({"radius": 3.0, "goal": (3, 2)}, "fits nowhere"),
        ({"field_of_view": 270}, "radians"),
    ],
)
def test_bad_settings_are_explained(options, message):
    with pytest.raises(pa.ModelError, match=message):
        room(**options)


def test_a_lost_robot_among_alike_offices_reaches_drawn_goals():
    agent, simulator = pa.Agent(OFFICES, simulations=600), pa.Simulator(OFFICES)
    planned = pa.run(agent, simulator, episodes=12, seed=3)
    guessed = pa.run(pa.Baseline(OFFICES), simulator, episodes=12, seed=3)
    assert planned.success_rate >= 0.9 and guessed.success_rate <= 0.7


def test_the_estimate_is_one_room_and_not_a_mean_of_rooms():
    agent, simulator = pa.Agent(OFFICES, simulations=1, seed=0), pa.Simulator(OFFICES, seed=0)
    place(simulator, -2.5, 2.5, 0.3)
    for _ in range(2):
        agent.observe(simulator.step("left-45")[0], action="left-45")
    pose, covariance, probability = agent.belief.estimate()
    assert 0.05 < probability < 0.2 and abs(pose[1]) == pytest.approx(2.5, abs=0.15)
    assert np.sqrt(covariance.diagonal()).max() < 0.1


def test_it_finds_itself_again_after_kidnapping_with_broken_beams():
    world = room(goal=(3, 2))
    agent, simulator = pa.Agent(world, simulations=1, seed=0), pa.Simulator(world, seed=0)
    agent.reset(simulator.reset())
    for _ in range(3):
        agent.step(simulator.step("left-15")[0], action="left-15")
    for pose in [(2, 1, 0.5), (5, 3, -2), (1.5, 3, 3)]:
        place(simulator, *pose)
        decisions = []
        for _ in range(6):
            scan = simulator.step("left-15")[0]
            scan[[3, 20, 41]] = math.nan, math.inf, -math.inf
            decisions.append(agent.step(scan, action="left-15"))
        assert error(agent, simulator) < 0.15 and any(d.recovered for d in decisions)


def test_odometry_replaces_the_action_and_the_count_adapts():
    world = room(goal=(3, 2), start=(2, 1, math.pi / 2), start_spread=(0.01, 0.01))
    agent, counts = pa.Agent(world, simulations=1, seed=0), []
    for _ in range(3):
        agent.observe(None, control=(0.5, -0.2, 0.0))
        counts.append(len(agent.belief.weighted_states()[1]))
    assert agent.belief.estimate().pose == pytest.approx([2.6, 2.5, math.pi / 2], abs=0.05)
    assert counts[1] < counts[2]
    with pytest.raises(pa.PomcpError, match="3 finite numbers"):
        agent.observe(None, control=(math.nan, 0, 0))


def test_a_new_goal_keeps_the_belief():
    world = pickle.loads(pickle.dumps(room(goal=(3, 2))))
    agent, simulator = pa.Agent(world, simulations=400, seed=0), pa.Simulator(world, seed=1)
    place(simulator, 3, 2, 0)
    for _ in range(4):
        decision = agent.step(simulator.step("left-15")[0], action="left-15")
    assert decision.name == "stop"
    agent.set_model(world.changed(goal=(5, 3)))
    assert error(agent, simulator) < 0.15 and agent.act().name != "stop"


def test_routes_do_not_pass_through_a_slit():
    cells = np.zeros((300, 60), np.int8)
    cells[:280, 29:31] = 100
    cells[17:23, 29:31] = 0
    world = pa.MapWorld(pa.OccupancyMap(cells, 0.05), goal=(2.3, 1))
    place(simulator := pa.Simulator(world), 0.7, 1, 0)
    assert world.state_value(simulator.state) < 200 * 0.99**26 - 100  # 26 m round, at 1 m a step


@pytest.mark.parametrize(
    ("cells", "origin"),
    [(np.ones((4, 4), bool), (0, 0, 0)), (np.ones((4, 4)) / 2, (0, 0, 0)), ([[0]], (0, 0))],
)
def test_a_grid_that_would_lose_its_walls_is_refused(cells, origin):
    with pytest.raises(pa.PomcpError, match=r"whole numbers|origin"):
        pa.OccupancyMap(cells, 0.05, origin)
