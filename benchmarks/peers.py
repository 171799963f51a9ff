"""Silver's POMCP and DESPOT at growing budgets, beside us at 1 ms, on RockSample(7,8)."""

import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loky
import typer

import pomcp_agent as pa


def output(program: Path, flags: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.check_output(
            [str(program.resolve()), *flags.split()], cwd=folder, text=True
        )


def silvers(program: Path, doublings: int, episodes: int) -> str:
    """Preferred rollouts under a tree of legal actions. It takes a count, not a time."""
    flags = f"--problem rocksample --size 7 --number 8 --runs {episodes} --verbose 1"
    flags += (
        f" --mindoubles {doublings} --maxdoubles {doublings} --treeknowledge 1 --rolloutknowledge 2"
    )
    text = output(program, flags)
    moves = len(re.findall(r"^Reward ", text, re.MULTILINE))
    each = 1e3 * episodes * float(re.findall(r"Time = (\S+)", text)[0]) / moves
    mean, error = re.findall(r"^Discounted return = (\S+) \+- (\S+)", text, re.MULTILINE)[0]
    return f"Silver's POMCP  {each:5.1f} ms  {float(mean):.2f} +/- {float(error):.2f}  ({episodes})"


def despot(program: Path, budget: float, episodes: int) -> str:
    text = output(program, f"--size 7 --number 8 -t {budget} -n 100 --runs {episodes} --silence")
    mean, error = re.findall(r"discounted reward \(stderr\) = (\S+) \((\S+)\)", text)[0]
    figure = f"{float(mean):.2f} +/- {float(error):.2f}"
    return f"DESPOT          {1e3 * budget:5.1f} ms  {figure}  ({episodes})"


def main(silver: Path, rock_sample: Path, seconds: float = 100.0) -> None:
    """`rock_sample` is DESPOT's example program. Each row takes about `seconds` of one core."""
    suite = pa.Suite(["rocksample"], ["pomcp", {"guide": "none"}], ["1ms"], episodes=500)
    print(pa.benchmark(suite).table(), flush=True)
    with ThreadPoolExecutor(loky.cpu_count()) as pool:
        jobs = [pool.submit(despot, rock_sample, t, int(seconds / 25 / t)) for t in (0.01, 0.1)]
        jobs += [pool.submit(silvers, silver, n, int(seconds * 8000) >> n) for n in (11, 14)]
        for job in jobs:
            print(job.result(), flush=True)


if __name__ == "__main__":
    typer.run(main)
