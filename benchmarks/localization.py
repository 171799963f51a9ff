"""The pose filter beside NumPy, its growth with size, and recovery from kidnapping."""

import math
import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import typer

import pomcp_agent as pa


def seconds(work: Callable[[], Any], repeats: int = 200) -> float:
    taken = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken)


def numpy_filter(world: Any, start: Any, scan: Any, count: int) -> Callable[[], None]:
    """Resample, move, count KLD bins, weigh by the likelihood field, and take the moments."""
    rng, floor = np.random.default_rng(0), world.floor
    costs = np.minimum(floor.clearance**2, 0.05).reshape(floor.height, floor.width) * 20
    poses, weights = np.tile(start, (count, 1)), np.full(count, 1 / count)

    def update() -> None:
        nonlocal poses, weights
        quantiles = (np.arange(count) + rng.random()) / count
        poses = poses[np.searchsorted(np.cumsum(weights)[:-1], quantiles)]
        poses = poses + 0.01 * rng.standard_normal((count, 3))
        np.unique((poses * 10).astype(np.int64) @ [1 << 40, 1 << 20, 1])
        hit = scan < world.max_range
        ahead, left = (
            scan[hit] * floor.per_metre * f(world.body.angles[hit]) for f in (np.cos, np.sin)
        )
        cos, sin = np.cos(poses[:, 2:]), np.sin(poses[:, 2:])
        columns = ((poses[:, :1] - floor.x) * floor.per_metre + cos * ahead - sin * left).astype(
            int
        )
        rows = ((poses[:, 1:2] - floor.y) * floor.per_metre + sin * ahead + cos * left).astype(int)
        total = costs[rows.clip(0, floor.height - 1), columns.clip(0, floor.width - 1)].sum(axis=1)
        weights = np.exp(total.min() - total)
        weights /= weights.sum()
        np.cov(poses, rowvar=False, aweights=weights)

    return update


def compare_updates() -> None:
    start = (-9.5, 5.8, 0.3)
    world = pa.load("localization", start=start, start_spread=(0, 0), goal=(0, 0), outliers=0.0)
    scan = pa.Simulator(world, seed=0).reset()
    for count in (2000, 20_000):
        agent = pa.Agent(world, simulations=1, particles=count)
        ours = seconds(lambda: agent.observe(scan, control=(0, 0, 0)))
        theirs = seconds(numpy_filter(world, start, scan, count), 50)
        print(
            f"{count:,} particles: {1e3 * ours:.3f} ms, "
            f"NumPy {1e3 * theirs:.3f} ms, {theirs / ours:.1f}x"
        )


def compare_areas() -> None:
    rng = np.random.default_rng(0)
    for side in (20, 63):
        cells: Any = np.kron(rng.random((side, side)) < 0.12, np.full((20, 20), 100, np.int8))
        tracemalloc.start()
        began = time.perf_counter()
        world = pa.MapWorld(pa.OccupancyMap(cells, 0.05))
        agent, first = pa.Agent(world, simulations=1), pa.Simulator(world, seed=0).reset()
        built, memory = time.perf_counter() - began, tracemalloc.get_traced_memory()[1] >> 20
        tracemalloc.stop()
        finding = seconds(lambda: agent.reset(first), 5)
        print(
            f"{side**2:,} m2: built in {built:.2f} s and {memory} MiB, "
            f"searched in {1e3 * finding:.1f} ms"
        )


def kidnap(name: str, trials: int, budget: float = 0.02, patience: int = 30) -> None:
    """Found means that 5% of the belief is within 0.5 m and 0.3 rad, three steps running."""
    world = pa.load(name)
    agent, robot, donor = (
        pa.Agent(world, budget=budget, simulations=300),
        pa.Simulator(world),
        pa.Simulator(world),
    )
    taken = []
    for trial in range(trials):
        donor.seed(10**6 + trial)
        donor.reset()
        pa.run(agent, robot, seed=trial, max_steps=8)
        robot.state = robot.state._replace(
            x=donor.state.x, y=donor.state.y, heading=donor.state.heading
        )
        action, streak = "left-45", 0
        for step in range(1, patience + 1):
            decision = agent.step(robot.step(action)[0], action=action)
            action = "left-45" if decision.name == "stop" else decision.name
            (states, weights), truth = agent.belief.digest(10**6), robot.state
            near = np.hypot(states.x - truth.x, states.y - truth.y) < 0.5
            held = weights[near & (np.cos(states.heading - truth.heading) > math.cos(0.3))].sum()
            if (streak := streak + 1 if held >= 0.05 else 0) == 3:
                taken.append(step - 2)
                break
    print(
        f"{name}: found in {len(taken)} of {trials}; "
        f"steps: median {np.median(taken):g}, most {max(taken)}"
    )


def main(maps: list[str], trials: int = 100) -> None:
    compare_updates()
    compare_areas()
    for name in maps:
        kidnap(name, trials)


if __name__ == "__main__":
    typer.run(main)
