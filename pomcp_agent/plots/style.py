"""What all pictures share. None of it touches pyplot or matplotlib's global settings."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from pomcp_agent.errors import PomcpError, unknown_name
from pomcp_agent.formats.saving import check_writable, replacing

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#8C8C8C")
INK, FAINT = "#333333", "#E3E3E3"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def literal(text: object) -> str:
    """A user's name, kept from being read as mathematics or as a hidden label."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained", facecolor="white")


def tidy(ax: Axes, title: str, x: str = "", y: str = "") -> None:
    ax.set_title(title, loc="left", fontsize=11, color=INK)
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9, colors=INK)
    ax.grid(color=FAINT, linewidth=0.6)


def check_picture_path(path: str | os.PathLike[str]) -> None:
    check_writable(path)
    known = [f".{suffix}" for suffix in FigureCanvasBase.get_supported_filetypes()]
    if (suffix := Path(path).suffix.lower()) not in known:
        raise PomcpError(f"{path}: {unknown_name('picture format', suffix, known)}")


def save_figure(figure: Any, path: str | os.PathLike[str]) -> None:
    check_picture_path(path)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=130)


def frame_of(figure: Figure) -> Image.Image:
    (canvas := FigureCanvasAgg(figure)).draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def save_frames(frames: list[Image.Image], path: str | os.PathLike[str]) -> None:
    # One palette for all frames keeps colours steady, and lets unchanged pixels be skipped.
    sheet = np.vstack([np.asarray(frames[index]) for index in (0, len(frames) // 2, -1)])
    palette = Image.fromarray(sheet).quantize(128, Image.Quantize.MAXCOVERAGE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    with replacing(Path(path)) as draft:
        pauses = [180] * len(rest) + [1800]
        first.save(
            draft, "GIF", save_all=True, append_images=rest, duration=pauses if rest else 0, loop=0
        )
