"""Parts of a picture that several worlds share. Grids are indexed by x and then y, with y up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BLUE, ORANGE, RED, GREEN, INK = "#0072B2", "#E69F00", "#D55E00", "#009E73", "#464C56"


def frame(ax: Any, low: Any, high: Any, legend: str) -> None:
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xticks=[], yticks=[], aspect="equal")
    ax.text(0.5, -0.004, legend, transform=ax.transAxes, ha="center", va="top", fontsize=9)


def shade(ax: Any, chances: NDArray[Any], walls: Any, legend: str) -> None:
    """The likeliest cell is the deepest blue."""
    depth = np.sqrt(chances / (chances.max() or 1.0))[..., None]
    picture = np.where(np.asarray(walls)[..., None], (70, 76, 86), 250 - depth * (200, 110, 55))
    ax.imshow(picture.astype(np.uint8).transpose(1, 0, 2), origin="lower")
    frame(ax, (-0.5, -0.5), np.array(chances.shape) - 0.5, legend)


def chances_of(shape: tuple[int, ...], x: Any, y: Any, weights: Any) -> NDArray[np.float64]:
    chances = np.zeros(shape)
    np.add.at(chances, (np.asarray(x, int), np.asarray(y, int)), weights)
    return chances


def path(ax: Any, places: Any, colour: str, marker: str = "o") -> None:
    if len(places):
        ax.plot(*np.transpose(places), color=colour, linewidth=1.2, alpha=0.7)
        ax.plot(*places[-1], marker, color=colour, ms=11, mec="white")


def chase(ax: Any, trail: list[Any], shift: int = 0) -> None:
    """For states that begin with the robot's x and y, and then the target's."""
    places = np.array([state[:4] for state in trail]).reshape(-1, 4) - shift
    path(ax, places[:, :2], ORANGE)
    path(ax, places[:, 2:], RED, "X")
