"""Pictures of an offline solution."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pomcp_agent.errors import PomcpError
from pomcp_agent.offline.solving import Solution
from pomcp_agent.plots.style import INK, colour, literal, new_figure, tidy

_POINTS = 2001


def _live_states(solution: Solution) -> list[int]:
    return list(np.flatnonzero(~solution.tables.is_terminal))


def draw_vectors(ax: Axes, solution: Solution) -> None:
    """The vectors over a two-state belief, and the region in which each action is taken."""
    tables, states = solution.tables, _live_states(solution)
    if len(states) != 2:
        raise PomcpError(f"vectors can be drawn over two states, not {len(states):,}")
    rows, actions = solution.policy.table()
    chances = np.linspace(0, 1, _POINTS)
    values = rows[:, states] @ np.array([1 - chances, chances])
    top, winners = values.max(axis=0), values.argmax(axis=0)
    useful = np.unique(winners)
    ends = [[(0, left), (1, right)] for left, right in rows[useful][:, states]]
    shades = [colour(action) for action in actions[useful]]
    ax.add_collection(LineCollection(ends, colors=shades, linewidths=0.9, alpha=0.7))
    chosen, named = actions[winners], set()
    edges = [0, *(np.flatnonzero(np.diff(chosen)) + 1).tolist(), _POINTS - 1]
    for start, end in itertools.pairwise(edges):
        action, span = int(chosen[start]), slice(start, end + 1)
        label = None if action in named else literal(tables.actions[action])
        named.add(action)
        ax.axvspan(chances[start], chances[end], color=colour(action), alpha=0.1, linewidth=0)
        ax.plot(chances[span], top[span], color=colour(action), linewidth=3, label=label)
        if start and len(edges) < 8:
            where = ax.get_xaxis_transform()
            ax.text(
                chances[start],
                0.02,
                f"{chances[start]:.3f}",
                transform=where,
                ha="center",
                fontsize=8,
                color=INK,
            )
    margin = float(np.ptp(top)) or 1.0
    ax.set(xlim=(0, 1), ylim=(top.min() - 0.6 * margin, top.max() + 0.15 * margin))
    belief = f"probability of {literal(tables.states[states[1]])}"
    tidy(ax, "Alpha-vectors and action regions", belief, "value")
    ax.legend(frameon=False, loc="upper center")


def draw_bounds(ax: Axes, solution: Solution) -> None:
    """The bounds at the start belief against solving time."""
    seconds, lower, upper = np.array(solution.history, np.float64).T
    for index, (name, bound) in enumerate((("lower", lower), ("upper", upper))):
        if np.isfinite(bound[-1]):
            label = f"{name} bound: {bound[-1]:.6g}"
            ax.step(seconds, bound, ".-", where="post", color=colour(index), ms=4, label=label)
    ax.fill_between(seconds, lower, upper, step="post", color=INK, alpha=0.07, linewidth=0)
    if seconds[-1] > 30 * seconds[0]:
        ax.set_xscale("log")
    else:
        ax.locator_params("x", nbins=5)
    sampled = " (sampled tables)" if solution.sampled else ""
    tidy(ax, f"{solution.method}: bounds against time{sampled}", "seconds", "value at the start")
    if ax.lines:
        ax.legend(frameon=False, loc="upper right")


def solution_figure(solution: Solution) -> Figure:
    """The bounds, with the vectors beside them if the model has two states."""
    panels = [draw_vectors] * (len(_live_states(solution)) == 2) + [draw_bounds]
    figure = new_figure(5.6 * len(panels), 4)
    for draw, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(ax, solution)
    return figure
