"""A saved run: a world, an agent and how to loop them. Flags override it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pomcp_agent import loading
from pomcp_agent.agent.baselines import RULES
from pomcp_agent.belief.choice import KINDS
from pomcp_agent.cli.terminal import flag
from pomcp_agent.errors import PomcpError, unknown_name
from pomcp_agent.formats.quantities import parse_hertz, parse_seconds
from pomcp_agent.formats.yaml_file import Section, read_yaml
from pomcp_agent.guides.choice import GUIDES
from pomcp_agent.model.contract import Model
from pomcp_agent.planning.protocol import PRESETS

Reader = Callable[[Any], Any]


def _whole(least: int) -> Reader:
    def read(given: Any) -> int:
        if type(given) not in (int, float) or not float(given).is_integer() or given < least:
            raise PomcpError(f"expected a whole number from {least} up, not {given!r}")
        return int(given)

    return read


def _one_of(names: tuple[str, ...]) -> Reader:
    def read(given: Any) -> str:
        if given not in names:
            raise PomcpError(unknown_name("choice", given, names))
        return str(given)

    return read


def _guide(given: Any) -> str | Path:
    if isinstance(given, str) and (Path(given).suffix or Path(given).is_file()):
        return Path(given).expanduser()
    return _one_of(GUIDES)(given)


def _switch(given: Any) -> bool:
    if not isinstance(given, bool):
        raise PomcpError(f"expected true or false, not {given!r}")
    return given


AGENT_KEYS: dict[str, Reader] = {
    "planner": _one_of(("pomcp", *RULES)),
    "budget": parse_seconds,
    "simulations": _whole(1),
    "threads": _whole(1),
    "particles": _whole(1),
    "belief": _one_of(KINDS),
    "guide": _guide,
    "prepare": parse_seconds,
    "policy": _guide,
    "preset": _one_of(PRESETS),
    "compile": _switch,
}
LOOP_KEYS: dict[str, Reader] = {
    "rate": parse_hertz,
    "episodes": _whole(1),
    "max_steps": _whole(1),
    "seed": _whole(0),
}


@dataclass
class Launch:
    model: Model
    settings: dict[str, Any] = field(default_factory=dict)

    def override(self, flags: dict[str, Any]) -> None:
        """`--simulations` alone asks for a repeatable run, so it also drops a saved budget."""
        given = {name: value for name, value in flags.items() if value is not None}
        if "simulations" in given and "budget" not in given:
            self.settings.pop("budget", None)
        for name, value in given.items():
            with flag(name):
                self.settings[name] = (AGENT_KEYS | LOOP_KEYS)[name](value)


def _read_settings(section: Section, readers: dict[str, Reader]) -> dict[str, Any]:
    settings = {}
    for name, read in readers.items():
        if section.get(name) is not None:
            try:
                value = read(section[name])
                settings[name] = section.path.parent / value if isinstance(value, Path) else value
            except PomcpError as error:
                raise section.error(name, f"{name}: {error}") from None
    return settings


def open_launch(world: str, params: dict[str, Any]) -> Launch:
    """A launch file, told from a world file by its `world:` key, or anything that `load` takes."""
    path = Path(world).expanduser()
    if path.suffix.lower() not in loading.YAML_SUFFIXES:
        return Launch(loading.load(world, **params))
    document = read_yaml(path)
    if "model" in document or not document.keys() & {"world", "agent", *LOOP_KEYS}:
        return Launch(loading.from_world_file(document, params))
    document.allow("key", ("version", "world", "params", "agent", *LOOP_KEYS))
    agent = document.section("agent")
    agent.allow("agent setting", AGENT_KEYS)
    settings = _read_settings(agent, AGENT_KEYS) | _read_settings(document, LOOP_KEYS)
    if not isinstance(document.get("world"), str):
        raise document.error("world", "`world:` must give a bundled name or a file")
    return Launch(loading.from_document(document, "world", params), settings)
