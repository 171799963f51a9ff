"""What the commands share: reading `--param`, and printing. Users' text is never taken as markup."""

import json
from typing import Any

from rich.console import Console

from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.yaml_file import parse_value

progress_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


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
