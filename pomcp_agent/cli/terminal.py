"""What the commands share: reading flags, and printing. Users' text is never taken as markup."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.yaml_file import parse_value

INTERRUPTED = 130
_REDRAW_SECONDS, _PREPARATION_LOG_SECONDS = 0.1, 3.0
progress_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


class Bar:
    """Draws from the caller's own thread, since a drawing thread would delay ticks."""

    def __init__(self, title: str, unit: str) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn(unit),
            TimeRemainingColumn(),
            console=progress_console,
            auto_refresh=False,
            transient=True,
            disable=not progress_console.is_terminal,
        )
        self._task, self._drawn = self._progress.add_task(title, total=None), 0.0

    def __enter__(self) -> "Bar":
        self._progress.start()
        return self

    def __exit__(self, *failure: object) -> None:
        self._progress.stop()

    def show(self, done: int, total: int) -> None:
        if time.monotonic() > self._drawn + _REDRAW_SECONDS:
            self._progress.update(self._task, completed=done, total=total, refresh=True)
            self._drawn = time.monotonic()


@contextlib.contextmanager
def status_line(log_seconds: float) -> Iterator[Callable[[str], None]]:
    """One line of progress: redrawn on a terminal, and elsewhere logged now and then."""
    logged = time.monotonic()
    with progress_console.status("Loading; a first run also compiles") as status:

        def update(line: str) -> None:
            nonlocal logged
            status.update(line)
            if not progress_console.is_terminal and time.monotonic() > logged + log_seconds:
                progress_console.out(line)
                logged = time.monotonic()

        yield update


@contextlib.contextmanager
def preparation_status() -> Iterator[Callable[[float], None]]:
    with status_line(_PREPARATION_LOG_SECONDS) as update:
        yield lambda share: update(f"Deriving values from the rules: {share:.0%}")


@contextlib.contextmanager
def flag(name: str) -> Iterator[None]:
    """Name the flag in any error about its value."""
    try:
        yield
    except PomcpError as error:
        raise PomcpError(f"--{name.replace('_', '-')}: {error}") from None


def read_flags(flags: dict[str, Any], readers: dict[str, Callable[[str], Any]]) -> dict[str, Any]:
    """The flags that were given, each parsed by its reader if it has one."""
    options = {name: value for name, value in flags.items() if value is not None}
    for name in options.keys() & readers.keys():
        with flag(name):
            options[name] = readers[name](options[name])
    return options


def parse_params(pairs: list[str]) -> dict[str, Any]:
    params = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise PomcpError(f"--param takes NAME=VALUE, such as size=11, not {pair!r}")
        params[name.strip()] = parse_value(text, f"--param {name}")
    return params


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_rows(rows: dict[str, Any]) -> None:
    width = max(map(len, rows))
    for label, value in rows.items():
        print(f"{label:<{width}}  {value}")
