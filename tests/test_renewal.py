import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest

import pomcp_agent as pa


def agent_for(model, **options):
    return pa.Agent(model, **{"simulations": 1, "seed": 0, "guide": "none"} | options)


@dataclass(frozen=True)
class Offsets(pa.Model):
    """Hidden constants, read with noise; with `squared`, the sign of the first stays hidden."""

    spread: float = 10.0
    squared: bool = False

    actions = 1
    discount = 0.5

    def initial(self, rng):
        return rng.normal(0.0, self.spread, 3)

    def shown(self, state, axis):
        return abs(state[axis]) if self.squared and axis == 0 else state[axis]

    def step(self, state, action, rng):
        seen = self.shown(state, 0), self.shown(state, 1), self.shown(state, 2)
        return state, (rng.normal(seen[0]), rng.normal(seen[1]), rng.normal(seen[2])), 0.0, False

    def log_likelihood(self, action, state, seen):
        total = 0.0
        for axis in range(3):
            total -= 0.5 * (seen[axis] - self.shown(state, axis)) ** 2
        return total


def read(agent, truth, steps):
    readings = np.random.default_rng(1).normal(truth, 1.0, (steps, 3))
    for reading in readings:
        agent.observe(tuple(reading), action=0)
    precision = agent.model.spread**-2 + steps
    return readings.sum(0) / precision, precision**-0.5


@pytest.mark.parametrize(("spread", "steps"), [(10.0, 3), (10.0, 5000), (1000.0, 300)])
def test_constants_follow_exact_bayes(spread, steps):
    agent = agent_for(Offsets(spread))
    mean, deviation = read(agent, spread * np.array([1.5, -0.7, 0.2]), steps)
    assert agent.belief.mean == pytest.approx(mean, abs=0.6 * deviation)
    assert np.sqrt(np.diag(agent.belief.covariance)) == pytest.approx([deviation] * 3, rel=0.35)


def test_two_modes_both_survive_and_stay_narrow():
    agent = agent_for(Offsets(3.0, True), particles=16_000)
    mean, deviation = read(agent, [4.0, 1.0, -1.0], 2000)
    first = np.array(agent.belief.sample(4000))[:, 0]
    assert 0.15 < (first > 0).mean() < 0.85
    assert np.abs(first).mean() == pytest.approx(mean[0], abs=deviation)
    assert np.abs(first).std() == pytest.approx(deviation, rel=0.35)


class Drift(pa.Model):
    """A speed with noise, and a hidden gain of the push."""

    actions = 2
    discount = 0.5

    def initial(self, rng):
        return rng.normal(0.0, 1.0), rng.normal(1.0, 2.0)

    def step(self, state, action, rng):
        speed = 0.8 * state[0] + (2 * action - 1) * state[1] + rng.normal(0.0, 0.5)
        return (speed, state[1]), rng.normal(speed, 1.0), 0.0, False

    def log_likelihood(self, action, state, seen):
        return -0.5 * (seen - state[0]) ** 2


def test_a_constant_beside_noisy_dynamics_follows_the_kalman_filter():
    agent, robot = agent_for(Drift(), particles=8000), pa.Simulator(Drift(), seed=2)
    mean, covariance = np.array([0.0, 1.0]), np.diag([1.0, 4.0])
    for action in np.random.default_rng(0).integers(2, size=2000):
        agent.observe(seen := robot.step(action)[0], action=action)
        move = np.array([[0.8, 2 * action - 1], [0, 1]])
        mean, covariance = move @ mean, move @ covariance @ move.T + np.diag([0.25, 0])
        gain = covariance[0] / (covariance[0, 0] + 1)
        mean, covariance = (
            mean + gain * (seen - mean[0]),
            covariance - np.outer(gain, covariance[0]),
        )
    deviations = np.sqrt(np.diag(covariance))
    assert (np.abs(agent.belief.mean - mean) < deviations).all()
    assert np.sqrt(np.diag(agent.belief.covariance)) == pytest.approx(deviations, rel=0.4)


@dataclass(frozen=True)
class Mines(pa.Model):
    """Three mines that do not touch, in a row of 60 cells. A probe counts those within 2 cells."""

    actions = 60
    observations = 4
    discount = 0.5

    def initial(self, rng):
        while True:
            a, b, c = rng.integers(60), rng.integers(60), rng.integers(60)
            if min(abs(a - b), abs(a - c), abs(b - c)) > 1:
                return a, b, c

    def step(self, state, action, rng):
        near = 0
        for mine in state:
            near += abs(mine - action) <= 2
        return state, near, 0.0, False


