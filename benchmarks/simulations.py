"""Textbook POMCP on RockSample(7,8), at 1,024 simulations a move, beside its peers."""

import copy
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import typer

import pomcp_agent as pa

SIMULATIONS, EPISODES = 1024, 20


def ours(bounds_check: bool) -> Callable[[], float]:
    world = pa.load("rocksample", bounds_check=bounds_check)
    agent = pa.Agent(world, simulations=SIMULATIONS, particles=SIMULATIONS, preset="textbook")
    simulator = pa.Simulator(world)

    def rate() -> float:
        began = time.perf_counter()
        results = pa.run(agent, simulator, episodes=EPISODES)
        return results.simulations / (time.perf_counter() - began)

    return rate


def silvers(program: Path) -> float:
    flags = f"--problem rocksample --size 7 --number 8 --runs {EPISODES} --verbose 1"
    flags += " --mindoubles 10 --maxdoubles 10 --treeknowledge 1 --rolloutknowledge 1"
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output([program, *flags.split()], cwd=folder, text=True)
    moves = len(re.findall(r"^Reward ", output, re.MULTILINE))
    return moves * SIMULATIONS / (EPISODES * float(re.findall(r"Time = (\S+)", output)[0]))


def pomdp_pys() -> float:
    import pomdp_py
    from pomdp_py.problems.rocksample import rocksample_problem as rocks

    places = {
        tuple(place): i for i, place in enumerate(vars(pa.load("rocksample"))["places"].tolist())
    }
    state = rocks.State((0, 3), (rocks.RockType.GOOD,) * 8, False)
    belief = rocks.init_particles_belief(8, SIMULATIONS, state, belief="uniform")
    agent = rocks.RockSampleProblem(7, 8, copy.deepcopy(state), places, belief).agent
    planner = pomdp_py.POMCP(
        max_depth=90,
        discount_factor=0.95,
        num_sims=SIMULATIONS,
        planning_time=-1,
        exploration_const=20,
        rollout_policy=agent.policy_model,
    )
    began = time.perf_counter()
    planner.plan(agent)
    return SIMULATIONS / (time.perf_counter() - began)


def main(silver: Path | None = None, rounds: int = 5) -> None:
    """`silver` is a build of Silver's POMCP 1.0. The planners take turns; medians are shown."""
    planners = {"ours": ours(True), "ours, no bounds checks": ours(False), "pomdp-py": pomdp_pys}
    if silver:
        planners["Silver's C++"] = lambda: silvers(silver.resolve())
    turns = [{name: measure() for name, measure in planners.items()} for _ in range(rounds)]
    for name in planners:
        rate = statistics.median(turn[name] for turn in turns)
        ratio = statistics.median(turn["ours"] / turn[name] for turn in turns)
        print(f"{name:24} {rate:10,.0f} simulations/s   ours is {ratio:.2f}x")


if __name__ == "__main__":
    typer.run(main)
