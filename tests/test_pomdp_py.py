import random
import sys
import types

import pytest

import pomcp_agent as pa

pomdp_py = pytest.importorskip("pomdp_py")

from pomdp_py.problems.load_unload import load_unload  # noqa: E402
from pomdp_py.problems.rocksample import rocksample_problem as rocks  # noqa: E402
from pomdp_py.problems.tiger import tiger_problem as tiger  # noqa: E402
from pomdp_py.utils import TreeDebugger  # noqa: E402

from pomcp_agent.interop.pomdp_py import POMCP, as_problem  # noqa: E402

LISTEN, LEFT = tiger.TigerAction("listen"), tiger.TigerObservation("tiger-left")


@pytest.fixture(autouse=True)
def swapped(monkeypatch):
    random.seed(0)
    monkeypatch.setitem(
        sys.modules, "pygame", sys.modules.get("pygame", types.ModuleType("pygame"))
    )
    monkeypatch.setattr(pomdp_py, "POMCP", POMCP)


def tiger_agent(particles=2000):
    agent = tiger.make_tiger().agent
    states = [tiger.TigerState(side) for side in ("tiger-left", "tiger-right")]
    agent.set_belief(pomdp_py.Particles(states * (particles // 2)), prior=True)
    return agent


class Wary(pomdp_py.RolloutPolicy):
    def __init__(self, reads_history):
        self.reads_history = reads_history

    def rollout(self, state, history):
        return LISTEN if not self.reads_history or len(history) >= 0 else None


@pytest.mark.parametrize(("reads_history", "mode"), [(False, "tables"), (True, "callback")])
def test_the_rollout_policy_depth_and_discount_are_honoured(reads_history, mode):
    agent = tiger_agent()
    planner = POMCP(4, num_sims=3, discount_factor=0.5, rollout_policy=Wary(reads_history))
    planner.plan(agent)
    assert (planner.mode, planner.last_num_sims) == (mode, 3)
    assert agent.tree[LISTEN].value == pytest.approx(-1 - 0.5 - 0.25 - 0.125)
    assert isinstance(planner, pomdp_py.POUCT) and planner.last_planning_time > 0


@pytest.mark.parametrize("reads_history", [False, True])
def test_update_follows_bayes_and_keeps_the_subtree(reads_history):
    agent = tiger_agent()
    planner = POMCP(3, num_sims=500, exploration_const=50, rollout_policy=Wary(reads_history))
    assert planner.plan(agent) == LISTEN
    kept = agent.tree[LISTEN][LEFT].num_visits
    agent.update_history(LISTEN, LEFT)
    planner.update(agent, LISTEN, LEFT)
    assert agent.tree.num_visits == kept > 0
    agent.update_history(LISTEN, LEFT)
    planner.update(agent, LISTEN, LEFT)
    assert agent.belief[tiger.TigerState("tiger-left")] == pytest.approx(0.9698, abs=0.015)
    assert TreeDebugger(agent.tree).num_nodes(kind="q") >= 3


def test_action_priors_and_initial_counts_are_honoured():
    class Reckless(pomdp_py.ActionPrior):
        def get_preferred_actions(self, state, history):
            return {(tiger.TigerAction("open-left"), 10**6, 500.0)}

    agent = tiger_agent()
    planner = POMCP(num_sims=50, action_prior=Reckless(), num_visits_init=7, value_init=-3)
    assert planner.plan(agent).name == "open-left"
    assert (agent.tree[LISTEN].num_visits, agent.tree[LISTEN].value) == (7, pytest.approx(-3))


def test_an_impossible_observation_is_no_deprivation():
    agent, planner = tiger_agent(10), POMCP(num_sims=5)
    planner.plan(agent)
    planner.update(agent, LISTEN, tiger.TigerObservation("silence"))
    assert len(agent.belief) == 10 and planner.plan(agent) in agent.all_actions


def test_an_error_in_the_problem_reaches_the_caller():
    class Broken(pomdp_py.RolloutPolicy):
        def rollout(self, state, history):
            return history[99]

    with pytest.raises(IndexError):
        POMCP(num_sims=5, rollout_policy=Broken()).plan(tiger_agent())


def test_its_tiger_example(capsys):
    tiger.main()
    assert "Num sims: 1000" in capsys.readouterr().out


def test_its_rocksample_example():
    problem = rocks.create_instance(4, 3)
    planner = POMCP(
        15, num_sims=300, exploration_const=10, rollout_policy=problem.agent.policy_model
    )
    total, _ = rocks.test_planner(problem, planner, nsteps=60)
    assert planner.mode == "callback" and total >= 10


def test_its_load_unload_example(monkeypatch, capsys):
    monkeypatch.setattr(
        load_unload, "FuncAnimation", lambda _, step, **__: list(map(step, range(3)))
    )
    monkeypatch.setattr(load_unload.plt, "show", lambda: None)
    load_unload.plt.switch_backend("agg")
    load_unload.main()
    assert capsys.readouterr().out.count("__num_sims__: 100") == 3


def test_its_tag_example(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cv2", types.ModuleType("cv2"))
    # Its transition model samples from sets, which Python refuses from 3.11 on.
    monkeypatch.setattr(
        random, "sample", lambda items, k, plain=random.sample: plain(list(items), k)
    )
    from pomdp_py.problems.tag import problem as tag

    grid = tag.GridMap.from_str(tag.world0[0])
    cells = sorted(grid.free_cells())
    problem = tag.TagProblem(cells[0], cells[-1], grid, belief_type="particles")
    tag.solve(problem, "pomcp", planning_time=0.02, visualize=False, max_steps=25)
    assert "__num_sims__" in capsys.readouterr().out


def test_its_object_search_example(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cv2", types.ModuleType("cv2"))
    from pomdp_py.problems.multi_object_search import problem as search

    grid, robot = search.random_world(4, 4, 1, 0)
    sensors = {robot: search.make_proximity_sensor(2, False)}
    problem = search.MosOOPOMDP(robot, grid_map=grid, sensors=sensors, prior="uniform")
    agent, found = problem.agent, set()
    agent.set_belief(pomdp_py.Particles([agent.belief.random() for _ in range(100)]), prior=True)
    planner = POMCP(8, num_sims=300, exploration_const=1000, rollout_policy=agent.policy_model)
    for _ in range(25):
        found.add((action := planner.plan(agent)).name)
        problem.env.state_transition(action, execute=True, robot_id=agent.robot_id)
        seen = problem.env.provide_observation(agent.observation_model, action)
        agent.update_history(action, seen)
        search.belief_update(agent, action, seen, None, planner)
    assert "find" in found  # an action that appears only after a look


def test_pomdp_pys_own_planner_solves_an_exported_world():
    problem = as_problem(pa.load("tiger", accuracy=1.0), seed=1)
    agent, environment = problem.agent, problem.env
    planner = pomdp_py.POUCT(
        2, num_sims=2000, exploration_const=100, rollout_policy=agent.policy_model
    )
    action = planner.plan(agent)
    assert (action.name, environment.state_transition(action)) == ("listen", -1)
    seen = environment.provide_observation(agent.observation_model, action)
    assert seen.value == environment.state.value
    assert agent.observation_model.probability(seen, environment.state, action) == 1


def test_a_rare_random_reward_is_not_frozen_into_tables():
    class Rare(pomdp_py.RewardModel):
        def sample(self, state, action, next_state):
            return -1e9 if random.random() < 1e-7 else 1

    (agent := tiger_agent()).set_models(reward_model=Rare())
    (planner := POMCP(num_sims=5)).plan(agent)
    assert (planner.mode, planner.reason) == ("callback", "its rewards are random")


def test_a_kept_tree_stays_as_it_was():
    agent, planner, trees = tiger_agent(), POMCP(num_sims=100), []
    for _ in range(3):
        planner.plan(agent)
        trees.append(agent.tree)
    assert [tree.num_visits for tree in trees] == [100, 200, 300]
