"""A robot that wakes up lost in a building whose offices look alike, or on your own ROS map."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import pomcp_agent as pa

OFFICES = Path(__file__).with_name("offices.yaml")


@dataclass(frozen=True, eq=False)
class Localization(pa.MapWorld):
    map: pa.OccupancyMap | str | os.PathLike[str] = OFFICES

    def draw(self, ax: Any, trail: list[Any], belief: Any, weights: Any) -> None:
        """The map in its own frame, the belief in blue, and the true robot in orange."""
        from matplotlib import patches, transforms

        cells, size, (x, y, yaw) = self.grid.cells, self.grid.resolution, self.grid.origin
        rows, columns = (np.flatnonzero((cells >= 0).any(axis=axis)) for axis in (1, 0))
        seen = cells[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        left, right, bottom, top = size * np.array(
            [columns[0], columns[-1] + 1, rows[0], rows[-1] + 1]
        )
        frame = transforms.Affine2D().rotate(yaw).translate(x, y)
        shades = np.where(seen < 0, 0.85, 1 - seen / 140).astype(np.float32)
        style = {"cmap": "gray", "vmin": 0, "vmax": 1, "origin": "lower"}
        ax.imshow(
            shades, extent=(left, right, bottom, top), transform=frame + ax.transData, **style
        )
        corners = frame.transform([(left, bottom), (left, top), (right, bottom), (right, top)])
        (west, south), (east, north) = corners.min(axis=0), corners.max(axis=0)
        ax.set(xlim=(west, east), ylim=(south, north))
        ax.set_axis_off()
        goal = self.goals[belief.goal[0]]
        ax.add_patch(patches.Circle(goal, self.goal_tolerance, color="#009E73", alpha=0.7, lw=0))
        arrow = {"scale_units": "width", "scale": 32, "width": 0.004, "zorder": 3}
        facing = (np.cos(belief.heading), np.sin(belief.heading))
        ax.quiver(belief.x, belief.y, *facing, color="#0072B2", alpha=0.35, **arrow)
        if trail:
            xs, ys = np.array([state[:2] for state in trail]).T
            ax.plot(xs, ys, color="#E69F00", linewidth=1.5)
            ax.plot(xs[-1], ys[-1], "o", ms=13, mfc="none", mec="#E69F00", mew=2, zorder=4)
        legend = f"blue: belief    orange: true robot    green: goal    {east - west:.0f} m across"
        ax.text(0.5, -0.02, legend, transform=ax.transAxes, ha="center", va="top", fontsize=9)