@pytest.mark.parametrize("seed", range(3))
def test_a_large_discrete_posterior_is_right(seed):
    agents = [agent_for(Mines(), particles=3000, seed=own) for own in range(12)]
    robot, worlds = (
        pa.Simulator(Mines(), seed=seed),
        np.array([*itertools.combinations(range(60), 3)]),
    )
    worlds = worlds[np.diff(worlds).min(axis=1) > 1]
    for action in np.random.default_rng(seed).permutation(60)[:14]:
        seen = robot.step(action)[0]
        worlds = worlds[(np.abs(worlds - action) <= 2).sum(axis=1) == seen]
        for agent in agents:
            agent.observe(seen, action=action)
    held = [agent.belief.weighted_states() for agent in agents]
    chances = [np.bincount(np.ravel(states), np.repeat(weights, 3), 60) for states, weights in held]
    exact = np.bincount(worlds.ravel(), minlength=60) / len(worlds)
    assert np.mean(chances, axis=0) == pytest.approx(exact, abs=0.05)
    assert min(len(states) for states, _ in held) > 2 * len(worlds)  # of 6 orders each


@dataclass(frozen=True)
class Shelves(pa.Model):
    """A slipping cart passes 40 shelves, each with one of 50 items, and mostly reads the label."""

    actions = 1
    discount = 0.5

    def initial(self, rng):
        return 0, rng.integers(0, 50, 40)

    def step(self, state, action, rng):
        place = (state[0] + (rng.random() < 0.8)) % 40
        return (place, state[1]), (place, state[1][place] if rng.random() < 0.7 else -1), 0.0, False


@dataclass(frozen=True)
class WeighedShelves(Shelves):
    def log_likelihood(self, action, state, seen):
        if seen[0] != state[0] or (seen[1] != -1 and seen[1] != state[1][state[0]]):
            return -math.inf
        return math.log(0.3 if seen[1] < 0 else 0.7)


@pytest.mark.parametrize("model", [Shelves(), WeighedShelves()], ids=["matched", "weighed"])
def test_the_belief_never_contradicts_what_was_seen(model):
    agent, robot, known = agent_for(model, particles=200), pa.Simulator(model, seed=1), {}
    rebuilt = 0
    for _ in range(70):
        place, item = seen = robot.step(0)[0]
        known |= {place: item} if item >= 0 else {}
        rebuilt += agent.step(seen, action=0).recovered
        for state in agent.belief.sample(10):
            assert (state[0], {at: state[1][at] for at in known}) == (place, known)
    assert rebuilt


@pytest.mark.parametrize("spread", [1e-3, 1.0, 1024.0])
def test_the_entropy_of_real_numbers_follows_their_spread(spread):
    belief = agent_for(Offsets(spread)).belief
    assert belief.entropy() == pytest.approx(
        1.5 * math.log2(math.tau * math.e * spread**2), abs=0.4
    )
    assert belief.effective_sample_size() == pytest.approx(4096)


def test_two_narrow_modes_have_one_bit_more_than_one():
    belief, points = agent_for(Offsets()).belief, np.random.default_rng(0).normal(size=(4000, 3))
    belief.set(list(points))
    one = belief.entropy()
    points[::2, 0] += 12
    belief.set(list(points))
    assert belief.entropy() == pytest.approx(one + 1, abs=0.3)


def test_thinning_a_listed_belief_keeps_its_heavy_states_and_its_means():
    world = pa.load("rocksample", size=11)
    exact = pa.Agent(world, simulations=1, guide="none", seed=0)
    thinned = pa.Agent(world, budget=1, simulations=1, guide="none", particles=600, seed=0)
    for agent in (exact, thinned):
        agent.belief._particles.agreements.fill(1000)
        for rock in range(11):
            agent.observe("good", action=f"check-{rock}")

    def chances(agent):
        states, weights = agent.belief.weighted_states()
        return weights @ (np.array([state.good for state in states])[:, None] >> np.arange(11) & 1)

    assert chances(thinned) == pytest.approx(chances(exact), abs=0.08)
    assert thinned.belief.support.count > 450
