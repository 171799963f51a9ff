"""A benchmark's results: figures with error bars, and the files that hold them."""

import csv
import json
import math
import os
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import loky
import numpy as np
from scipy import special

from pomcp_agent.bench.suite import Budget, Cell, Suite
from pomcp_agent.formats.json_lines import Line
from pomcp_agent.formats.saving import replacing
from pomcp_agent.loop.results import TickTimes
from pomcp_agent.native.jit import processor_name

FORMAT_VERSION = 1
Episodes = dict[int, Line]


def mean_and_error(values: list[float]) -> tuple[float | None, float | None, float | None]:
    """The mean, its standard error, and half of its 95% confidence interval."""
    if len(values) < 2:
        return (values[0] if values else None), None, None
    error = float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return float(np.mean(values)), error, error * float(special.stdtrit(len(values) - 1, 0.975))


def _differences(first: Episodes, second: Episodes) -> list[float]:
    shared = sorted(first.keys() & second.keys())
    return [first[number]["estimate"] - second[number]["estimate"] for number in shared]


def _row(cell: Cell, episodes: Episodes, first: Episodes, shorter: Episodes) -> dict[str, Any]:
    lines, ticks = [episodes[number] for number in sorted(episodes)], TickTimes()
    for line in lines:
        ticks.merge(line["ticks"])
    row: dict[str, Any] = {
        "world": cell.world.name,
        "planner": cell.planner.name,
        "knowledge": lines[0]["knowledge"],
        "budget": str(cell.budget),
        "budget_ms": cell.budget.seconds and 1e3 * cell.budget.seconds,
        "budget_simulations": cell.budget.simulations,
        "episodes": len(lines),
        "variate": lines[0]["variate"],
    }
    samples = {
        ("mean_return", "stderr", "ci95"): [line["estimate"] for line in lines],
        ("plain_return", "plain_stderr"): [line["return"] for line in lines],
        ("versus_first", "versus_first_stderr", "versus_first_ci95"): _differences(episodes, first),
        ("versus_shorter", "versus_shorter_stderr"): _differences(episodes, shorter),
    }
    for names, values in samples.items():
        row |= zip(names, mean_and_error(values), strict=False)
    total = {
        name: sum(line[name] or 0 for line in lines)
        for name in ("success", "steps", "simulations", "seconds", "missed")
    }
    return row | {
        "success_rate": None if lines[0]["success"] is None else total["success"] / len(lines),
        "mean_steps": total["steps"] / len(lines),
        "simulations_per_second": total["simulations"] / total["seconds"],
        **{f"tick_ms_{name}": value for name, value in ticks.milliseconds().items()},
        "ticks": ticks.count,
        "missed_deadlines": total["missed"],
    }


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value


def _shown(mean: float | None, interval: float | None, sign: str = "") -> str:
    if mean is None:
        return ""
    return f"{mean:{sign}.4g}" + ("" if interval is None else f" +/- {interval:.2g}")


@dataclass(frozen=True)
class Report:
    """One row for each world, planner and budget. docs/benchmarking.md describes the columns."""

    rows: list[dict[str, Any]]
    seed: int
    interrupted: bool

    @classmethod
    def of(cls, suite: Suite, cells: list[tuple[Cell, Episodes]], interrupted: bool) -> "Report":
        rows = []
        firsts: dict[tuple[str, Budget], Episodes] = {}
        for index, (cell, episodes) in enumerate(cells):
            place, (before, earlier) = (cell.world.name, cell.budget), cells[index - 1]
            first, same = (
                firsts.get(place, {}),
                (before.world is cell.world and before.planner is cell.planner),
            )
            firsts.setdefault(place, episodes)
            shorter = earlier if index and same else {}
            rows += [_row(cell, episodes, first, shorter)] if episodes else []
        return cls(rows, suite.seed, interrupted)

    def summary(self) -> dict[str, Any]:
        packages = ("pomcp-agent", "numba", "numpy", "scipy")
        return {
            "version": FORMAT_VERSION,
            "versions": {"python": platform.python_version()}
            | {p: metadata.version(p) for p in packages},
            "hardware": {
                "system": platform.platform(),
                "processor": processor_name(),
                "cores": loky.cpu_count(),
            },
            "seed": self.seed,
            "interrupted": self.interrupted,
            "results": self.rows,
        }

    def table(self) -> str:
        """The main columns as text. Intervals are 95%."""
        lines: list[tuple[str, ...]] = [
            (
                "world",
                "planner",
                "knowledge",
                "budget",
                "episodes",
                "return",
                "vs first",
                "goal",
                "sims/s",
                "p99 ms",
                "missed",
            )
        ]
        for row in self.rows:
            names = [row[key] for key in ("world", "planner", "knowledge", "budget")]
            lines.append(
                (
                    *names,
                    str(row["episodes"]),
                    _shown(row["mean_return"], row["ci95"]),
                    _shown(row["versus_first"], row["versus_first_ci95"], "+"),
                    "" if row["success_rate"] is None else f"{row['success_rate']:.1%}",
                    f"{row['simulations_per_second']:,.0f}",
                    f"{row['tick_ms_p99']:.3f}",
                    f"{row['missed_deadlines'] / row['ticks']:.2%}",
                )
            )
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes results.json, results.csv and returns.png."""
        from pomcp_agent.plots.returns import returns_figure
        from pomcp_agent.plots.style import save_figure

        with replacing(Path(folder, "results.json")) as draft:
            draft.write_text(json.dumps(self.summary(), indent=2), encoding="utf-8")
        if not self.rows:
            return
        with (
            replacing(Path(folder, "results.csv")) as draft,
            draft.open("w", newline="", encoding="utf-8-sig") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(self.rows[0])
            writer.writerows(map(_as_text, row.values()) for row in self.rows)
        save_figure(returns_figure(self.rows), Path(folder, "returns.png"))
