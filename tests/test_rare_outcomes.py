import math
from dataclasses import dataclass

import numpy as np
import pytest
from models import Tiger
from scipy.stats import norm

import pomcp_agent as pa
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.values.rare_outcomes import rare_ranges

LOW, HIGH, INSIDE, NORMAL, CHOICE, INTEGERS = range(6)


@dataclass(frozen=True)
class Gamble(pa.Model):
    """Safe pays 1. Risky pays 2, but a rare outcome adds `mean` to that on average."""

    chance: float
    form: int
    mean: float = -10.0
    places: int = 20
    limit: float = 0.0

    actions = ("safe", "risky")
    observations = 1
    discount = 0.9

    def initial(self, rng):
        return 0

    def strikes(self, rng):
        if self.form == NORMAL:
            return rng.normal(0.0, 1.0) > self.limit
        if self.form == CHOICE:
            return rng.choice(3, p=np.array([0.5, self.chance, 0.5 - self.chance])) == 1
        if self.form == INTEGERS:
            return rng.integers(round(1 / self.chance)) == 0
        start = 0.0 if self.form == LOW else 1 - self.chance if self.form == HIGH else 0.37
        return start <= rng.random() < start + self.chance

    def step(self, state, action, rng):
        rng.random()
        reward = 1.0 + action
        if action == 1 and self.strikes(rng):
            reward += self.mean / self.chance
        return (state + 1) % self.places, 0, reward, False


def gamble(chance, form, **more):
    return Gamble(chance, form, limit=float(norm.isf(chance)), **more)


def risky_share(agent):
    return np.mean([agent.act().action, *(agent.step(0).action for _ in range(19))])


@pytest.mark.parametrize("form", range(6))
@pytest.mark.parametrize("chance", [1e-4, 1e-6])
def test_the_search_avoids_a_rare_disaster(chance, form):
    assert risky_share(pa.Agent(gamble(chance, form), simulations=2000, guide="none", seed=0)) == 0


@pytest.mark.parametrize(("mean", "share"), [(-10.0, 0), (-0.3, 1)])
@pytest.mark.parametrize("places", [50_000, 10**12])
def test_prepared_values_weigh_it_rightly(places, mean, share):
    world = gamble(1e-6, HIGH, places=places, mean=mean)
    assert risky_share(pa.Agent(world, simulations=2000, seed=0, prepare=1)) == share


@pytest.mark.parametrize("form", [LOW, INSIDE, NORMAL])
@pytest.mark.parametrize(("mean", "value"), [(-10.0, 10.0), (-0.5, 15.0)])
def test_sampled_tables_hold_it(form, mean, value):
    solution = pa.solve(gamble(1e-6, form, mean=mean))
    assert solution.lower - 1e-6 <= value <= solution.upper + 1e-6
    assert solution.history[-1].lower == pytest.approx(value, abs=0.3)


def test_ordinary_models_have_none():
    for world in (Tiger(), pa.load("rocksample"), pa.load("lightdark")):
        assert len(rare_ranges(Runtime(world))) == 0


def test_sampled_bounds_allow_for_the_error_that_theory_gives():
    """Listening is estimated in two states, and the value rises with its accuracy."""
    solution = pa.solve(Tiger())
    low, high = (pa.solve(pa.load("tiger", accuracy=p)).lower for p in (0.849, 0.851))
    expected = (high - low) / 0.002 * math.sqrt(0.85 * 0.15 / (2 * solution.tables.reachable.draws))
    assert solution.sampling_error == pytest.approx(expected, rel=0.25)
    assert solution.lower < 19.37 - 2 * expected and solution.upper > 19.37 + 2 * expected
