import gc
import signal
import subprocess
import sys
import time
import tracemalloc
from dataclasses import dataclass

import pytest
from models import Corridor, Tiger

import pomcp_agent as pa
from pomcp_agent.native.clock import NEVER


class Scripted:
    """A robot that always hears the tiger on the left."""

    def __init__(self, on_sense=lambda count: None):
        self.on_sense, self.times, self.stopped = on_sense, [], False

    def reset(self):
        return None

    def act(self, action):
        self.times.append(time.perf_counter())

    def sense(self):
        self.on_sense(len(self.times))
        return "hear-left", -1.0, len(self.times) % 4 == 0

    def stop(self):
        self.stopped = True


def test_a_robot_runs_with_discounted_returns():
    robot = Scripted()
    results = pa.run(pa.Agent(Tiger(), simulations=20), robot, episodes=2)
    assert results.returns == pytest.approx([-(1 - 0.95**4) / 0.05] * 2)
    assert (results.ticks.count, results.success_rate, robot.stopped) == (8, None, True)


def test_a_paced_loop_never_runs_ahead_of_its_rate():
    robot = Scripted()
    began = time.perf_counter()
    pa.run(pa.Agent(Tiger(), simulations=5), robot, rate=50)
    assert all(moment - began >= beat / 50 for beat, moment in enumerate(robot.times))


def test_a_slow_robot_counts_as_missed_deadlines():
    results = pa.run(
        pa.Agent(Tiger(), budget=0.001), Scripted(lambda count: time.sleep(0.02)), rate=100
    )
    assert results.missed_deadlines >= 3


def test_ctrl_c_stops_the_robot_and_keeps_the_results():
    robot = Scripted(lambda count: count == 10 and signal.raise_signal(signal.SIGINT))
    results = pa.run(pa.Agent(Tiger(), simulations=20), robot, episodes=5)
    assert (results.interrupted, len(results.episodes), robot.stopped) == (True, 2, True)


def test_an_error_stops_the_robot():
    robot = Scripted(lambda count: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pa.run(pa.Agent(Tiger(), simulations=20), robot)
    assert robot.stopped


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_on_the_command_line_prints_the_results_so_far():
    arguments = ["run", "tiger", "--episodes", "1000000", "--simulations", "50", "--trace"]
    with subprocess.Popen(
        [sys.executable, "-m", "pomcp_agent", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        for _ in range(200):
            process.stderr.readline()
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert process.returncode == 130
    assert "(interrupted)" in output
    assert "return" in output
    assert "Traceback" not in errors


@dataclass(frozen=True)
class Slow(pa.Model):
    rounds: int

    actions = ("go",)
    observations = ("nothing",)
    discount = 0.9

    def initial(self, rng):
        return 0

    def step(self, state, action, rng):
        total = 0.0
        for _ in range(self.rounds):
            total += rng.random()
        return state, 0, total, False


def test_the_clock_is_read_as_often_as_the_cost_of_a_step_requires():
    def steps_between_reads(rounds):
        agent = pa.Agent(Slow(rounds), budget=0.005, particles=8, guide="none")
        agent.act()
        timer = agent.planner.search.timer
        assert timer.deadline < NEVER
        return timer.max_stride

    assert steps_between_reads(100_000) == 1
    assert steps_between_reads(1) > 1


def test_memory_is_fixed_when_the_agent_is_built():
    agent, robot = pa.Agent(Tiger(), simulations=30, particles=64), pa.Simulator(Tiger())

    def tick(count):
        decision = agent.act()
        for _ in range(count):
            decision = agent.step(robot.step(decision.action)[0])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -tick(1000) + tick(20_000) < 100_000  # under 5 bytes a tick
    finally:
        tracemalloc.stop()


def test_the_simulator_refuses_illegal_actions_and_steps_past_the_end():
    robot = pa.Simulator(Corridor(length=2))
    with pytest.raises(pa.PomcpError, match="'back' is not legal in the state 0"):
        robot.step("back")
    assert robot.step("ahead") == (1, 10.0, True)
    assert robot.success
    with pytest.raises(pa.PomcpError, match="reset"):
        robot.step("stay")


def test_bad_evidence_is_refused_and_changes_nothing():
    agent = pa.Agent(pa.load("tiger"), simulations=10)
    with pytest.raises(pa.PomcpError, match="call act"):
        agent.step("hear-left")
    with pytest.raises(pa.PomcpError, match="did you mean 'hear-left'"):
        agent.step("hear_left", action="listen")
    with pytest.raises(pa.PomcpError, match="out of range"):
        agent.step(2, action="listen")
    assert agent.belief.probabilities() == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize(("rule", "first"), [("most-likely", "open-right"), ("qmdp", "listen")])
def test_baselines_differ_where_the_state_is_in_doubt(rule, first):
    baseline = pa.Baseline(pa.load("tiger"), rule, seed=0)
    assert baseline.step("hear-left", action="listen").name == first
