"""Return against budget."""

import math
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from pomcp_agent.plots.style import colour, literal, new_figure, tidy

_COLUMNS, _MAX_PANELS = 3, 48
_AXES = {"budget_ms": "milliseconds a move", "budget_simulations": "simulations a move"}


def returns_figure(rows: list[dict[str, Any]]) -> Figure:
    """A panel for each world and kind of budget, with 95% intervals."""
    panels = list(dict.fromkeys((row["world"], key) for row in rows for key in _AXES if row[key]))
    panels, planners = panels[:_MAX_PANELS], list(dict.fromkeys(row["planner"] for row in rows))
    columns = 2 if len(panels) == 4 else min(len(panels), _COLUMNS)
    lines, handles = math.ceil(len(panels) / columns), {}
    figure = new_figure(max(4.2 * columns, 6), 3.1 * lines + 0.6)
    for place, (world, key) in enumerate(panels, 1):
        ax, shown = (
            figure.add_subplot(lines, columns, place),
            [r for r in rows if r["world"] == world and r[key]],
        )
        for index, planner in enumerate(planners):
            points = [
                (r[key], r["mean_return"], r["ci95"] or 0) for r in shown if r["planner"] == planner
            ]
            if points:
                style = {
                    "color": colour(index),
                    "marker": "os^Dv"[index % 5],
                    "ms": 4,
                    "capsize": 2,
                }
                handles[literal(planner)] = ax.errorbar(*zip(*sorted(points), strict=True), **style)
        budgets = sorted({row[key] for row in shown})
        ax.set_xscale("log")
        ax.set_xticks(budgets, [f"{budget:g}" for budget in budgets])
        ax.xaxis.set_minor_locator(NullLocator())
        tidy(ax, literal(world), _AXES[key], "discounted return")
    figure.legend(
        handles.values(),
        handles,
        loc="outside lower center",
        ncols=min(columns + 1, len(handles)),
        frameon=False,
    )
    return figure
