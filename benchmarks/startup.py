"""From a new process to the first action, beside the least that any numba program takes."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer

FLOOR = """
import numba, numpy, scipy
@numba.njit(cache=True)
def total(values): return values.sum()
total(numpy.ones(3))
"""
WORLD = "import pomcp_agent as pa; pa.Agent(pa.load({!r}), budget=0.001).act()"
CLASS = """
import pomcp_agent as pa
class Tiger(pa.Model):
    actions, observations, discount = 3, 2, 0.95
    def initial(self, rng): return rng.integers(2)
    def step(self, state, action, rng):
        if action == 0: return state, state if rng.random() < {} else 1 - state, -1.0, False
        return rng.integers(2), rng.integers(2), -100.0 if action - 1 == state else 10.0, False
pa.Agent(Tiger(), budget=0.001).act()
"""


def seconds(script: Path, text: str) -> float:
    if not script.exists() or script.read_text() != text:
        script.write_text(text)
    began = time.perf_counter()
    subprocess.run([sys.executable, script], check=True)
    return time.perf_counter() - began


def main(rounds: int = 5) -> None:
    with tempfile.TemporaryDirectory() as folder:
        turns = []
        for _ in range(rounds + 1):  # the first fills the caches
            scripts = {"floor": FLOOR, "a class": CLASS.format(0.85)}
            scripts |= {name: WORLD.format(name) for name in ("doors", "rocksample", "tag")}
            scripts["a new class"] = CLASS.format(0.85 + time.time() % 1 / 1000)
            turns.append({n: seconds(Path(folder, f"{n}.py"), t) for n, t in scripts.items()})
    for name in scripts:
        taken = statistics.median(turn[name] for turn in turns[1:])
        ratio = statistics.median(turn[name] / turn["floor"] for turn in turns[1:])
        print(f"{name:12} {taken:.2f} s  {ratio:.2f}x the floor")


if __name__ == "__main__":
    typer.run(main)
