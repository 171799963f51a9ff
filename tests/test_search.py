import math
from dataclasses import dataclass

import numpy as np
import pytest
from models import Corridor, Tiger
from truth import expectimax, random_model

import pomcp_agent as pa

PRESETS = pytest.mark.parametrize("preset", ["default", "textbook"])


def actions_taken(agent, model, steps=30, seed=4):
    taken = []
    note = lambda decision, observation, reward: taken.append(decision.action)  # noqa: E731
    pa.run(agent, pa.Simulator(model), max_steps=steps, seed=seed, on_step=note)
    return taken


@pytest.mark.parametrize(("heard", "best"), [(0, "listen"), (1, "listen"), (4, "open-right")])
def test_tiger_with_no_knowledge_takes_the_optimal_action(heard, best):
    agent = pa.Agent(Tiger(), simulations=3000, seed=0, guide="none")
    for _ in range(heard):
        agent.observe("hear-left", action="listen")
    assert agent.act().name == best


@PRESETS
@pytest.mark.parametrize("seed", range(4))
def test_values_converge_on_the_optimum_of_a_finite_horizon(preset, seed):
    model, _ = random_model(seed, discount=1, horizon=3)
    agent = pa.Agent(model, simulations=400_000, seed=0, preset=preset, guide="none")
    decision = agent.act()
    assert decision.values[decision.action] == pytest.approx(expectimax(model, 3), abs=0.06)
    assert decision.depth == 3


@PRESETS
def test_no_simulation_takes_an_illegal_action_or_runs_past_the_end(preset):
    model = Corridor()  # it raises on either
    agent = pa.Agent(model, simulations=30_000, seed=0, preset=preset, guide="none")
    assert math.isnan(agent.act().values[0])
    results = pa.run(agent, pa.Simulator(model, seed=0))
    assert results.success_rate == 1
    assert results.mean_return == pytest.approx(-3.439 + 6.561)


def test_the_action_is_legal_in_every_particle():
    model = pa.TableModel(
        states=2,
        actions=("tempting", "safe"),
        observations=1,
        discount=0.9,
        start=[0.999, 0.001],
        transitions=[np.eye(2)] * 2,
        sensor=np.ones((2, 2, 1)),
        rewards=[[100, 0], [0, 0]],
        legal=[[True, True], [False, True]],
    )
    agent = pa.Agent(model, simulations=200, seed=0)
    assert agent.act().name == "safe"
    agent.belief.set([1.0, 0.0])
    assert agent.act().name == "tempting"


def test_too_short_a_budget_gives_a_flagged_legal_action():
    decision = pa.Agent(Corridor(), budget=0.001, seed=0).act(budget=0)
    assert (decision.fallback, decision.simulations) == (True, 0)
    assert decision.name != "back"


def test_time_and_count_stop_at_whichever_comes_first():
    counted = pa.Agent(Tiger(), budget=60, simulations=50).act()
    timed = pa.Agent(Tiger(), budget=0.002, simulations=10**7).act()
    assert (counted.stop_reason, counted.simulations) == ("simulations", 50)
    assert timed.stop_reason == "budget"
    assert timed.simulations < 10**7


@pytest.mark.parametrize("options", [{}, {"guide": "none"}, {"preset": "textbook"}])
@pytest.mark.parametrize("scale", [1000.0, 0.001])
def test_the_scale_of_rewards_changes_no_decision(options, scale):
    plain, scaled = (
        actions_taken(pa.Agent(model, simulations=300, **options), model, steps=60)
        for model in (Tiger(), Tiger(scale=scale))
    )
    assert plain == scaled
    assert len(set(plain)) == 3


@pytest.mark.parametrize("scale", [1000.0, 0.001])
def test_the_scale_of_state_values_changes_no_decision(scale):
    model, arguments = random_model(1, states=8)
    scaled, _ = random_model(1, states=8, rewards=scale * arguments["rewards"])
    plain, other = (
        actions_taken(pa.Agent(each, simulations=300, guide="none"), each)
        for each in (model, scaled)
    )
    assert plain == other


@dataclass(frozen=True)
class Bandit(pa.Model):
    actions = ("small", "large", "loss")
    observations = ("none",)
    discount = 0.9

    def initial(self, rng):
        return 0

    def step(self, state, action, rng):
        return state, 0, (1.0, 3.0, -2.0)[action], True


