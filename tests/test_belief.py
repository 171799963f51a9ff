import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import Corridor, Scanner, Tiger, WeightedTiger
from truth import bayes, random_model

import pomcp_agent as pa


def agent_for(model, **options):
    return pa.Agent(model, **{"simulations": 20, "seed": 0, "guide": "none"} | options)


def chance(agent, condition):
    states, weights = agent.belief.weighted_states()
    return sum(weight for state, weight in zip(states, weights, strict=True) if condition(state))


@pytest.mark.parametrize(
    ("model", "options", "tolerance"),
    [
        (Tiger(), {"particles": 50_000}, 1e-3),
        (WeightedTiger(), {"particles": 50_000}, 2e-4),
        (pa.load("tiger"), {"belief": "particles"}, 5e-4),
        (pa.load("tiger"), {}, 1e-12),
    ],
    ids=["step alone", "likelihood", "tables with particles", "exact"],
)
def test_tiger_after_three_hear_lefts(model, options, tolerance):
    agent = agent_for(model, **options)
    for _ in range(3):
        agent.observe("hear-left", action="listen")
    exact = 0.85**3 / (0.85**3 + 0.15**3)
    assert round(exact, 4) == 0.9945
    assert chance(agent, lambda state: state == 0) == pytest.approx(exact, abs=tolerance)


@pytest.mark.parametrize(("options", "tolerance"), [({}, 5e-5), ({"particles": 200_000}, 4e-3)])
def test_an_observation_before_the_first_action(options, tolerance):
    sensor = [[0.8, 0.2], [0.2, 0.8]]
    model = pa.TableModel(
        states=2,
        actions=1,
        observations=2,
        discount=1,
        horizon=2,
        start=[0.3, 0.7],
        first_sensor=sensor,
        sensor=[sensor],
        transitions=[np.eye(2)],
        rewards=[[0, 0]],
    )
    agent = agent_for(model, **options)
    agent.reset(0)
    assert agent.belief.probabilities()[0] == pytest.approx(0.6316, abs=tolerance)


@given(st.integers(0, 10**6))
def test_both_filters_follow_bayes_on_random_models(seed):
    model, arguments = random_model(seed, states=6)
    exact, sampled = agent_for(model), agent_for(model, particles=20_000)
    robot, truth = pa.Simulator(model, seed=seed), arguments["start"]
    for action in np.random.default_rng(seed).integers(3, size=8):
        observation = robot.step(action)[0]
        truth = bayes(arguments, truth, action, observation)
        exact.observe(observation, action=action)
        sampled.observe(observation, action=action)
    assert exact.belief.probabilities() == pytest.approx(truth, abs=1e-12)
    assert sampled.belief.probabilities() == pytest.approx(truth, abs=0.04)


def test_rewards_are_not_evidence():
    model = pa.TableModel(
        states=("poor", "rich"),
        actions=("spend",),
        observations=1,
        discount=0.9,
        sensor=[[[1], [1]]],
        outcomes=[("poor", "spend", "poor", 0, 1), ("rich", "spend", "rich", 100, 1)],
    )
    agent = agent_for(model)
    pa.run(agent, pa.Simulator(model, seed=0), max_steps=5)
    assert agent.belief.probabilities() == pytest.approx([0.5, 0.5])


def test_360_beams_do_not_multiply_to_zero():
    agent, robot = agent_for(Scanner(), particles=20_000), pa.Simulator(Scanner(), seed=3)
    scan = robot.step("wait")[0]
    assert np.exp(Scanner().log_likelihood(0, robot.state, scan)) == 0
    agent.observe(scan, action="wait")
    states, weights = agent.belief.weighted_states()
    precision = 1 + 360 / 4
    assert weights @ states == pytest.approx(scan.sum() / 4 / precision, abs=0.01)
    assert np.cov(states, aweights=weights) == pytest.approx(1 / precision, rel=0.1)


def test_an_observation_that_was_never_simulated_is_an_ordinary_update():
    agent = agent_for(WeightedTiger(), simulations=1)
    agent.act()
    decision = agent.step("hear-right", action="listen")
    assert not decision.recovered
    assert chance(agent, lambda state: state == 1) == pytest.approx(0.85, abs=0.02)


@pytest.mark.parametrize("model", [Tiger(accuracy=1.0), pa.load("tiger", accuracy=1.0)])
def test_an_impossible_observation_is_recovered_from(model):
    agent = agent_for(model)
    assert not agent.step("hear-left", action="listen").recovered
    decision = agent.step("hear-right", action="listen")
    assert decision.recovered
    assert chance(agent, lambda state: state == 1) == pytest.approx(1)
    assert not agent.step("hear-right", action="listen").recovered


def test_an_observation_that_no_state_gives_leaves_the_prediction():
    agent = agent_for(Corridor())
    assert agent.step(99, action="ahead").recovered
    assert agent.belief.weighted_states()[0] == [1]


def test_a_belief_whose_particles_all_end_is_recovered():
    agent = agent_for(Corridor())
    agent.belief.set([4])
    decision = agent.step(1, action="ahead")
    assert decision.recovered
    assert agent.belief.weighted_states()[0] == [1]


def test_an_episode_that_goes_on_rules_out_terminal_particles():
    agent = agent_for(Corridor(spread=5))
    agent.observe(None, action="ahead")
    assert sorted(agent.belief.weighted_states()[0]) == [1, 2, 3, 4]


def test_a_hidden_constant_keeps_its_true_value_over_a_long_run():
    world = pa.load("rocksample", size=11)
    agent, robot = agent_for(world, particles=1000), pa.Simulator(world, seed=5)
    odds = np.ones(11)
    # Long dwelling on each rock in turn is what thins the particles out.
    for rock in np.repeat(np.arange(11), 150):
        observation = robot.step(5 + rock)[0]
        accuracy = (1 + 2 ** (-np.hypot(*(world.places[rock] - (0, 5))) / 20)) / 2
        odds[rock] *= (accuracy / (1 - accuracy)) ** (1 if observation == 1 else -1)
        agent.observe(observation, action=5 + rock)
    held = [chance(agent, lambda state, rock=rock: state.good >> rock & 1) for rock in range(11)]
    assert held == pytest.approx(odds / (1 + odds), abs=0.02)


def test_set_sample_and_probabilities_agree():
    agent = agent_for(pa.load("tiger"), simulations=2000)
    agent.belief.set({"tiger-left": 999, "tiger-right": 1})
    assert agent.belief.probabilities() == pytest.approx([0.999, 0.001])
    assert agent.belief.sample(100).count(0) >= 98
    assert agent.act().name == "open-right"


@pytest.mark.parametrize(
    ("given_belief", "message"),
    [([0.5, 0.6], "total 1.1"), (["tiger-lift"], "did you mean 'tiger-left'"), ({0: -1}, "weight")],
)
def test_a_bad_belief_is_refused_and_the_old_one_kept(given_belief, message):
    agent = agent_for(pa.load("tiger"))
    with pytest.raises(pa.PomcpError, match=message):
        agent.belief.set(given_belief)
    assert agent.belief.probabilities() == pytest.approx([0.5, 0.5])
