import json
import sys
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from pomcp_agent.worlds.doors import Doors
from scipy.sparse.csgraph import shortest_path

import pomcp_agent as pa
from pomcp_agent.guides import preparation
from pomcp_agent.guides.prepared import PreparedGuide
from pomcp_agent.model.rare_draws import NO_RANGES
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.values import distances
from pomcp_agent.values.abstraction import find_abstraction
from pomcp_agent.values.effort import Effort
from pomcp_agent.values.enumeration import enumerate_values
from pomcp_agent.values.exploration import explore
from pomcp_agent.values.fitting import fit_values
from pomcp_agent.values.projection import projected_values

sys.path.append(str(ROOT))
from benchmarks import bare_models, other_models


def mean_return(world, episodes, **settings):
    agent = pa.Agent(world, **settings)
    return agent, pa.run(agent, pa.Simulator(world), episodes=episodes, seed=0).mean_return


def derived(world, seconds, how):
    runtime = Runtime(world)
    explored = explore(runtime, effort := Effort(runtime, seconds), 0.05)
    more = (0.9,) if how is fit_values else ()
    return runtime, explored, how(runtime, explored, NO_RANGES, effort, *more)


def test_listed_values_are_those_of_the_best_tour():
    world = pa.load("rocksample", size=5, rocks=4)
    runtime, _, table = derived(world, 1, enumerate_values)
    states = [runtime.state.read(row.ctypes.data) for row in table.states]
    assert len(states) == 25 * 3**4
    assert table.values[:, 0] == pytest.approx(list(map(world.state_value, states)), rel=1e-3)


@dataclass(frozen=True)
class Dock(pa.Model):
    """Only a far place pays, and the readings are real numbers."""

    goal: int = 30

    actions = ("back", "ahead")
    discount = 0.97
    max_steps = 100

    def initial(self, rng):
        return 0

    def step(self, place, action, rng):
        place = min(max(place + 2 * action - 1, -50), 50)
        return place, rng.normal(place, 1.0), 1.0 * (place == self.goal), place == self.goal

    def log_likelihood(self, action, place, reading):
        return -0.5 * (reading - place) ** 2 - 0.9189385


@pytest.mark.parametrize("goal", [45, -45])
def test_a_far_reward_is_reached_by_the_shortest_way(goal):
    agent, earned = mean_return(Dock(goal), 1, simulations=50, prepare=1)
    assert agent.guide.startswith("exact values") and earned == pytest.approx(0.97**44)


def test_without_preparation_there_is_no_guide():
    assert pa.Agent(Dock(), prepare=0).guide == "none"


@pytest.mark.parametrize("seconds", [-1, "10", float("nan"), 1e9])
def test_a_bad_time_is_refused(seconds):
    with pytest.raises(pa.PomcpError, match="prepare must be a number of seconds"):
        pa.Agent(Dock(), prepare=seconds)


def test_fitted_values_lead_across_a_plane():
    """The straight way takes 26 steps, for 39."""
    agent, earned = mean_return(bare_models.Courier(), 5, simulations=30, prepare=2)
    assert agent.guide.startswith("fitted values") and earned > 34


def test_a_seed_fixes_decisions_with_a_cold_or_a_warm_cache(monkeypatch):
    def values():
        agent = pa.Agent(bare_models.Courier(5.0), simulations=20, seed=1, prepare=0.3)
        return agent.guide, agent.act().values.tolist(), agent.step((0.0, 1.0)).values.tolist()

    saved, derivations = {}, []
    derive = preparation._derive
    monkeypatch.setattr(preparation, "_derive", lambda *a: derivations.append(1) or derive(*a))
    store = type("Cache", (), {"source_digest": str, "load": saved.get, "save": saved.__setitem__})
    monkeypatch.setattr(preparation, "cache", store)
    cold, warm = values(), values()
    saved.clear()
    assert cold == warm == values() and len(derivations) == 2


def test_the_particle_search_pays_for_a_ping():
    """Planning as if the target were visible earns about 30, and the best known is 86."""
    agent, earned = mean_return(pa.load("subhunt"), 40, simulations=100, prepare=10)
    assert agent.guide == "exact values, particle search" and earned > 70


def test_a_detour_fetches_far_information():
    """Guessing the side loses 10 on average, and never ending loses 43."""
    assert mean_return(other_models.Oracle(), 12, simulations=100, prepare=2)[1] > 10


def test_the_lookahead_finds_hidden_objects():
    world = pa.load("objectsearch", count=1, plan=["........."] * 9)
    runtime, explored, table = derived(world, 1, enumerate_values)
    guide = PreparedGuide(runtime, table, explored.step_sizes, "lookahead")
    agent = pa.Agent(world, simulations=100, guide=guide)
    results = pa.run(agent, pa.Simulator(world), episodes=20, seed=0)
    assert max(episode.steps for episode in results.episodes) < 100 and results.mean_return > 45


