"""One moment of a recorded episode: the world, action values, uncertainty and tick times."""

import collections
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pomcp_agent.formats.json_lines import Line
from pomcp_agent.model.compile.diagnosis import blame
from pomcp_agent.model.contract import Model, provides
from pomcp_agent.plots.style import COLOURS, INK, frame_of, literal, save_frames, tidy

SIZE = (9.6, 5.0)
MAX_FRAMES = 200
_SHOWN_ACTIONS, _NAMED_STATES = 12, 12
_BLUE, _ORANGE, _RED = COLOURS[0], COLOURS[1], COLOURS[3]


def _restored(plain: Any) -> Any:
    if isinstance(plain, dict) and "0" in plain:
        return tuple(map(_restored, plain.values()))
    if isinstance(plain, dict):
        kind: Any = collections.namedtuple("State", plain, rename=True)  # type: ignore[misc]
        return kind(*map(_restored, plain.values()))
    array = np.array(plain)
    return (array.astype(np.float64) if array.dtype == object else array)[()]


def _numbers(value: Any, count: int, name: str = "state") -> Iterator[tuple[str, Any]]:
    """Each number in a state, or each column of `count` states."""
    if isinstance(value, tuple):
        for index, part in enumerate(value):
            own = value._fields[index] if hasattr(value, "_fields") else f"{name}[{index}]"
            yield from _numbers(part, count, own)
        return
    columns = np.asarray(value, np.float64).reshape(count, -1).T
    for index, column in enumerate(columns):
        yield (name if len(columns) == 1 else f"{name}[{index}]"), column


def _draw_belief(
    ax: Axes, trail: list[Any], belief: Any, weights: Any, world: Model | None
) -> None:
    """For a world with no picture: the first one or two numbers of the state that are in doubt."""
    columns = list(_numbers(belief, len(weights)))
    truth = [column[0] for _, column in _numbers(trail[-1], 1)] if trail else []
    shown = [index for index, (_, column) in enumerate(columns) if np.ptp(column)][:2] or [0]
    (name, values), mark = columns[shown[0]], {"color": _ORANGE, "label": "true state"}
    if len(shown) == 2:
        other, heights = columns[shown[1]]
        sizes = 6 + 150 * weights / weights.max() / np.sqrt(len(weights))
        ax.scatter(values, heights, sizes, color=_BLUE, alpha=0.5, linewidths=0, label="belief")
        if truth:
            ax.plot(truth[shown[0]], truth[shown[1]], "*", ms=14, **mark)
        tidy(ax, "Belief", literal(name), literal(other))
    else:
        whole = (values == np.round(values)).all() and np.ptp(values) < 2000
        bins = np.arange(values.min() - 0.5, values.max() + 1) if whole else 30
        ax.hist(values, bins, weights=weights, color=_BLUE, rwidth=0.85, label="belief")
        if truth:
            ax.axvline(truth[shown[0]], linewidth=2, **mark)
        if 0 < len(names := getattr(world, "states", ())) <= _NAMED_STATES:
            ax.set_xticks(range(len(names)), list(map(literal, names)))
            ax.set(xlim=(-0.6, len(names) - 0.4), ylim=(0, 1))
        tidy(ax, "Belief", literal(name), "probability")
    ax.legend(frameon=False, fontsize=9, loc="upper right")


def _draw_values(ax: Axes, names: list[str], line: Line) -> None:
    values, action = np.array(line["values"], np.float64), line["action"]
    ranks = np.argsort(-np.array(line["visits"]), kind="stable")[:_SHOWN_ACTIONS]
    shown = sorted({*ranks.tolist(), action})
    known = values[shown][np.isfinite(values[shown])]
    if len(known):
        # One ruinous action must not flatten the differences between the others.
        span = min(np.ptp(known), 4 * (known.max() - np.median(known)) or np.inf) or 1.0
        left = known.max() - 1.15 * span
        widths = np.maximum(values[shown] - left, 0.02 * span)
        shades = [_ORANGE if index == action else "#9DB8CC" for index in shown]
        bars = ax.barh(range(len(shown)), widths, 0.75, left, color=shades)
        labels = [f"{value:.3g}" if np.isfinite(value) else "" for value in values[shown]]
        ax.bar_label(bars, labels, padding=3, fontsize=8, color=INK)
        ax.set_xlim(left, known.max() + 0.3 * span)
    tidy(ax, "Action values")
    ax.set_yticks(range(len(shown)), [literal(names[index][:14]) for index in shown], fontsize=8)
    ax.set(ylim=(len(shown) - 0.4, -0.6), xticks=[])
    ax.grid(False)


