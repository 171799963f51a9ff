"""The share of the best known gain over the best fixed action, on model files at 1 ms."""

from pathlib import Path
from typing import Any

import numpy as np
import typer

import pomcp_agent as pa


def main(files: list[Path], episodes: int = 12, steps: int = 150, solving: float = 3.0) -> None:
    """The best known is our solver's lower bound. A long horizon is compared over `steps` alone."""
    shares: dict[str, list[float]] = {"auto": [], "none": []}
    for file in files:
        model: Any = pa.load(file)
        solution = pa.solve(model, time=solving)
        planners = [{"policy": solution, "name": "solved"}, *({"guide": guide} for guide in shares)]
        suite = pa.Suite([str(file)], planners, ["1ms"], episodes=episodes, max_steps=steps)
        solved, *rows = pa.benchmark(suite).rows
        limited = pa.load(file, horizon=steps)
        fixed = max(pa.MemoryPolicy(0, {}, action).evaluate(limited) for action in model.actions)
        best: Any = solution.lower if model.discount**steps < 1e-3 else solved["mean_return"]
        line = f"{file.name:30} discount {model.discount:<6g}"
        for guide, row in zip(shares, rows, strict=True):
            if best - fixed > 1e-3 * abs(best):
                share, error = (
                    (row["mean_return"] - fixed) / (best - fixed),
                    row["stderr"] / (best - fixed),
                )
                shares[guide] += [share] if model.discount <= 0.95 else []
                line += f"  {guide} {share:6.1%} +/- {error:5.1%}"
        print(line, flush=True)
    for guide, values in shares.items():
        print(f"{guide}, discount up to 0.95: mean {np.mean(values):.1%}, least {min(values):.1%}")


if __name__ == "__main__":
    typer.run(main)
