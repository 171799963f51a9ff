import json
import subprocess
import sys

import numba
import numpy as np
import pytest
from models import Tiger

import pomcp_agent as pa
from pomcp_agent.model.compile.program import invoke
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.planning.guide import PREFERENCE, VALUE

torch = pytest.importorskip("torch")

from gymnasium.utils.env_checker import check_env  # noqa: E402

from pomcp_agent.interop.gymnasium import Env  # noqa: E402
from pomcp_agent.learn import lab  # noqa: E402
from pomcp_agent.learn.inputs import Encoder  # noqa: E402
from pomcp_agent.learn.network import new_network  # noqa: E402


@numba.njit
def serve(frame):
    invoke(frame)


def ask(frame, memory, request):
    frame.request, frame.memory = request, memory.ctypes.data
    serve(frame)
    return frame


@pytest.mark.parametrize("core", ["gru", "lstm", "ssm"])
@pytest.mark.parametrize("name", ["doors", "lightdark"])
def test_the_search_and_torch_compute_the_same_network(core, name):
    world = pa.load(name)
    network = new_network(encoder := Encoder(Runtime(world)), core, 64, 0, "cpu")
    agent, simulator = (
        pa.Agent(world, simulations=1, guide=network.export()),
        pa.Simulator(world, seed=0),
    )
    agent.reset(first := simulator.reset())
    actions, words, present = [-1, 0, 1, 3, 0, 1], [simulator.words()[1]], [first is not None]
    for step, action in enumerate(actions[1:]):
        seen = simulator.step(action)[0]
        agent.observe(None if step == 2 else seen, action=action)
        words.append(simulator.words()[1])
        present.append(step != 2)
    rows, numbers = encoder.encode(np.array(words), np.array(present))
    with torch.no_grad():
        output = network(np.array([actions]), rows[None], numbers[None])
    memory = agent.planner.memory[:-1].view(np.float32)
    assert memory == pytest.approx(output.state[0].numpy(), abs=1e-4)
    frame = agent.planner.search.guide
    assert ask(frame, agent.planner.memory, VALUE).value == pytest.approx(
        float(output.value[0, -1]), abs=1e-4
    )
    chances = ask(frame, agent.planner.memory, PREFERENCE).preferences
    assert chances / chances.sum() == pytest.approx(
        output.policy[0, -1].softmax(0).numpy(), abs=1e-4
    )


@pytest.mark.parametrize("name", ["doors", "rocksample"])
def test_shipped_priors_plan_without_torch(name):
    script = f"""
import sys, pomcp_agent as pa
world = pa.load("{name}")
agent = pa.Agent(world, simulations=200, guide="prior")
print(pa.run(agent, pa.Simulator(world), episodes=30, seed=0).mean_return, "torch" in sys.modules)
"""
    earned, imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert float(earned) > {"doors": -15, "rocksample": 17}[name] and imported == "False"


def test_a_prior_for_another_world_is_refused_with_the_difference():
    with pytest.raises(pa.PomcpError, match=r"another world: .*sensor_error was 0\.1 and is 0\.2"):
        pa.Agent(pa.load("doors", sensor_error=0.2), guide="prior")


def test_a_damaged_prior_is_refused(tmp_path):
    content = pa.load("doors").prior.read_bytes()
    for damaged in (content[:2000], content.replace(b'version\\": 1', b'version\\": 7'), b"text"):
        (tmp_path / "p").write_bytes(damaged)
        with pytest.raises(pa.FormatError, match="prior"):
            pa.load_prior(tmp_path / "p")


def test_train_checkpoints_compares_and_gives_a_guide(pomcp, tmp_path):
    finished = pomcp(
        "train", "rocksample", "-p", "size=4", "--time", "6s", "--plot", "c.png", "--json"
    )
    facts = json.loads(finished.stdout)
    assert (
        facts["curve"][-1]["steps"] > 0 and facts["gain_stderr"] >= 0 and len(facts["mixes"]) == 5
    )
    assert (
        pomcp(
            "run", "rocksample", "-p", "size=4", "--guide", facts["prior"], "--budget", "1ms"
        ).returncode
        == 0
    )


def test_ctrl_c_leaves_the_newest_prior(tmp_path):
    def interrupt(point):
        assert pa.load_prior(tmp_path / "p").core == "ssm"
        raise KeyboardInterrupt

    assert pa.train(
        Tiger(), time=9, core="ssm", out=tmp_path / "p", on_progress=interrupt
    ).interrupted


@pytest.mark.parametrize("method", ["drqn", "r2d2"])
def test_q_learning_learns_to_remember(method):
    class Cue(pa.Model):
        actions, observations, discount = 2, 3, 0.9

        def initial(self, rng):
            return rng.integers(2), 0

        def initial_observation(self, state, rng):
            return state[0]

        def step(self, state, action, rng):
            last = state[1] == 3
            return (state[0], state[1] + 1), 2, float(last and action == state[0]), last

    prior = pa.train_q(Cue(), method, time=6).prior
    results = pa.run(pa.PolicyAgent(Cue(), prior), pa.Simulator(Cue()), episodes=20, seed=0)
    assert results.mean_return == pytest.approx(0.9**3)


@pytest.mark.parametrize("name", ["tiger", "doors", "rocksample", "lightdark", "localization"])
@pytest.mark.filterwarnings("ignore:.*infinity")
def test_gymnasiums_checker_passes(name):
    check_env(Env(pa.load(name)), skip_render_check=True)


def test_the_environment_gives_legal_actions_and_ends():
    env = Env(pa.load("rocksample", size=2, rocks=[(0, 0)]))
    observation, info = env.reset(seed=0)
    assert (observation, info["action_mask"].tolist()) == (3, [0, 1, 1, 0, 0, 1])
    assert [env.step(action)[1:3] for action in (3, 1, 1)] == [(0, False), (0, False), (10, True)]


@pytest.mark.parametrize(
    ("accuracy", "count"), [(0.95, 2), (0.85, 2), (0.75, 3), (0.65, 6), (0.55, 14)]
)
def test_the_best_threshold_is_the_solvers_policy(accuracy, count):
    found = lab.study_thresholds(accuracy)
    assert (found.best_count, found.solver_count) == (count, count)


def test_the_lab_writes_its_report(pomcp, tmp_path):
    facts = json.loads(pomcp("lab", "--time", "1s", "--json").stdout)
    assert facts["solver_value"] == pytest.approx(19.371, abs=1e-3)
    assert (tmp_path / "lab.html").read_text().count("data:image/png") == 2
