"""More simulations lead to the optimum, whatever the hints."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from truth import expectimax, random_model

import pomcp_agent as pa
from pomcp_agent.planning.pomcp import correction


@dataclass(frozen=True)
class Walk(pa.Model):
    """Quitting pays 1 anywhere, and the end of the walk 100."""

    length: int
    offset: float
    slope: float
    scale: float = 1.0

    actions = ("quit", "go")
    observations = 1
    discount = 0.95

    def initial(self, rng):
        return 0

    def step(self, state, action, rng):
        there = state + 1 == self.length
        if action == 0:
            return state, 0, self.scale, True
        return state + 1, 0, 100.0 * self.scale * there, there

    def state_value(self, state):
        return self.scale * (self.offset + self.slope * state)


@pytest.mark.parametrize("length", [1, 4, 12])
@pytest.mark.parametrize(("offset", "slope"), [(0, 0), (-1000, 0), (1000, 0), (0, -20), (-12, 1)])
@pytest.mark.parametrize("scale", [1.0, 1e-6])
def test_a_wrong_state_value_does_not_trap_the_search(length, offset, slope, scale):
    model = Walk(length, float(offset), float(slope), scale)
    decision = pa.Agent(model, simulations=50_000, guide="none", seed=0).act()
    assert decision.name == "go"
    assert decision.values[1] == pytest.approx(100 * scale * 0.95 ** (length - 1), rel=0.05)


@dataclass(frozen=True)
class Lock(pa.Model):
    """Action 0 pays 1 at once. The code pays 5 at its end, and a wrong digit ends the episode."""

    code: np.ndarray
    actions: int

    observations = 1
    discount = 0.95

    def initial(self, rng):
        return 0

    def step(self, state, action, rng):
        if action != self.code[state]:
            return 0, 0, float(state == 0 and action == 0), True
        opens = state + 1 == len(self.code)
        return state + 1, 0, 5.0 * opens, opens


@pytest.mark.parametrize(("digits", "actions"), [(3, 3), (6, 5), (12, 3), (5, 10)])
def test_a_lock_is_opened_though_every_early_return_is_equal(digits, actions):
    code = np.random.default_rng(digits).integers(1, actions, digits)
    decision = pa.Agent(Lock(code, actions), simulations=200_000, guide="none", seed=0).act()
    assert decision.action == code[0]
    assert decision.values[code[0]] == pytest.approx(5 * 0.95 ** (digits - 1), abs=0.05)


@dataclass(frozen=True)
class Hinted(pa.Model):
    tables: pa.TableModel
    hints: np.ndarray

    actions = 3
    observations = 2
    discount = 0.9
    horizon = 3

    def initial(self, rng):
        return self.tables.initial(rng)

    def step(self, state, action, rng):
        return self.tables.step(state, action, rng)

    def state_value(self, state):
        return self.hints[state]


@dataclass(frozen=True)
class WrongGuide(pa.Guide):
    hints: np.ndarray

    def preference(self, memory, state, action):
        return float(action == np.argmax(self.hints[:3]))

    def value(self, memory, state):
        return self.hints[state]

    def reward(self, memory, state, action):
        return self.hints[action]


@settings(max_examples=24)
@given(
    seed=st.integers(0, 10**6),
    offset=st.sampled_from([-100.0, -3.0, 0.0, 3.0, 100.0]),
    spread=st.sampled_from([0.0, 1.0]),
    density=st.sampled_from([0.0, 0.5]),
    guided=st.booleans(),
)
def test_wrong_hints_still_lead_to_the_exact_value(seed, offset, spread, density, guided):
    tables, _ = random_model(seed, observations=2, density=density, horizon=3)
    hints = offset + spread * np.random.default_rng(seed).normal(size=4)
    guide = WrongGuide(np.clip(hints, -4, 4)) if guided else "none"
    agent = pa.Agent(Hinted(tables, hints), simulations=400_000, guide=guide, seed=seed)
    decision = agent.act()
    exact = pa.solve(tables, method="exact").lower
    assert exact == pytest.approx(expectimax(tables, 3), abs=1e-3)
    assert decision.values[decision.action] == pytest.approx(exact, abs=0.1)


def tiger_with(penalties):
    same, anew, extra = np.eye(2), np.full((2, 2), 0.5), len(penalties)
    return pa.TableModel(
        states=2,
        actions=("listen", "left", "right", *(f"never-{i}" for i in range(extra))),
        observations=2,
        discount=0.95,
        transitions=[same, anew, anew] + [same] * extra,
        sensor=[[[0.85, 0.15], [0.15, 0.85]]] + [anew] * (2 + extra),
        rewards=[[-1, -1], [-100, 10], [10, -100], *([-cost, -cost] for cost in penalties)],
    )


PENALTIES = pytest.mark.parametrize("penalties", [[1e3], [1e4], [1e7], [1e12], [1e5, 1e6, 1e9]])


@PENALTIES
@pytest.mark.parametrize("guide", ["auto", "none"])
@pytest.mark.parametrize("seed", range(3))
def test_a_penalty_that_nobody_would_pay_changes_no_decision(penalties, guide, seed):
    agent = pa.Agent(tiger_with(penalties), simulations=40_000, guide=guide, seed=seed)
    names = [agent.act().name] + [agent.step(0, action="listen").name for _ in range(3)]
    assert (names[0], names[1], names[3]) == ("listen", "listen", "right")


@PENALTIES
@pytest.mark.parametrize("method", ["sarsop", "pbvi"])
def test_such_a_penalty_changes_no_solved_value(penalties, method):
    assert pa.solve(tiger_with(penalties), method=method).lower == pytest.approx(19.37, abs=0.02)


@dataclass(frozen=True)
class Guess(pa.Model):
    """One noisy look at a sign, and then a bet on it, or none."""

    actions = ("pass", "minus", "plus")
    discount = 1.0
    horizon = 2

    def initial(self, rng):
        return 2 * rng.integers(2) - 1

    def step(self, sign, action, rng):
        reward = 0.0 if action == 0 else 1.0 if 2 * action - 3 == sign else -6.0
        return sign, rng.normal(sign, 1.0), reward, action > 0

    def log_likelihood(self, action, sign, observation):
        return -0.5 * (observation - sign) ** 2


def test_clusters_split_until_a_clear_reading_is_told_from_a_faint_one():
    """With one cluster for each sign, every bet loses on average, and the value is 0."""
    gain = lambda x: max(stats.norm.pdf(x, 1) - 6 * stats.norm.pdf(x, -1), 0)  # noqa: E731
    exact = integrate.quad(gain, 0, 10)[0]
    decision = pa.Agent(Guess(), simulations=1_000_000, guide="none", seed=0).act()
    assert exact > 0.3
    assert decision.values[0] == pytest.approx(exact, abs=0.04)


def test_states_that_share_a_slot_do_not_share_a_penalty():
    table = correction.HeuristicCorrection(False, np.zeros(0, np.int64), 1)
    add, read = correction.add_penalty.py_func, correction.penalty_of.py_func
    keys = [5 + (number << 32) for number in range(6)]
    table.table = table.table.view(np.recarray)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(correction, "penalty_of", read)
        for amount, key in zip((3.0, 1.0, 4.0, 2.0, 5.0), keys, strict=False):
            add(table, key, amount)
        add(table, keys[0], -0.5)
    assert [read(table, key) for key in keys] == [2.5, 0, 4, 2, 5, 0]
