"""Our `sarsop` beside the C++ SARSOP: loading, and the time to reach its lower bound."""

import re
import subprocess
import tempfile
import time
from pathlib import Path

import typer

import pomcp_agent as pa
from pomcp_agent.offline.solving import Progress

_ROW = re.compile(r"^ *(\S+) +\d+ +\d+ +(\S+) +\S+ +\S+ +\d+ +\d+ *$", re.MULTILINE)


def compare(pomdpsol: Path, file: Path, seconds: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(pomdpsol.resolve()), str(file.resolve()), "--timeout", str(seconds)]
        output = subprocess.check_output(command, cwd=folder, text=True, errors="replace")
    their_load = float(re.findall(r"loading time : ([\d.]+)", output)[0])
    their_time, bound = map(float, _ROW.findall(output)[-1])

    def stop_at_bound(progress: Progress) -> None:
        if progress.lower is not None and progress.lower >= bound:
            raise KeyboardInterrupt

    began = time.perf_counter()
    model = pa.load(file)
    load = time.perf_counter() - began
    ours = pa.solve(model, time=their_time + 1, on_progress=stop_at_bound)
    return (
        f"{file.name:24} load {load:.2f} s against {their_load:.2f} s; "
        f"{ours.lower:.4f} in {ours.seconds:.2f} s against {bound:.4f} in {their_time:.1f} s"
    )


def main(pomdpsol: Path, files: list[Path], seconds: float = 10.0) -> None:
    pa.solve(pa.load("tiger"))
    for file in files:
        print(compare(pomdpsol, file, seconds), flush=True)


if __name__ == "__main__":
    typer.run(main)
