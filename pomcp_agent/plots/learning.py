"""Learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pomcp_agent.plots.style import colour, literal, new_figure, tidy


def draw_curves(ax: Axes, curves: Mapping[str, Sequence[Any]]) -> None:
    for index, (name, points) in enumerate(curves.items()):
        seconds, returns = [p.seconds for p in points], [p.mean_return for p in points]
        ax.plot(seconds, returns, ".-", color=colour(index), label=literal(name), linewidth=1)
    tidy(ax, "Return while learning", "seconds", "discounted return")
    ax.legend(frameon=False, fontsize=9)


def curve_figure(curves: Mapping[str, Sequence[Any]]) -> Figure:
    figure = new_figure(6.4, 4)
    draw_curves(figure.subplots(), curves)
    return figure
