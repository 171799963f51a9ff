"""Every feature through every interface, on usual inputs and on large ones. Caches are warm."""

import contextlib
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import typer

import pomcp_agent as pa

COMMANDS = (
    "--help",
    "info rocksample",
    "info rocksample -p size=70 -p rocks=60",
    "info localization",
    "check doors",
    "check localization",
    "run tiger --episodes 1 --max-steps 1",
    "run doors --episodes 1 --max-steps 1",
    "run localization --episodes 1 --max-steps 1",
    "run rocksample -p size=70 -p rocks=60 --episodes 1 --max-steps 1",
    "run doors --max-steps 20 --seed 0 --record run.jsonl --episodes 1",
    "replay run.jsonl --plot run.png",
    "replay run.jsonl --gif run.gif",
    "solve tiger --plot tiger.png",
    "convert tag tag.pomdp",
    "info tag.pomdp",
)


@dataclass(frozen=True)
class Odd(pa.Model):
    """A walk on a ring, with as many actions, observations, bytes and as much work as asked for."""

    actions: int = 4
    observations: int = 4
    state_bytes: int = 8
    work: int = 0
    discount = 0.95

    def initial(self, rng: pa.Rng) -> Any:
        state = np.zeros(self.state_bytes // 8)
        state[0] = rng.integers(100_000)
        return state

    def step(self, state: Any, action: int, rng: pa.Rng) -> tuple[Any, int, float, bool]:
        reward = math.cos(state[0] + action)
        for _ in range(self.work):
            reward = math.sin(reward + 1)
        state[0] = (state[0] + action + rng.integers(2)) % 100_000
        return state, int(state[0] + rng.integers(3)) % self.observations, reward, False


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    work()
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def odd_models() -> None:
    models = {
        "small": Odd(),
        "1,000 actions": Odd(actions=1000),
        "10,000 observations": Odd(observations=10_000),
        "1 KB states": Odd(state_bytes=1024),
        "a step of about 100 us": Odd(work=7000),
    }
    for name, model in models.items():
        for budget in (0.001, 0.01):
            built, agent = timed(lambda: pa.Agent(model, budget=budget))
            facts = pa.run(agent, pa.Simulator(model), max_steps=int(0.6 / budget)).summary()
            print(
                f"{name:24} {1e3 * budget:2.0f} ms: built in {built:.2f} s, "
                f"{facts['simulations_per_tick']:,.0f} simulations, "
                f"99% tick {facts['tick_ms']['p99']:.2f} ms, "
                f"{facts['fallbacks']} fallbacks in {facts['ticks']}"
            )


def adapters() -> None:
    from pomcp_agent.interop.gymnasium import Env
    from pomcp_agent.interop.pomdp_py import as_problem

    world = pa.load("tiger")
    simulator, env, problem = pa.Simulator(world), Env(world), as_problem(world)
    env.reset()
    listen = problem.agent.all_actions[0]
    steps = {
        "Simulator.step": lambda: simulator.step(0),
        "gymnasium Env.step": lambda: env.step(0),
        "pomdp-py state_transition": lambda: problem.env.state_transition(listen),
    }
    for name, step in steps.items():
        print(f"{name:28} {timed(lambda: [step() for _ in range(10_000)])[0] * 100:.1f} us")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lines = {"import pomcp_agent": ["-c", "import pomcp_agent"]}
        lines |= {f"pomcp {line}": ["-m", "pomcp_agent", *line.split()] for line in COMMANDS}
        for name, line in lines.items():
            taken, _ = timed(
                lambda: subprocess.run([sys.executable, *line], check=True, capture_output=True)
            )
            print(f"{name:76} {taken:.2f} s", flush=True)
    odd_models()
    adapters()


if __name__ == "__main__":
    typer.run(main)