class Dashboard:
    """Draws on a figure of `SIZE`. A world with no `draw` gets a generic panel."""

    def __init__(self, figure: Figure, header: Line, world: Model | None) -> None:
        self.figure, self._header, self._world = figure, header, world
        self._name = Path(header["source"]["world"] if header["source"] else header["model"]).name
        figure.set_layout_engine("none")
        pictured = provides(world, "draw")
        self._scene = figure.add_axes(
            (0.02, 0.03, 0.6, 0.87) if pictured else (0.08, 0.12, 0.52, 0.72)
        )
        self._values = figure.add_axes((0.735, 0.56, 0.25, 0.36))
        self._entropy = figure.add_axes((0.68, 0.335, 0.305, 0.135))
        self._times = figure.add_axes((0.68, 0.09, 0.305, 0.135))
        self._title = figure.text(0.02, 0.945, "", fontsize=12, color=INK)

    def draw(self, lines: list[Line], length: int = 0) -> None:
        """The episode up to its last line given. `length` fixes the axis of steps."""
        steps, last = [line for line in lines if "action" in line], lines[-1]
        now, budget = steps[-1], self._header["budget"]
        for ax in self.figure.axes:
            ax.clear()
        trail = [_restored(line["state"]) for line in lines if line["state"] is not None]
        picture = (self._scene, trail, _restored(now["belief"]), np.array(now["weights"]))
        if provides(self._world, "draw"):
            with blame(f"{self._header['model']}.draw"):
                self._world.draw(*picture)  # type: ignore[union-attr]
                if "overlay" in now and provides(self._world, "draw_overlay"):
                    self._world.draw_overlay(self._scene, now["overlay"])  # type: ignore[union-attr]
        else:
            _draw_belief(self._scene, trail[: len(steps)], *picture[2:], self._world)
        _draw_values(self._values, self._header["actions"], now)
        self._entropy.plot([line["entropy"] for line in steps], color=_BLUE, drawstyle="steps-mid")
        tidy(self._entropy, "Uncertainty, bits")
        times = 1e3 * np.array([line["elapsed"] for line in steps])
        self._times.plot(times, ".", ms=3, color=_BLUE)
        if budget:
            self._times.axhline(1e3 * budget, color=_RED, linewidth=1)
        self._times.set_ylim(0, 1.25 * max(times.max(), 1e3 * (budget or 0)) or 1)
        tidy(self._times, "Tick, ms" + (f" (budget {1e3 * budget:g})" if budget else ""), "step")
        for ax in (self._entropy, self._times):
            ax.set_xlim(-0.5, max(length, len(steps), 10) - 0.5)
            ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        self._entropy.tick_params(labelbottom=False)
        news = now["name"]
        if end := last.get("end"):
            outcome = {True: "goal reached", False: "goal missed", None: "ended"}[end["success"]]
            news = f"{outcome}, return {end['discounted_return']:.3g}"
        self._title.set_text(
            literal(f"{self._name}, episode {last['episode']}, step {last['step']}: {news}")
        )


def save_animation(dashboard: Dashboard, lines: list[Line], path: str | os.PathLike[str]) -> None:
    """A GIF. A long episode is thinned to `MAX_FRAMES`."""
    dashboard.figure.set_dpi(90)
    frames = []
    for count in np.unique(np.linspace(1, len(lines), MAX_FRAMES).round().astype(int)).tolist():
        dashboard.draw(lines[:count], len(lines))
        frames.append(frame_of(dashboard.figure))
    save_frames(frames, path)