class Misleading(pa.Guide):
    def preference(self, memory, state, action):
        return 1.0 if action == 0 else 0.0

    def value(self, memory, state):
        return 2.5


@pytest.mark.parametrize("guide", ["none", Misleading()])
def test_reported_values_and_visits_are_real_ones(guide):
    decision = pa.Agent(Bandit(), simulations=500, seed=0, guide=guide).act()
    tried = decision.visits > 0
    assert decision.visits.sum() == decision.simulations == 500
    assert decision.values[tried] == pytest.approx(np.array([1, 3, -2])[tried])
    assert decision.name == "large"


def test_the_tree_prints_with_names_and_visits():
    agent = pa.Agent(Tiger(), simulations=2000, seed=0)
    decision = agent.act()
    lines = agent.tree().splitlines()
    assert lines[0] == f"listen: value {decision.values[0]:.4g}, {decision.visits[0]} visits"
    assert lines[1].startswith("  -> hear-")
    assert decision.depth >= 2


def test_the_subtree_is_kept_between_ticks():
    agent = pa.Agent(Tiger(), simulations=2000, seed=0)
    agent.act()
    decision = agent.step("hear-left")
    assert decision.visits.sum() > decision.simulations + 200


def test_a_full_arena_stops_growth_and_not_the_search():
    agent = pa.Agent(Tiger(), budget=1e-5, seed=0, guide="none")
    decision = agent.act(budget=0.2)
    assert decision.simulations > 5 * len(agent.planner.search.tree.nodes)
    assert decision.name == "listen"


def test_a_seed_and_a_count_repeat_a_run():
    world = pa.load("doors-small")
    first, again, other = (
        actions_taken(pa.Agent(world, simulations=200, guide="none"), world, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_the_agent_cannot_read_the_world_through_a_shared_seed():
    hits = 0
    agent, robot = pa.Agent(Tiger(), simulations=1, particles=1), pa.Simulator(Tiger())
    for seed in range(200):
        agent.seed(seed), robot.seed(seed), agent.reset(robot.reset())
        hits += agent.belief.sample(1) == [robot.state]
    assert 70 < hits < 130


@dataclass(frozen=True)
class Lock(pa.Model):
    """Pays only after twelve right digits in a row: beyond any unguided search."""

    actions = 4
    observations = 1
    discount = 0.99

    def initial(self, rng):
        return 0

    def step(self, state, action, rng):
        right = action == state * 7 % 4
        return state + 1, 0, float(right and state == 11), not right or state == 11


class Counter(pa.Guide):
    def initial_memory(self):
        return 0

    def advance(self, memory, action, observation, state):
        return memory + 1

    def preference(self, memory, state, action):
        return float(action == memory * 7 % 4)


class Remembering(Counter):
    def absorb(self, memory, state, weight):
        return memory + state * weight


def test_a_guide_with_memory_leads_the_search():
    def returns(guide):
        agent = pa.Agent(Lock(), simulations=30, seed=0, guide=guide)
        return pa.run(agent, pa.Simulator(Lock()), episodes=3).returns

    assert returns(Counter()) == pytest.approx([0.99**11] * 3)
    assert returns("none") == [0, 0, 0]


def test_a_guide_that_absorbs_the_belief_follows_edits_to_it():
    agent = pa.Agent(Lock(), simulations=30, seed=0, guide=Remembering())
    agent.belief.set([5])
    decision = agent.act()
    assert decision.action == 5 * 7 % 4
    assert decision.values[decision.action] > 0.5


class Broken(pa.Guide):
    def value(self, memory, state):
        return math.nan if state else 0.0


def test_a_failing_guide_is_named():
    with pytest.raises(pa.ModelError, match=r"Broken\.value\(.*state=1.*NaN"):
        pa.Agent(Tiger(), simulations=50, guide=Broken()).act()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": -1}, "budget must be"),
        ({"budget": "10ms"}, "budget must be"),
        ({"simulations": 0}, "simulations must be"),
        ({"preset": "textbok"}, "did you mean 'textbook'"),
        ({"guide": "heuristic"}, "no guide"),
        ({"belief": "exact"}, "needs tables"),
        ({"particles": 10**12}, "GiB"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_settings_are_explained(options, message):
    with pytest.raises(pa.PomcpError, match=message):
        pa.Agent(Tiger(), **options)
