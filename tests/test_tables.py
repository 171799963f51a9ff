from collections import Counter

import numpy as np
import pytest
from scipy import sparse, stats
from truth import random_model

import pomcp_agent as pa


def test_steps_follow_the_tables():
    model, arguments = random_model(3, density=1.0)
    robot, counts = pa.Simulator(model, seed=0), np.zeros((4, 3))
    for _ in range(6000):
        robot.state = 2
        observation, reward, _ = robot.step(1)
        counts[robot.state, observation] += 1
    expected = arguments["transitions"][1, 2, :, None] * arguments["sensor"][1]
    assert stats.chisquare(counts.ravel(), 6000 * expected.ravel()).pvalue > 1e-3
    assert reward == arguments["rewards"][1, 2]


def test_next_state_and_reward_can_have_a_joint_law():
    law = {(0, 0.0): 0.5, (0, 4.0): 0.2, (1, -1.0): 0.3}
    model = pa.TableModel(
        states=2,
        actions=1,
        observations=1,
        discount=0.9,
        sensor=np.ones((1, 2, 1)),
        outcomes=[(s, 0, *outcome, chance) for s in (0, 1) for outcome, chance in law.items()],
    )
    robot, counts = pa.Simulator(model, seed=0), Counter()
    for _ in range(5000):
        reward = robot.step(0)[1]
        counts[robot.state, reward] += 1
    assert {key: count / 5000 for key, count in counts.items()} == pytest.approx(law, abs=0.02)


def test_the_plan_changes_as_the_horizon_nears():
    model = pa.TableModel(
        states=("poor", "invested"),
        actions=("spend", "invest"),
        observations=1,
        discount=1,
        horizon=3,
        start=[1, 0],
        transitions=[[[1, 0], [1, 0]], [[0, 1], [0, 1]]],
        sensor=np.ones((2, 2, 1)),
        rewards=[[1, 5], [0, 0]],
    )
    results = pa.run(pa.Agent(model, simulations=300, seed=0), pa.Simulator(model), episodes=3)
    assert [(episode.total_reward, episode.steps) for episode in results.episodes] == [(6, 3)] * 3


def test_a_large_sparse_model_plans():
    size = 200_000
    states = np.arange(size)
    ahead = sparse.csr_array((np.ones(size), (states, np.maximum(states - 1, 0))), (size, size))
    model = pa.TableModel(
        states=size,
        actions=("stay", "down"),
        observations=1,
        discount=0.9,
        start=states == 20,
        transitions=[sparse.eye_array(size), ahead],
        sensor=np.ones((2, size, 1)),
        rewards=-np.ones((2, size)),
        goals=[0],
    )
    results = pa.run(pa.Agent(model, simulations=50, seed=0), pa.Simulator(model))
    assert results.episodes[0][2:] == (20, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sensor": np.full((3, 4, 3), 1.15 / 3)}, "action '0' on reaching state '.' total 1.15"),
        ({"transitions": np.zeros((3, 4, 5))}, r"shape \(4, 5\)"),
        ({"start": [2, -1, 0, 0]}, "negative"),
        ({"rewards": np.full((3, 4), np.nan)}, "NaN"),
        ({"rewards": np.zeros((4, 3))}, r"not \(actions, states\)"),
        ({"legal": np.zeros((4, 3))}, "no action is legal"),
    ],
)
def test_bad_tables_are_explained(change, message):
    with pytest.raises(pa.ModelError, match=message):
        random_model(0, **change)
