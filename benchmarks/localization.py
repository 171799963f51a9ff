"""The pose filter: its speed, kidnapping, the honesty of `probability`, and a real log."""

import math
import statistics
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import typer

import pomcp_agent as pa
from pomcp_agent.formats.tum import load_tum
from pomcp_agent.interop.ros.recording import Recording
from pomcp_agent.navigation.clutter import PERSON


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


def is_right(estimate: Any, state: Any) -> bool:
    x, y, turn = estimate.pose - state[:3]
    return math.hypot(x, y) < 0.5 and math.cos(turn) > math.cos(0.3)


def kidnap(name: str, trials: int, budget: float = 0.02, patience: int = 30) -> None:
    """Found means that the estimate is right, three scans running."""
    world = pa.load(name)
    agent: Any = pa.Agent(world, budget=budget, simulations=300)
    robot, donor = pa.Simulator(world), pa.Simulator(world)
    taken = np.full(trials, math.inf)
    for trial in range(trials):
        donor.seed(10**6 + trial)
        donor.reset()
        pa.run(agent, robot, seed=trial, max_steps=8)
        x, y, heading = donor.state[:3]
        robot.state = robot.state._replace(x=x, y=y, heading=heading)
        action, streak = "left-45", 0
        for step in range(1, patience + 1):
            decision = agent.step(robot.step(action)[0], action=action)
            action = "left-45" if decision.name == "stop" else decision.name
            streak = streak + 1 if is_right(agent.belief.estimate(), robot.state) else 0
            if streak == 3:
                taken[trial] = step - 2
                break
            if robot.terminal:
                break
    print(
        f"{name}: of {trials} kidnappings, {(taken <= 5).sum()} found within 5 scans and "
        f"{np.isfinite(taken).sum()} within {patience}; median {np.median(taken):g}"
    )


def calibrate(name: str, episodes: int) -> None:
    """From an unknown pose, among people and unmapped things."""
    world, claims = pa.load(name, people=5, unmapped=3), []
    agent: Any = pa.Agent(world, simulations=300)
    robot = pa.Simulator(world)

    def note(*_: Any) -> None:
        estimate = agent.belief.estimate()
        claims.append((estimate.probability, is_right(estimate, robot.previous_state)))

    pa.run(agent, robot, episodes=episodes, seed=0, on_step=note)
    claimed, right = np.array(claims).T
    bins = np.digitize(claimed, [0.15, 0.35, 0.65, 0.95])
    for chosen in (bins == number for number in np.unique(bins)):
        print(
            f"said {claimed[chosen].mean():.3f}, right {right[chosen].mean():.3f} of {sum(chosen)}"
        )


def crowded(sweeps: Any, share: float, seed: int) -> Any:
    """People stand 0.5 to 1.3 m away, and hide a share of six scans in every twelve."""

    def hidden_sweeps(recording: Recording) -> Any:
        rng = np.random.default_rng(seed)
        for index, (stamp, sweep, odometry) in enumerate(sweeps(recording)):
            hidden = np.full(len(sweep.ranges), index % 12 < 6)
            while hidden.mean() < share:
                distance, turns = rng.uniform(0.5, 1.3), sweep.angles - rng.choice(sweep.angles)
                square = PERSON**2 - (distance * np.sin(turns)) ** 2
                met = (square > 0) & (np.cos(turns) > 0)
                surface = distance * np.cos(turns[met]) - np.sqrt(square[met])
                sweep.ranges[met], hidden = np.minimum(sweep.ranges[met], surface), hidden | met
            yield stamp, sweep, odometry

    return hidden_sweeps


def replay(folder: Path, seeds: int) -> None:
    """The folder holds map.yaml, bag and reference.tum. The map was drawn from every other scan."""
    reference = folder / "reference.tum"
    for share, runs in ((0.0, 1), (0.6, seeds), (0.75, seeds)):
        medians, worst, times = [], [], []
        for seed in range(runs):
            with mock.patch.object(Recording, "sweeps", crowded(Recording.sweeps, share, seed)):
                found = pa.localize(
                    folder / "map.yaml", folder / "bag", start=load_tum(reference)[1][0]
                )
            errors = found.errors(reference)[:, 0]
            medians.append(np.median(errors[1::2]))
            worst.append(round(float(errors.max()), 2))
            times += (1e3 * found.seconds[1:]).tolist()
        print(
            f"{share:.0%} hidden: median {np.mean(medians):.3f} m, worst {sorted(worst)} m; a scan "
            f"takes {np.mean(times):.2f} ms, 99th percentile {np.quantile(times, 0.99):.2f} ms"
        )


def main(maps: list[str], trials: int = 100, log: Path | None = None) -> None:
    compare_updates()
    compare_areas()
    for name in maps:
        kidnap(name, trials)
        calibrate(name, trials // 2)
    if log:
        replay(log, 10)


if __name__ == "__main__":
    typer.run(main)
