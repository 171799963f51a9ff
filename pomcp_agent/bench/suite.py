"""What a benchmark compares."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

from pomcp_agent import loading
from pomcp_agent.errors import PomcpError, check_count
from pomcp_agent.formats.quantities import parse_seconds
from pomcp_agent.formats.yaml_file import Section, read_yaml
from pomcp_agent.model.contract import Model

MAX_EPISODES = 10_000_000  # in all
_SIMULATIONS = re.compile(r"\s*([\d_,]+)\s*(sims?|simulations?)\s*", re.IGNORECASE)
_KEYS = ("version", "worlds", "planners", "budgets", "episodes", "seed", "max_steps")


class Budget(NamedTuple):
    seconds: float | None
    simulations: int | None

    @classmethod
    def of(cls, given: Any) -> "Budget":
        if found := _SIMULATIONS.fullmatch(str(given)):
            return cls(None, check_count("simulations", int("0" + re.sub(r"\D", "", found[1]))))
        if not (seconds := parse_seconds(given)):
            raise PomcpError("a budget must be above zero")
        return cls(seconds, None)

    def __str__(self) -> str:
        return f"{1e3 * self.seconds:g} ms" if self.seconds else f"{self.simulations} sims"


@dataclass(frozen=True)
class Entry:
    """A world or a planner: what to build, with which options, and its name in the results."""

    name: str
    source: Any
    options: dict[str, Any] = field(default_factory=dict)
    budgets: tuple[Budget, ...] = ()  # a world's own, in place of the suite's

    def world(self) -> Model:
        if isinstance(self.source, Model):
            return self.source
        if callable(self.source):
            return cast(Model, self.source(**self.options))
        return loading.load(self.source, **self.options)


class Cell(NamedTuple):
    world: Entry
    planner: Entry
    budget: Budget


def _anchored(value: Any, folder: Path) -> Any:
    """Workers may run in another folder, so a file's name becomes absolute."""
    if (
        isinstance(value, str | os.PathLike)
        and Path(str(value).rpartition(".py:")[0] + ".py" if ".py:" in str(value) else value).suffix
    ):
        return str((folder / Path(value).expanduser()).absolute())
    return value


def _entry(kind: str, given: Any, folder: Path) -> Entry:
    options = dict(given) if isinstance(given, Mapping) else {kind: given}
    source, name = (
        options.pop(kind, "pomcp" if kind == "planner" else None),
        options.pop("name", ""),
    )
    odd_params = not isinstance(options.get("params") or {}, Mapping)
    if source is None or odd_params or isinstance(source, int | float | list | Mapping):
        raise PomcpError(f"expected a {kind}'s name, or `{kind}: NAME` with options, not {given!r}")
    budgets = _budgets(options.pop("budgets")) if kind == "world" and "budgets" in options else []
    if kind == "world":
        options |= options.pop("params", None) or {}
    label = Path(source).name if isinstance(source, str | os.PathLike) else None
    label = label or getattr(source, "__name__", type(source).__name__)
    details = [f"{key}={Path(v).name if isinstance(v, str) else v}" for key, v in options.items()]
    for key in options.keys() & {"map", "guide", "policy"}:
        options[key] = _anchored(options[key], folder)
    if kind == "planner" and source == "pomcp" and isinstance(options.get("prepare"), str):
        options["prepare"] = parse_seconds(options["prepare"])
    name = str(name or " ".join([label, *details]))
    return Entry(name, _anchored(source, folder), options, tuple(budgets))


def _listed(what: str, given: Any) -> list[Any]:
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not items or items == [None]:
        raise PomcpError(f"{what} must list at least one")
    return items


def _distinct(what: str, items: list[Any], names: list[str]) -> list[Any]:
    for name in names:
        if names.count(name) > 1:
            raise PomcpError(f"{what} has {name!r} twice; give one a `name`, or drop it")
    return items


def _budgets(given: Any) -> list[Budget]:
    try:
        limits = [Budget.of(budget) for budget in _listed("budgets", given)]
    except PomcpError as error:
        raise PomcpError(f"budgets: {error}") from None
    return _distinct("budgets", limits, list(map(str, limits)))


class Suite:
    """A world or planner is a name, an object, or a mapping with options.

    A world's mapping may have `budgets` of its own.
    """

    def __init__(
        self,
        worlds: Sequence[Any],
        planners: Sequence[Any] = ("pomcp",),
        budgets: Sequence[float | str] = ("1ms",),
        *,
        episodes: int = 100,
        seed: int = 0,
        max_steps: int | None = None,
        folder: Path = Path(),
    ) -> None:
        entries = {}
        for kind, given in (("world", worlds), ("planner", planners)):
            listed = [_entry(kind, item, folder) for item in _listed(f"{kind}s", given)]
            entries[kind] = _distinct(f"{kind}s", listed, [entry.name for entry in listed])
        self.worlds, self.planners = entries.values()
        self.budgets = _budgets(budgets)
        self.episodes = check_count("episodes", episodes)
        self.max_steps = None if max_steps is None else check_count("max_steps", max_steps)
        if not isinstance(seed, int) or seed < 0:
            raise PomcpError(f"seed must be a whole number from 0 up, not {seed!r}")
        self.seed = seed
        self.compiled = all(planner.options.get("compile", True) for planner in self.planners)
        if sum(1 for _ in self.cells()) * episodes > MAX_EPISODES:
            raise PomcpError(f"the suite has over {MAX_EPISODES:,} episodes in all")

    def cells(self) -> Iterator[Cell]:
        for world in self.worlds:
            budgets = world.budgets or self.budgets
            yield from (Cell(world, p, budget) for p in self.planners for budget in budgets)

    @classmethod
    def read(cls, path: str | os.PathLike[str], **overrides: Any) -> "Suite":
        document: Section = read_yaml(file := Path(path).expanduser())
        document.allow("key", _KEYS)
        settings: dict[str, Any] = {"worlds": None} | {
            k: v for k, v in document.items() if k != "version"
        }
        for count in ("episodes", "seed", "max_steps"):
            if isinstance(settings.get(count), float) and settings[count].is_integer():
                settings[count] = int(settings[count])
        try:
            return cls(**settings | overrides, folder=file.parent)
        except PomcpError as error:
            key = next((key for key in document if key.rstrip("s") in str(error)), None)
            raise document.error(key, str(error)) from None
