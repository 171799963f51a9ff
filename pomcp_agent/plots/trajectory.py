"""A robot's path and scans on its map."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pomcp_agent.formats.ros_map import OccupancyMap
from pomcp_agent.native.struct import Floats
from pomcp_agent.navigation.drawing import BLUE, ORANGE, PURPLE, draw_map
from pomcp_agent.plots.style import frame_of, save_figure, save_frames

_MARGIN = 6.0  # metres round the path


def save_pictures(
    grid: OccupancyMap,
    poses: Floats,
    scans: dict[int, Floats],
    reference: Floats | None,
    plot: Path | None,
    gif: Path | None,
) -> None:
    figure = Figure((7, 7))
    ax = figure.add_axes((0.01, 0.05, 0.98, 0.94))
    view = poses[:, :2].min(axis=0) - _MARGIN, poses[:, :2].max(axis=0) + _MARGIN
    legend = "blue: estimate    purple: scans" + "    orange: reference" * (reference is not None)
    draw_map(ax, grid, legend, view)
    ax.autoscale(False)
    if reference is not None:
        ax.plot(*reference.T[:2], color=ORANGE, linewidth=2.5)
    (points,) = ax.plot(*np.vstack([np.zeros((0, 2)), *scans.values()]).T, ".", color=PURPLE, ms=1)
    (path,) = ax.plot(*poses.T[:2], color=BLUE, linewidth=1.2, marker="o", markevery=[-1])
    if plot:
        save_figure(figure, plot)
    if gif:
        points.set_markersize(4)
        frames = []
        for index, scan in scans.items():
            points.set_data(*scan.T)
            path.set_data(*poses[: index + 1].T[:2])
            frames.append(frame_of(figure))
        save_frames(frames or [frame_of(figure)], gif)
