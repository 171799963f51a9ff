"""What the commands share: reading flags, and printing. Users' text is never taken as markup."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from rich.console import Console

from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.yaml_file import parse_value

INTERRUPTED = 130
progress_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


@contextlib.contextmanager
def flag(name: str) -> Iterator[None]:
    """Name the flag in any error about its value."""
    try:
        yield
    except PomcpError as error:
        raise PomcpError(f"--{name.replace('_', '-')}: {error}") from None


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
