from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from truth import bayes, random_model

import pomcp_agent as pa
from pomcp_agent.belief import pace
from pomcp_agent.belief.base import MAX_BACKLOG


@pytest.fixture
def no_least_window(monkeypatch):
    """A budget of 0 then does next to no work, however fast the machine is."""
    monkeypatch.setattr(pace, "LEAST_WINDOW_NS", 1)


@dataclass(frozen=True)
class Counter(pa.Model):
    """A hidden code that nothing reveals, beside a count of the steps. Only one action is legal."""

    size: int = 3000

    actions = ("even", "odd")
    observations = 1
    discount = 0.9

    def initial(self, rng):
        return rng.integers(self.size), 0

    def legal(self, state, action):
        return action == state[1] % 2

    def step(self, state, action, rng):
        return (state[0], state[1] + 1), 0, 0.0, False


def counter():
    agent = pa.Agent(Counter(), budget=0.05, simulations=10, guide="none", seed=0)
    agent.act()
    return agent


def test_late_ticks_delay_the_belief_and_lose_nothing(no_least_window):
    agent = counter()
    before = agent.belief.entropy()
    late = [agent.step(0, budget=0) for _ in range(20)]
    assert [decision.backlog for decision in late] == list(range(1, 21))
    assert [decision.action for decision in late] == [1, 0] * 10
    decision = agent.step(0, budget=10)
    assert (decision.backlog, decision.degraded, decision.simulations) == (0, False, 10)
    assert agent.belief.entropy() == pytest.approx(before, abs=1e-9)
    assert agent.belief.mean[1] == pytest.approx(21)


def test_reading_or_saving_the_belief_catches_up(no_least_window, tmp_path):
    agent, other = counter(), counter()
    agent.step(0, budget=0)
    agent.save_belief(tmp_path / "belief")
    other.load_belief(tmp_path / "belief")
    assert other.belief.mean[1] == pytest.approx(1)
    assert agent.step(0, budget=0).backlog == 1
    assert len(agent.belief.weighted_states()[0]) == 3000


def test_a_full_backlog_degrades_says_so_and_recovers(no_least_window):
    agent = counter()
    starved = [agent.step(0, budget=0) for _ in range(2 * MAX_BACKLOG)]
    assert max(decision.backlog for decision in starved) == MAX_BACKLOG
    assert [decision.degraded for decision in starved].index(True) == MAX_BACKLOG
    for _ in range(30):
        agent.observe(0, action=round(agent.belief.mean[1]) % 2)
    assert not agent.act().degraded
    assert agent.belief.entropy() > np.log2(3000) - 1.5


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.lists(st.sampled_from([0, 0, 1e-5, 1e-4, 1e-3]), max_size=40))
def test_any_budgets_end_in_bayes(no_least_window, seed, budgets):
    model, arguments = random_model(seed, states=6)
    exact, sampled = (
        pa.Agent(model, budget=1, simulations=5, guide="none", seed=0, particles=particles)
        for particles in (None, 20_000)
    )
    robot, truth = pa.Simulator(model, seed=seed), arguments["start"]
    for action, budget in zip(
        np.random.default_rng(seed).integers(3, size=40), budgets, strict=False
    ):
        observation = robot.step(action)[0]
        truth = bayes(arguments, truth, action, observation)
        for agent in (exact, sampled):
            agent.step(observation, action=action, budget=budget)
    assert exact.belief.probabilities() == pytest.approx(truth, abs=1e-12)
    assert sampled.belief.probabilities() == pytest.approx(truth, abs=0.04)


def ring(size):
    ahead = sparse.csr_array((np.ones(size), (np.arange(size), (np.arange(size) + 1) % size)))
    sensor = np.random.default_rng(0).dirichlet([3, 3], size)
    transitions = 0.75 * ahead + 0.25 * sparse.eye_array(size)
    options = {"actions": 1, "observations": 2, "discount": 0.5, "rewards": np.zeros((1, size))}
    return pa.TableModel(states=size, transitions=[transitions], sensor=[sensor], **options), sensor


def test_the_exact_filter_resumes_within_a_step(no_least_window):
    model, sensor = ring(30_000)
    agent, truth = pa.Agent(model, simulations=1, guide="none"), np.ones(30_000)
    for seen in (0, 1, 1, 0):
        truth = (0.75 * np.roll(truth, 1) + 0.25 * truth) * sensor[:, seen]
        assert agent.step(seen, action=0, budget=0).backlog
    while agent.act(budget=0).backlog:
        pass
    assert agent.belief.probabilities() == pytest.approx(truth / truth.sum(), rel=1e-9)


def test_the_pose_filter_waits_and_reckons_meanwhile(no_least_window):
    world = pa.load("localization")
    robot = pa.Simulator(world, seed=3)
    hurried, patient = (pa.Agent(world, budget=1, simulations=5, seed=0) for _ in range(2))
    scan = robot.reset()
    for agent in (hurried, patient):
        agent.belief.set([robot.state])
    for _ in range(3):
        patient.step(scan, control=(0, 0, 0))
        assert hurried.step(scan, control=(0, 0, 0), budget=0).backlog
    turned = hurried.belief.estimate().pose[2] + 0.5
    hurried.step(None, control=(0, 0, 0.5), budget=0)
    assert np.cos(hurried.belief.estimate().pose[2] - turned) == pytest.approx(1)
    patient.step(None, control=(0, 0, 0.5))
    assert hurried.act().backlog == 0
    assert hurried.belief.estimate().pose == pytest.approx(patient.belief.estimate().pose, abs=0.03)


def test_a_background_agent_works_its_backlog_off(no_least_window):
    with pa.BackgroundAgent(Counter(), budget=1e-3, guide="none", particles=50_000) as agent:
        for step in range(10):
            agent.apply(lambda inner, step=step: inner.step(0, action=step % 2, budget=0))
        while (decision := agent.wait()).backlog or decision.fallback:
            pass
        assert decision.name == "even"


class Ledge(pa.Model):
    """The robot walks to and fro. A hidden fault would end the episode."""

    actions = ("out", "back")
    observations = 2
    discount = 0.9

    def initial(self, rng):
        return 0, rng.random() < 0.5

    def legal(self, state, action):
        return action == state[0]

    def step(self, state, action, rng):
        return (1 - state[0], state[1]), 0, 0.0, state[1]


@pytest.mark.parametrize("budget", [0, 1])
def test_own_moves_are_followed_when_every_particle_has_ended(no_least_window, budget):
    agent = pa.Agent(Ledge(), budget=1, simulations=5, guide="none", belief="particles", seed=0)
    agent.belief.set([(0, True)])
    agent.belief._particles.reserve[1::2] = 0
    agent.act()
    assert [agent.step(0, budget=budget).name for _ in range(3)] == ["back", "out", "back"]
