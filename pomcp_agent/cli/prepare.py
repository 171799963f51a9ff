"""`pomcp prepare`."""

from time import monotonic

from pomcp_agent.agent.online import Agent
from pomcp_agent.cli.launch import open_launch
from pomcp_agent.cli.terminal import (
    parse_params,
    preparation_status,
    print_json,
    print_rows,
    read_flags,
)
from pomcp_agent.formats.quantities import parse_seconds
from pomcp_agent.guides.choice import prepare
from pomcp_agent.guides.preparation import DEFAULT_SECONDS


def prepare_world(world: str, pairs: list[str], time: str | None, as_json: bool) -> None:
    began, options = monotonic(), read_flags({"time": time}, {"time": parse_seconds})
    with preparation_status() as report:
        launch = open_launch(world, parse_params(pairs))
        seconds = options.get("time", launch.settings.get("prepare", DEFAULT_SECONDS))
        guide = prepare(launch.model, seconds, on_progress=report)
        agent = Agent(launch.model, guide=guide)  # which compiles the rest
    facts = {"world": world, "guide": agent.guide, "seconds": round(monotonic() - began, 1)}
    (print_json if as_json else print_rows)(facts)
