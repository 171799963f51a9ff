from collections import Counter

import numpy as np
import pytest
from corpus import model_file
from pomcp_agent.worlds import doors, rocksample
from truth import expectimax, tables

import pomcp_agent as pa


def frequencies(world, state, action, key, draws=4000):
    robot, counts = pa.Simulator(world, seed=0), Counter()
    for _ in range(draws):
        robot.state = state
        outcome = robot.step(action)
        counts[key(robot.state, *outcome)] += 1
    return {found: count / draws for found, count in counts.items()}


def test_tiger_has_its_published_short_horizon_values():
    values = [expectimax(pa.load("tiger"), steps) for steps in (1, 2, 3)]
    assert values == pytest.approx([-1, -1.95, 2.3098])


def test_tag_has_the_values_of_the_public_file():
    ours, public = pa.load("tag"), pa.load(model_file("TagAvoid.pomdp"))
    assert expectimax(ours, 2) == pytest.approx(expectimax(public, 2), abs=1e-5)
    visible = [tables(model)[0] @ model.values[0] for model in (ours, public)]
    # The file's opponent stays put after a failed tag, and has other odds in a few corners.
    assert visible[0] == pytest.approx(visible[1], abs=0.01)


def test_plant_pays_as_stated():
    assert pa.load("plant").expected_rewards.tolist() == [[-1, -1], [10, -20], [0, 0]]


def test_rocksample_15_has_its_known_fully_observed_value():
    world = pa.load("rocksample", size=15)
    values = [world.state_value(rocksample.State(7, good, 0)) for good in range(1 << 15)]
    assert np.mean(values) == pytest.approx(32.1, abs=0.05)


def test_rocksample_follows_its_rules():
    world = pa.load("rocksample", size=5, rocks=[(0, 2), (3, 4)])
    assert world.actions == ("north", "east", "south", "west", "sample", "check-0", "check-1")
    start = rocksample.State(2, 0b11, 0)
    heard = frequencies(world, start, "check-1", lambda state, seen, *_: seen)
    assert heard[1] == pytest.approx((1 + 2 ** (-np.hypot(3, 2) / 20)) / 2, abs=0.015)
    robot = pa.Simulator(world)
    robot.state = start
    assert robot.step("sample") == (0, 10, False)
    assert [world.legal(robot.state, action) for action in range(7)] == [1, 1, 1, 0, 0, 0, 1]
    assert [robot.step("east")[1:] for _ in range(5)] == [(0, False)] * 4 + [(10, True)]


PLAN = "G.D.S"


def pose(column, heading, is_open):
    return doors.State(7 + 1 + column, heading, np.array([is_open]))


@pytest.mark.parametrize(
    ("state", "action", "expected"),
    [
        (pose(1, 1, True), "forward", {(2, 1, -1, False): 0.9, (1, 1, -1, False): 0.1}),
        (pose(1, 1, False), "forward", {(1, 1, -1, False): 1}),
        (pose(1, 0, True), "forward", {(1, 0, -1, False): 1}),
        (pose(1, 0, True), "left", {(1, 3, -1, False): 0.95, (1, 0, -1, False): 0.05}),
        (pose(1, 3, True), "forward", {(0, 3, 100, True): 0.9, (1, 3, -1, False): 0.1}),
        (pose(3, 1, True), "forward", {(4, 1, -500, True): 0.9, (3, 1, -1, False): 0.1}),
    ],
)
def test_doors_moves(state, action, expected):
    def key(after, seen, reward, done):
        return after.cell - 8, after.heading, reward, done and reward != -1

    found = frequencies(pa.load("doors", plan=PLAN), state, action, key)
    assert found == pytest.approx(expected, abs=0.02)


def test_doors_change_but_never_close_on_the_robot():
    world = pa.load("doors", plan=PLAN)
    beside, within = (
        frequencies(world, pose(column, 0, True), "wait", lambda state, *_: bool(state.open[0]))
        for column in (1, 2)
    )
    assert beside[False] == pytest.approx(0.1, abs=0.02)
    assert within == {True: 1}


def test_doors_senses_four_sides_with_noise():
    world = pa.load("doors", plan=PLAN, door_change=0.0)
    seen = frequencies(world, pose(1, 0, False), "wait", lambda _, o, *__: world.observations[o])
    assert seen["wall-floor-closed-wall"] == pytest.approx(0.9**4, abs=0.025)


def test_only_the_small_plan_can_be_enumerated():
    assert pa.load("doors").door_count >= 20
    assert pa.load("doors-small").state_count < 1000


def test_the_lost_robot_finds_its_goal():
    world = pa.load("doors")
    agent = pa.Agent(world, simulations=2000)
    assert pa.run(agent, pa.Simulator(world), episodes=20, seed=0).success_rate >= 0.9


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("..\n.x", "row 2, column 2: 'x'"),
        ("G..\n.", "row 2 has 1 cells"),
        ("...", "no goal"),
        ("G#.", "cannot be reached"),
        (["G."], "block of text"),
    ],
)
def test_a_bad_plan_is_explained(plan, message):
    with pytest.raises(pa.ModelError, match=message):
        pa.load("doors", plan=plan)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"rocks": [(7, 0)]}, "off the 7 by 7 grid"),
        ({"rocks": [(1, 1), (1, 1)]}, "two rocks"),
        ({"sise": 7}, "did you mean 'size'"),
    ],
)
def test_bad_rocksample_parameters_are_explained(params, message):
    with pytest.raises(pa.PomcpError, match=message):
        pa.load("rocksample", **params)


def test_a_sketch_guides_doors_and_heeds_a_small_risk_of_the_stairwell():
    world = pa.load("doors")
    agent, doors = pa.Agent(world, simulations=500, seed=0), np.ones(world.door_count, bool)
    before = [np.flatnonzero(world.kinds == kind)[0] + side for kind, side in ((3, -1), (4, 1))]
    agent.belief.set([(before[0], 1, doors), (before[1], 3, doors)], [0.87, 0.13])
    assert agent.guide == "solve" and agent.act().name != "forward"
    for _ in range(3):
        decision = agent.step("floor-open-wall-wall", action="wait")
        assert decision.visits.sum() == decision.simulations


@pytest.mark.parametrize(
    ("name", "params", "cause"),
    [
        ("lasertag", {"room": "..#"}, "list of rows"),
        ("lasertag", {"room": ["..", "."]}, "row 2"),
        ("objectsearch", {"plan": ["##"]}, "floor cells"),
        ("objectsearch", {"count": 0}, "count"),
    ],
)
def test_a_bad_plan_names_its_cause(name, params, cause):
    with pytest.raises(pa.ModelError, match=cause):
        pa.load(name, **params)
