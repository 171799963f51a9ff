import numpy as np
import pytest

import pomcp_agent as pa


class Cart(pa.LinearGaussian):
    actions = ("back", "coast", "ahead")
    discount = 0.9

    def __init__(self, **changes):
        settings = {
            "transition": [[1, 0.5], [0, 0.9]],
            "pushes": [[0, -1], [0, 0], [0, 1]],
            "motion_covariance": [[0.1, 0.05], [0.05, 0.2]],
            "sensor": [[1, 0]],
            "sensor_covariance": 0.5,
            "start_mean": [4, 0],
            "start_covariance": np.eye(2),
        }
        super().__init__(**settings | changes)

    def reward(self, state, action):
        return -(state[0] ** 2)


def test_one_kalman_update_by_hand():
    agent = pa.Agent(Cart(), simulations=1)
    agent.observe([6.0], action="ahead")
    assert agent.belief.kind == "gaussian"
    assert agent.belief.mean == pytest.approx([4 + 2 * 1.35 / 1.85, 1 + 2 * 0.5 / 1.85])
    assert agent.belief.covariance[0, 0] == pytest.approx(1.35 * 0.5 / 1.85)


def test_the_particle_filter_agrees_with_the_kalman_filter():
    exact = pa.Agent(Cart(), simulations=1)
    sampled = pa.Agent(Cart(), simulations=1, belief="particles", particles=40_000, seed=0)
    simulator = pa.Simulator(Cart(), seed=0)
    for action in [0, 0, 1, 2, 2, 1, 0, 1]:
        seen = simulator.step(action)[0]
        exact.observe(seen, action=action)
        sampled.observe(seen, action=action)
    states, weights = sampled.belief.weighted_states()
    assert weights @ states == pytest.approx(exact.belief.mean, abs=0.03)
    assert np.cov(states, rowvar=False, aweights=weights) == pytest.approx(
        exact.belief.covariance, abs=0.03
    )


def test_the_search_plans_from_a_gaussian_and_goes_deep():
    decision = pa.Agent(Cart(), simulations=5000, seed=0, guide="none").act()
    assert decision.name == "back" and decision.depth >= 4


def test_a_bad_covariance_is_named():
    with pytest.raises(pa.ModelError, match="motion_covariance is not a covariance"):
        Cart(motion_covariance=[[1, 2], [2, 1]])


def test_light_dark_goes_to_the_light_where_qmdp_does_not():
    world = pa.load("lightdark")
    simulator = pa.Simulator(world)
    assert (
        pa.run(pa.Agent(world, simulations=3000), simulator, episodes=30, seed=0).mean_return > 55
    )
    assert pa.run(pa.Baseline(world, "qmdp"), simulator, episodes=30, seed=0).mean_return < 30
