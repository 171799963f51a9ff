"""Threads, the background search, the pomdp-py drop-in, and a step of the network."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import typer

import pomcp_agent as pa
from pomcp_agent.loop.metronome import Metronome


def threads() -> None:
    world = pa.load("rocksample", size=11)
    for budget in (0.001, 0.01):
        agents = [pa.Agent(world, budget=budget, threads=count) for count in (1, 2)]
        runs = [pa.run(a, pa.Simulator(world), episodes=int(0.06 / budget), seed=0) for a in agents]
        one, two = (results.simulations / results.ticks.count for results in runs)
        late = [results.ticks.percentile(99) * 1e3 for results in runs]
        print(
            f"2 threads at {budget * 1e3:g} ms: {two / one:.2f}x; "
            f"99% ticks {late[0]:.3f}, {late[1]:.3f} ms"
        )


def jitter(each_beat: Callable[[int], Any], beats: int) -> list[float]:
    """How far each period of a 1 kHz loop is from 1 ms."""
    metronome, moments = Metronome(1000), []
    for beat in range(beats):
        metronome.wait()
        each_beat(beat)
        moments.append(time.perf_counter())
    return list(np.abs(np.diff(moments) - 1e-3))


def background(rounds: int = 5, beats: int = 1500) -> None:
    world, ours, busy = pa.load("tag"), [], []
    for _ in range(rounds):
        with pa.BackgroundAgent(world) as agent:
            robot = pa.Simulator(world)
            agent.wait()

            def control(beat: int, agent: Any = agent, robot: Any = robot) -> None:
                agent.best()
                if beat % 100 == 99:
                    agent.observe(robot.step("north")[0], action="north")

            ours += jitter(control, beats)
        with pa.BackgroundAgent(world, simulations=1) as idle, contextlib.ExitStack() as stack:
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(process.kill)
            idle.wait()
            busy += jitter(lambda beat: control(beat, idle), beats)
    searching, beside = 1e6 * np.percentile([ours, busy], 99, axis=1)
    print(
        f"99% jitter at 1 kHz: {searching:.1f} us while searching, "
        f"{beside:.1f} us beside a busy process"
    )


def drop_in() -> None:
    import pomdp_py
    from pomdp_py.problems.rocksample import rocksample_problem as rocks
    from pomdp_py.problems.tiger import tiger_problem as tiger

    from pomcp_agent.interop.pomdp_py import POMCP

    def tiger_agent() -> Any:
        agent = tiger.make_tiger().agent
        agent.set_belief(pomdp_py.Particles.from_histogram(agent.belief, 200), prior=True)
        return agent

    for name, build in (
        ("Tiger", tiger_agent),
        ("RockSample", lambda: rocks.create_instance(7, 8).agent),
    ):
        agent, ratios = build(), []
        settings: dict[str, Any] = {
            "max_depth": 20,
            "num_sims": 2000,
            "exploration_const": 50,
            "discount_factor": 0.95,
        }
        planners = [
            kind(rollout_policy=agent.policy_model, **settings) for kind in (pomdp_py.POMCP, POMCP)
        ]
        for _ in range(6):
            taken = []
            for planner in planners:
                agent.tree = None
                began = time.perf_counter()
                planner.plan(agent)
                taken.append(time.perf_counter() - began)
            ratios.append(taken[0] / taken[1])
        print(
            f"drop-in on {name}, by {planners[1].mode}: "
            f"{statistics.median(ratios[1:]):.2f}x pomdp-py"
        )


def network_step() -> None:
    from pomcp_agent.guides.network import advance, network_of
    from pomcp_agent.learn.inputs import Encoder
    from pomcp_agent.learn.network import new_network
    from pomcp_agent.model.runtime import Runtime

    @numba.njit
    def repeat(net: Any, memory: int, seen: int, count: int) -> None:
        for step in range(count):
            advance(net, memory, step & 7, seen, memory)

    runtime, words, count = (
        Runtime(world := pa.load("rocksample")),
        np.zeros(1024, np.int64),
        200_000,
    )
    agent = pa.Agent(world, simulations=1024, preset="textbook")
    rollout = pa.run(agent, pa.Simulator(world), episodes=50, max_steps=1).ticks.percentile(50)
    rollout /= 1024
    for core in ("gru", "lstm", "ssm"):
        for width in (32, 64):
            net = network_of(new_network(Encoder(runtime), core, width, 0, "cpu").export(), runtime)
            repeat(net, words.ctypes.data + 64, words.ctypes.data, 1)
            began = time.perf_counter()
            repeat(net, words.ctypes.data + 64, words.ctypes.data, count)
            step = (time.perf_counter() - began) / count
            print(
                f"{core} {width}: {1e9 * step:.0f} ns a step, "
                f"{step / rollout:.2f} of a textbook simulation"
            )


def main() -> None:
    for measure in (threads, background, drop_in, network_step):
        measure()


if __name__ == "__main__":
    typer.run(main)
