import dataclasses
import gc
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import Corridor, Tiger

import pomcp_agent as pa
from pomcp_agent.model.compile import program

TIGER = pa.load("tiger")


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("pomcp")]


def until(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return result


def test_the_background_search_goes_on_and_keeps_its_subtree():
    with pa.BackgroundAgent(TIGER, seed=0) as agent:
        assert agent.wait().name == "listen"
        until(lambda: agent.best().simulations > 20_000)
        agent.observe("hear-left")
        decision = agent.wait()
        assert decision.visits.sum() > decision.simulations + 1000
        agent.observe("hear-left", action="listen")
        agent.observe("hear-left", action="listen")
        assert agent.wait().name == "open-right"
        agent.apply(lambda inner: inner.belief.set(probabilities=[0, 1]))
        assert agent.wait().name == "open-left"
    assert not our_threads()
    with pytest.raises(pa.PomcpError, match="closed"):
        agent.best()


def test_an_error_in_the_background_reaches_the_caller_once():
    with pa.BackgroundAgent(TIGER) as agent:
        agent.observe("roar", action="listen")
        with pytest.raises(pa.PomcpError, match="unknown observation 'roar'"):
            agent.wait()
        assert agent.wait().name == "listen"


def test_a_save_just_before_closing_is_carried_out(tmp_path):
    with pa.BackgroundAgent(TIGER) as agent:
        agent.observe("hear-left", action="listen")
        agent.apply(lambda inner: inner.save_belief(tmp_path / "belief"))
    (restored := pa.Agent(TIGER)).load_belief(tmp_path / "belief")
    restored.observe("hear-left")
    assert restored.belief.probabilities()[0] == pytest.approx(0.9698, abs=1e-4)


@pytest.mark.parametrize("kind", [pa.BackgroundAgent, lambda world: pa.Agent(world, threads=3)])
def test_a_dropped_agent_leaves_no_thread(kind):
    agent = kind(TIGER)
    assert our_threads()
    del agent
    gc.collect()
    assert not our_threads()


def test_threads_pool_their_simulations_and_repeat():
    def decide():
        agent = pa.Agent(Tiger(), simulations=4001, threads=2, seed=1, guide="none")
        decision = agent.act()
        agent.close()
        return decision

    first, second = decide(), decide()
    assert (first.name, first.simulations, first.visits.sum()) == ("listen", 4001, 4001)
    assert first.visits.tolist() == second.visits.tolist()


def test_a_models_fault_on_any_thread_is_raised_and_survived():
    agent = pa.Agent(Corridor(), simulations=50, threads=2, guide="none", seed=0)
    for _ in range(3):
        agent.belief.set([9])
        with pytest.raises(pa.ModelError, match="terminal state"):
            agent.act()
    agent.reset()
    assert agent.act().name == "ahead"
    agent.close()


def test_agents_in_threads_decide_as_they_do_alone():
    def play(seed):
        world = pa.load("rocksample")
        return pa.run(
            pa.Agent(world, simulations=300), pa.Simulator(world), episodes=3, seed=seed
        ).returns

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(play, range(4))) == [play(seed) for seed in range(4)]


