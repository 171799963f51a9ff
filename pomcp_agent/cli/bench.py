"""`pomcp bench`."""

from pathlib import Path

from pomcp_agent.bench.runner import benchmark
from pomcp_agent.bench.suite import Suite
from pomcp_agent.cli.terminal import INTERRUPTED, Bar, print_json, progress_console


def run_suite(
    path: Path,
    out: Path | None,
    overrides: dict[str, int | None],
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> int:
    suite = Suite.read(path, **{name: v for name, v in overrides.items() if v is not None})
    folder = out or Path(f"{path.stem}-results")
    with Bar(path.name, "episodes") as bar:
        report = benchmark(
            suite, out=folder, workers=workers, scheduler=scheduler, on_progress=bar.show
        )
    if as_json:
        print_json(report.summary())
    else:
        print(report.table())
    resume = " Run the same command to resume." if report.interrupted else ""
    progress_console.out(f"The results are in {folder}.{resume}")
    return INTERRUPTED if report.interrupted else 0