@dataclass(frozen=True)
class BareDoors(Doors):
    state_value = hypothesis = sketch = None


def test_the_abstraction_of_doors_is_the_pose():
    runtime, explored, fitted = derived(BareDoors(pa.load("doors").plan), 8, fit_values)
    mask = find_abstraction(runtime, explored, fitted, Effort(runtime, 1)).table.mask
    assert mask[:2].tolist() == [-1, -1] and not mask[2:].any()


@given(st.integers(0, 10**6), st.integers(2, 40))
def test_distances_between_places_are_the_shortest(seed, places):
    origins, targets = np.random.default_rng(seed).integers(places, size=(2, 2 * places))
    graph = np.zeros((places, places))
    graph[origins, targets] = 1
    truth = shortest_path(graph, unweighted=True)
    truth[np.isinf(truth)] = truth[np.isfinite(truth)].max() + 1
    assert np.array_equal(distances._steps(origins, targets, places), truth)


@dataclass(frozen=True)
class MisguidedDock(Dock):
    def state_value(self, place):
        return -10.0 * place


def test_play_replaces_a_harmful_hint():
    agent, earned = mean_return(MisguidedDock(), 1, simulations=50, prepare=3)
    assert agent.guide.startswith("exact values") and earned == pytest.approx(0.97**29)


def test_a_new_goal_is_prepared_in_the_background(monkeypatch):
    agent, go = pa.Agent(Dock(30), budget=0.002, prepare=1), threading.Event()
    assert agent.act().name == "ahead"
    derive = preparation._derive
    monkeypatch.setattr(preparation, "cached", lambda *given, **named: None)
    monkeypatch.setattr(preparation, "_derive", lambda *given: go.wait() and derive(*given))
    agent.set_model(Dock(-30))
    assert not agent.act().fallback and agent.guide == "none" and agent.preparing
    go.set()
    while agent.preparing:
        time.sleep(0.01)
    assert agent.act().name == "back" and agent.guide.startswith("exact values")


def test_values_for_other_parameters_are_refused():
    guide = pa.prepare(Dock(30), 1)
    assert pa.Agent(Dock(30), guide=guide).guide == guide.name
    with pytest.raises(pa.PomcpError, match="other code or parameters"):
        pa.Agent(Dock(-30), guide=guide)


@pytest.mark.parametrize(
    ("world", "value"), [(bare_models.Bridge(), -7.395), (bare_models.Adventurer(), 0.0)]
)
def test_traps_for_sampling_searches_are_played_optimally(world, value):
    agent, place = pa.Agent(world, simulations=500, seed=0), 0
    decision, total = agent.act(), 0.0
    horizon, rng = agent.declaration.horizon, np.random.default_rng(0)
    state = (place, 7) if horizon else place
    for step in range(horizon or 20):
        state, seen, reward, done = world.step(state, decision.action, rng)
        total += world.discount**step * reward
        if done:
            break
        decision = agent.step(seen)
    assert total == pytest.approx(value, abs=1e-3)


def test_the_command_fills_the_cache(pomcp):
    report = json.loads(pomcp("prepare", "lasertag", "--time", "2s", "--json").stdout)
    cached = preparation.cached(Runtime(pa.load("lasertag")), 2, timed=True)
    assert report["guide"] == cached.name and "values" in cached.name


@dataclass(frozen=True)
class Tally(pa.Model):
    """A walk to place 5. It records its moves, and each uses fuel if there is a limit."""

    fuel: int = 10**9

    actions = ("back", "ahead", "rest")
    observations = 1
    discount = 0.9

    def initial(self, rng):
        return 0, 0, 0

    def legal(self, state, action):
        return action == 2 or state[2] < self.fuel

    def step(self, state, action, rng):
        place = min(max(state[0] + (-1, 1, 0)[action], -9), 5)
        return (
            (place, (3 * state[1] + action) % 10**15, state[2] + (action < 2)),
            0,
            1.0 * (place == 5),
            place == 5,
        )


def test_numbers_that_do_not_matter_are_left_out():
    assert derived(Tally(fuel=6), 1, projected_values)[2] is None
    table = derived(Tally(), 1, projected_values)[2]
    assert table.values[:, 0] == pytest.approx(0.9 ** (4 - table.states[:, 0]), abs=1e-3)


@pytest.mark.parametrize(("simulations", "name"), [(500, "heuristic"), (5000, "none")])
def test_a_long_search_outgrows_a_rough_guide(simulations, name):
    world = pa.load("rocksample", size=13)
    assert pa.Agent(world, simulations=simulations, prepare=0).guide == name
