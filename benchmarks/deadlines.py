"""Whole ticks beside a spin loop with the same budget, and memory over a long run."""

import time
from typing import Any

import numpy as np
import psutil
import typer

import pomcp_agent as pa

CASES = (("doors", False), ("rocksample", False), ("rocksample", True), ("tag", True))


class Ticker:
    """Feeds an agent for ever. A liar reports readings that have nothing to do with the world."""

    def __init__(self, name: str, budget: float, lies: float) -> None:
        world = pa.load(name)
        self.agent, self.world = pa.Agent(world, budget=budget), pa.Simulator(world)
        self.rng, self.lies, self.done = np.random.default_rng(0), lies, True
        self.readings = len(self.agent.declaration.observations or ())
        self.recoveries = 0

    def tick(self) -> float:
        if self.done:
            self.agent.reset(self.world.reset())
            self.decision = self.agent.act()
        try:
            seen: Any
            seen, _, self.done = self.world.step(self.decision.action)
        except pa.PomcpError:  # the lies led it to an action that is not legal
            seen, self.done = 0, True
        if self.rng.random() < self.lies:
            seen = int(self.rng.integers(self.readings))
        began = time.perf_counter()
        self.decision = self.agent.step(seen)
        elapsed = time.perf_counter() - began
        self.recoveries += self.decision.recovered
        return elapsed


def spin(budget: float) -> float:
    began = time.perf_counter()
    while time.perf_counter() - began < budget:
        pass
    return time.perf_counter() - began


def main(seconds: float = 10.0, long_run: int = 100_000) -> None:
    for budget in (0.001, 0.010):
        for name, lying in CASES:
            ticker = Ticker(name, budget, lying)
            times = [(ticker.tick(), spin(budget)) for _ in range(int(seconds / 2 / budget))]
            ours, spun = 1e3 * np.percentile(times, 99.5, axis=0)
            print(
                f"{name:11} {budget * 1e3:2.0f} ms {ticker.recoveries / len(times):4.0%} impossible"
                f"  99.5%: {ours:.3f} ms, spin {spun:.3f} ms, ratio {ours / spun:.3f}"
            )
    ticker, sizes = Ticker("rocksample", 0.0001, 0.02), []
    for _ in range(10):
        for _ in range(long_run // 10):
            ticker.tick()
        sizes.append(psutil.Process().memory_info().rss >> 10)
    print(f"memory grew by {sizes[-1] - sizes[0]} KiB over {long_run:,} ticks")


if __name__ == "__main__":
    typer.run(main)