def in_a_fork(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    try:
        assert receiver.poll(30)
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_threads_work_and_a_background_agent_says_why_not():
    agent = pa.Agent(Tiger(), simulations=400, threads=2, guide="none")
    assert in_a_fork(lambda: agent.act().simulations) == agent.act().simulations == 400
    agent.close()

    def refusal():
        with pytest.raises(pa.PomcpError) as caught:
            background.wait()
        return str(caught.value)

    with pa.BackgroundAgent(TIGER) as background:
        assert "does not survive a fork" in in_a_fork(refusal)


def test_a_background_result_is_of_one_moment():
    with pa.BackgroundAgent(Tiger(), guide="none", seed=0) as agent:
        agent.wait()
        decisions = [agent.best() for _ in range(3000)]
    assert all(decision.visits.sum() == decision.simulations for decision in decisions)
    assert all(decision.visits[decision.action] == decision.visits.max() for decision in decisions)


def test_a_priors_memory_survives_a_restart(tmp_path):
    world = pa.load("doors")
    before, after = (pa.Agent(world, simulations=50, guide="prior") for _ in range(2))
    pa.run(before, pa.Simulator(world), max_steps=5, seed=0)
    before.save_belief(tmp_path / "belief")
    assert not np.array_equal(after.planner.memory, before.planner.memory)
    after.load_belief(tmp_path / "belief")
    assert np.array_equal(after.planner.memory, before.planner.memory)


def test_a_changed_parameter_keeps_the_belief_and_compiles_nothing():
    agent = pa.Agent(Tiger(), simulations=200, guide="none", seed=0)
    agent.observe("hear-left", action="listen")
    compiled = len(program._LOADED)
    agent.set_model(dataclasses.replace(Tiger(), accuracy=0.6))
    agent.observe("hear-left")
    states, weights = agent.belief.weighted_states()
    assert weights[states.index(0)] == pytest.approx(
        0.85 * 0.6 / (0.85 * 0.6 + 0.15 * 0.4), abs=0.02
    )
    assert len(program._LOADED) == compiled
    with pytest.raises(pa.PomcpError, match="another world"):
        agent.set_model(Corridor())
    assert agent.model.accuracy == 0.6


@pytest.mark.parametrize(
    ("name", "guide"), [("tiger", "auto"), ("doors", "prior"), ("localization", "auto")]
)
def test_a_belief_survives_a_restart(name, guide, tmp_path):
    world = pa.load(name)
    before, after = (pa.Agent(world, simulations=50, guide=guide, seed=seed) for seed in (0, 1))
    pa.run(before, pa.Simulator(world), max_steps=5, seed=0)
    before.save_belief(tmp_path / "belief")
    after.load_belief(tmp_path / "belief")
    assert after.belief.entropy() == pytest.approx(before.belief.entropy(), abs=0.1)
    assert after.step(None).simulations == 50
    with pytest.raises(pa.FormatError, match="belief: the belief is of another world"):
        pa.Agent(pa.load("plant"), guide="none").load_belief(tmp_path / "belief")


ROOM = "#######\n#..#..#\n#..D.G#\n#.....#\n#######"


@pytest.mark.parametrize(
    ("name", "saved", "loaded"),
    [
        ("rocksample", {"layout_seed": 1}, {"layout_seed": 2}),
        ("doors", {"plan": ROOM}, {"plan": ROOM.replace("#..#..#", "#.#...#")}),
    ],
)
def test_a_belief_of_another_layout_is_refused(name, saved, loaded, tmp_path):
    pa.Agent(pa.load(name, **saved), guide="none").save_belief(tmp_path / "belief")
    with pytest.raises(pa.FormatError, match="belief: the belief is of another layout: from"):
        pa.Agent(pa.load(name, **loaded), guide="none").load_belief(tmp_path / "belief")


@pytest.mark.parametrize(
    ("name", "saved", "loaded"),
    [
        ("tiger", {}, {"accuracy": 0.6}),
        ("doors", {"plan": ROOM}, {"plan": ROOM.replace(".G", "G.")}),
    ],
)
def test_a_belief_loads_with_another_goal_or_sensor(name, saved, loaded, tmp_path):
    before, after = (pa.Agent(pa.load(name, **given), guide="none") for given in (saved, loaded))
    before.observe(0, action=0)
    before.save_belief(tmp_path / "belief")
    after.load_belief(tmp_path / "belief")
    assert after.belief.entropy() == pytest.approx(before.belief.entropy())


def test_no_flipped_bit_of_a_saved_belief_goes_unnoticed(tmp_path):
    (agent := pa.Agent(TIGER, guide="none")).save_belief(path := tmp_path / "belief")
    content, rng = path.read_bytes(), np.random.default_rng(0)
    header = 8 + int.from_bytes(content[:8], "little")
    for place in [*range(0, header, 3), *rng.integers(header, len(content), 50)]:
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        with pytest.raises(pa.FormatError, match="belief: "):
            agent.load_belief(path)
