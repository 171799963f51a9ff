"""`pomcp replay`, and the pictures of `pomcp run`. All drawing works from a record."""

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pomcp_agent.cli.launch import open_launch
from pomcp_agent.cli.terminal import parse_params, print_rows, progress_console
from pomcp_agent.errors import FormatError, PomcpError
from pomcp_agent.formats.json_lines import Line, LineReader
from pomcp_agent.formats.python_file import refusing_code
from pomcp_agent.formats.saving import check_writable
from pomcp_agent.loop.record import KIND
from pomcp_agent.model.contract import Model
from pomcp_agent.plots.episode import SIZE, Dashboard, save_animation
from pomcp_agent.plots.style import check_picture_path, new_figure, save_figure

_FRAME_SECONDS = 0.1


def has_screen() -> bool:
    from matplotlib import pyplot

    toolkit = (figure := pyplot.figure()).canvas.required_interactive_framework
    pyplot.close(figure)  # only now, since closing takes its canvas away
    return toolkit is not None


def check_outputs(plot: Path | None, gif: Path | None, live: bool) -> None:
    if plot:
        check_picture_path(plot)
    if gif:
        check_writable(gif)
    if live and not has_screen():
        raise PomcpError("--live needs a screen, and Tk or Qt; use --gif FILE instead")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"{path}: a line lacks a field, or has a wrong one: {error}") from None


def _episode(reader: LineReader, number: int) -> list[Line]:
    lines = itertools.takewhile(lambda line: line["episode"] <= number, reader)
    return [line for line in lines if line["episode"] == number]


def save_pictures(
    record: Path, world: Model | None, episode: int, plot: Path | None, gif: Path | None
) -> None:
    with _reading(record), progress_console.status("Drawing"):
        if not (lines := _episode(reader := LineReader(record, KIND), episode)):
            raise PomcpError(f"{record}: it holds no step of episode {episode}")
        dashboard = Dashboard(new_figure(*SIZE), reader.header, world)
        if plot:
            dashboard.draw(lines)
            save_figure(dashboard.figure, plot)
        if gif:
            save_animation(dashboard, lines, gif)


def _show(reader: LineReader, world: Model | None, first: int, follow: bool) -> None:
    """Step by step, or with `follow`, always the newest step of a growing record."""
    from matplotlib import pyplot

    dashboard = Dashboard(pyplot.figure("pomcp", SIZE), reader.header, world)
    lines: list[Line] = []
    pyplot.show(block=False)
    while pyplot.fignum_exists("pomcp"):
        coming = (line for line in reader if line["episode"] >= first)
        fresh = list(itertools.islice(coming, None if follow else 1))
        for line in fresh:
            lines = [*lines, line] if line["step"] else [line]
        if fresh:
            dashboard.draw(lines)
            dashboard.figure.canvas.draw_idle()
        dashboard.figure.canvas.start_event_loop(_FRAME_SECONDS)


@contextlib.contextmanager
def watching_live(record: Path, world: str, pairs: list[str]) -> Iterator[Any]:
    """Yields a function that opens the window. It has its own process, so ticks never wait."""
    command = [sys.executable, "-m", "pomcp_agent", "replay", str(record), "--follow"]
    command += ["--world", world, *(f"--param={pair}" for pair in pairs)]
    with contextlib.ExitStack() as stack:

        def open_window() -> None:
            viewer = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(viewer.terminate)
            assert viewer.stdout
            viewer.stdout.readline()

        yield open_window


def _recorded_world(header: Line) -> Model | None:
    if not (source := header.get("source")):
        return None
    try:
        with refusing_code():
            return open_launch(source["world"], parse_params(source["params"])).model
    except PomcpError as error:
        progress_console.out(f"Drawing without the world, which --world can give: {error}")
        return None


def replay_record(
    record: Path,
    world: str | None,
    pairs: list[str],
    episode: int,
    plot: Path | None,
    gif: Path | None,
    follow: bool,
) -> None:
    check_outputs(plot, gif, follow)
    with _reading(record):
        reader = LineReader(record, KIND)
        if not (plot or gif or has_screen()):
            steps = list(reader)
            returns = [line["end"]["discounted_return"] for line in steps if "end" in line]
            rows = {"model": reader.header["model"], "steps": len(steps) - len(returns)}
            print_rows(rows | {"returns": ", ".join(f"{value:.4g}" for value in returns) or "none"})
            progress_console.out("There is no screen to show it on; --plot or --gif draws it.")
            return
        model = (
            open_launch(world, parse_params(pairs)).model
            if world
            else _recorded_world(reader.header)
        )
        if plot or gif:
            save_pictures(record, model, episode, plot, gif)
            return
        if follow and hasattr(os, "nice"):
            os.nice(15)
        print(f"Showing {record}.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            _show(reader, model, episode, follow)
