"""`pomcp info` and `pomcp check`."""

import math
from typing import Any

from pomcp_agent.cli.launch import open_launch
from pomcp_agent.cli.terminal import parse_params, print_json, print_rows, progress_console
from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.ros_map import OccupancyMap
from pomcp_agent.model.compile.diagnosis import blame
from pomcp_agent.model.contract import Names, declare, provides

_SHOWN_NAMES = 8


def _listed(names: Names | None) -> str:
    if names is None:
        return "values, not a list"
    more = ", ..." if len(names) > _SHOWN_NAMES else ""
    return f"{len(names):,}: {', '.join(names.names[:_SHOWN_NAMES])}{more}"


def _counted(states: int | None) -> str:
    if states is None:
        return "not counted"
    return f"{states:,}" if states < 10**15 else f"about 10^{math.log10(states):.0f}"


def show_info(world: str, pairs: list[str], as_json: bool) -> None:
    model = open_launch(world, parse_params(pairs)).model
    with blame(f"a property of {type(model).__name__}"):
        declared, states = declare(model), getattr(model, "state_count", None)
    methods = [*declared.methods, *["guide"] * provides(model, "guide")]
    facts: dict[str, Any] = {
        "world": world,
        "states": None if states is None else int(states),
        "actions": len(declared.actions),
        "observations": declared.observations and len(declared.observations),
        "discount": declared.discount,
        "horizon": declared.horizon,
        "episode_steps": declared.episode_steps,
        "methods": methods,
    }
    if isinstance(grid := getattr(model, "grid", None), OccupancyMap):
        facts |= {"width": grid.cells.shape[1], "height": grid.cells.shape[0]}
        facts |= {"resolution": grid.resolution, **grid.counts()}
    if as_json:
        observations = declared.observations and declared.observations.names
        print_json(
            facts | {"action_names": declared.actions.names, "observation_names": observations}
        )
        return
    facts |= {
        "states": _counted(states),
        "actions": _listed(declared.actions),
        "observations": _listed(declared.observations),
        "horizon": declared.horizon or "none",
        "methods": ", ".join(methods),
    }
    print_rows({label.replace("_", " "): value for label, value in facts.items()})


def check_world(world: str, pairs: list[str], compile: bool, as_json: bool) -> int:
    from pomcp_agent.model.checker import check  # it needs SciPy, which is slow to import

    try:
        model = open_launch(world, parse_params(pairs)).model
    except PomcpError as error:
        if as_json:
            print_json({"world": world, "problems": [{"kind": "load", "message": str(error)}]})
        raise
    with progress_console.status("Checking"):
        problems = check(model, compile=compile)
    if as_json:
        print_json({"world": world, "problems": [problem._asdict() for problem in problems]})
    else:
        for problem in problems:
            print(f"- {problem.message}")
        print(f"{world}: {len(problems) or 'no'} problem{'' if len(problems) == 1 else 's'} found")
    return 1 if problems else 0
