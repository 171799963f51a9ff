"""`preset="textbook"` against the algorithm of Silver and Veness (2010), written out plainly."""

import collections
import math

import numpy as np
import pytest
from models import Tiger

import pomcp_agent as pa
from pomcp_agent.native.jit import inline
from pomcp_agent.planning.pomcp import backup, planner


class Logged(pa.Model):
    actions = 3
    observations = 2
    discount = 0.9
    horizon = 4

    def __init__(self):
        self.steps = []

    def initial(self, rng):
        return 0

    def step(self, depth, action, rng):
        seen, reward = rng.integers(2), float(rng.random() < 0.2 + 0.3 * ((action + depth) % 3))
        self.steps.append((depth, action, seen, reward))
        return depth + 1, seen, reward, False


class Reference:
    """Takes its random outcomes from a log, and checks each action in the tree against UCB1."""

    def __init__(self, steps, exploration):
        self.steps, self.exploration = collections.deque(steps), exploration
        self.visits = {(): 0}
        self.counts = collections.defaultdict(lambda: np.zeros(3))
        self.values = collections.defaultdict(lambda: np.zeros(3))

    def rollout(self, depth):
        return 0.0 if depth == 4 else self.steps.popleft()[3] + 0.9 * self.rollout(depth + 1)

    def simulate(self, history):
        if len(history) == 4:
            return 0.0
        if history not in self.visits:
            self.visits[history] = 1
            return self.rollout(len(history))
        counts, values = self.counts[history], self.values[history]
        log = math.log(max(self.visits[history], 2))
        with np.errstate(divide="ignore"):
            bounds = values + self.exploration * np.sqrt(log / counts)
        depth, action, seen, reward = self.steps.popleft()
        assert depth == len(history)
        assert bounds[action] == pytest.approx(bounds.max(), abs=1e-5)
        total = reward + 0.9 * self.simulate((*history, (action, seen)))
        self.visits[history] += 1
        counts[action] += 1
        values[action] += (total - values[action]) / counts[action]
        return total


@pytest.mark.parametrize("seed", range(3))
def test_every_step_and_value_is_the_papers(seed):
    model = Logged()
    agent = pa.Agent(model, simulations=700, preset="textbook", compile=False, seed=seed)
    model.steps.clear()
    decision = agent.act()
    reference = Reference(model.steps, exploration=1.0)  # the range of the rewards
    for _ in range(700):
        reference.simulate(())
    assert not reference.steps
    assert decision.visits.tolist() == reference.counts[()].tolist()
    assert decision.values == pytest.approx(reference.values[()])
    assert decision.action == reference.values[()].argmax()


@inline
def always_seven(node):
    return 7.0


def test_a_backup_rule_is_one_function(monkeypatch):
    usual = planner.choose_parts
    rule = backup.Backup(always_seven)
    monkeypatch.setattr(planner, "choose_parts", lambda *given: usual(*given)._replace(backup=rule))
    decision = pa.Agent(Tiger(), simulations=20_000, guide="none", seed=0).act()
    assert decision.values[0] == pytest.approx(-1 + 0.95 * 7 * 10, abs=2)  # in units of 10
