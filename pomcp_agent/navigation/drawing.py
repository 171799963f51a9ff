"""Pictures of a map, and of what the robot sees and believes on it."""

from typing import Any

import numpy as np

from pomcp_agent.formats.ros_map import OccupancyMap
from pomcp_agent.navigation.clutter import PERSON

BLUE, ORANGE, GREEN, RED, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
_MOST_PIXELS = 2000  # along a side


def draw_map(ax: Any, grid: OccupancyMap, legend: str, view: Any = (-np.inf, np.inf)) -> None:
    """In the map's own frame. `view` holds the corners beyond which nothing is shown."""
    from matplotlib import transforms

    cells, size, (x, y, yaw) = grid.cells, grid.resolution, grid.origin
    rows, columns = (np.flatnonzero((cells >= 0).any(axis=axis)) for axis in (1, 0))
    seen = cells[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    left, right, bottom, top = size * np.array([columns[0], columns[-1] + 1, rows[0], rows[-1] + 1])
    frame = transforms.Affine2D().rotate(yaw).translate(x, y)
    seen = seen[:: -(-len(seen) // _MOST_PIXELS), :: -(-seen.shape[1] // _MOST_PIXELS)]
    shades = np.where(seen < 0, 0.85, 1 - seen / 140).astype(np.float32)
    style = {"cmap": "gray", "vmin": 0, "vmax": 1, "origin": "lower"}
    ax.imshow(shades, extent=(left, right, bottom, top), transform=frame + ax.transData, **style)
    corners = frame.transform([(left, bottom), (left, top), (right, bottom), (right, top)])
    (west, south), (east, north) = np.clip([corners.min(axis=0), corners.max(axis=0)], *view)
    ax.set(xlim=(west, east), ylim=(south, north))
    ax.set_axis_off()
    text = f"{legend}    {east - west:.0f} m across"
    ax.text(0.5, -0.02, text, transform=ax.transAxes, ha="center", va="top", fontsize=8)


def _draw_clutter(ax: Any, state: Any) -> None:
    from matplotlib import patches

    style = {"color": ORANGE, "alpha": 0.5, "lw": 0}
    for x, y, *_ in state.people:
        ax.add_patch(patches.Circle((x, y), PERSON, **style))
    for x, y, along, across, yaw in state.boxes:
        turned = {"angle": np.degrees(yaw), "rotation_point": "center"}
        corner = (x - along, y - across)
        ax.add_patch(patches.Rectangle(corner, 2 * along, 2 * across, **turned, **style))


def draw_episode(ax: Any, world: Any, trail: list[Any], belief: Any) -> None:
    from matplotlib import patches

    legend = "blue: belief    orange: truth    green: goal, route    purple: scan    red: obstacles"
    draw_map(ax, world.grid, legend)
    goal = world.goals[belief.goal[0]]
    ax.add_patch(patches.Circle(goal, world.goal_tolerance, color=GREEN, alpha=0.7, lw=0))
    arrow = {"scale_units": "width", "scale": 32, "width": 0.004, "zorder": 3}
    facing = (np.cos(belief.heading), np.sin(belief.heading))
    ax.quiver(belief.x, belief.y, *facing, color=BLUE, alpha=0.35, **arrow)
    if trail:
        xs, ys = np.array([state[:2] for state in trail]).T
        ax.plot(xs, ys, color=ORANGE, linewidth=1.5)
        ax.plot(xs[-1], ys[-1], "o", ms=13, mfc="none", mec=ORANGE, mew=2, zorder=4)
        if hasattr(trail[-1], "people"):
            _draw_clutter(ax, trail[-1])


def draw_overlay(ax: Any, overlay: dict[str, Any]) -> None:
    scan, obstacles, route = (
        np.reshape(overlay[name], (-1, 2)).T for name in ("scan", "obstacles", "route")
    )
    ax.plot(*route, color=GREEN, linewidth=1.2, linestyle="--", scalex=False, scaley=False)
    ax.plot(*scan, ".", color=PURPLE, ms=3, scalex=False, scaley=False)
    ax.plot(*obstacles, "s", color=RED, ms=2, scalex=False, scaley=False)
